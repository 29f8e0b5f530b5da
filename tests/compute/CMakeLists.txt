# The tests that every back end must pass; see backend_suite.h.
add_library(tidemill_backend_suite STATIC backend_pair.cc backend_suite.cc random_plans.cc)
set_source_files_properties(backend_suite.cc PROPERTIES COMPILE_OPTIONS -O0)
target_include_directories(tidemill_backend_suite PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(tidemill_backend_suite PUBLIC tidemill_compute GTest::gtest)

# Likewise for sequence networks; see sequence_suite.h.
add_library(tidemill_sequence_suite OBJECT sequence_suite.cc)
target_compile_options(tidemill_sequence_suite PRIVATE -O0)
target_link_libraries(tidemill_sequence_suite PUBLIC tidemill_backend_suite)

tidemill_test(compute SOURCES cpu/bf16_test.cc cpu/cpu_backend_test.cc cpu/cpu_mixer_test.cc
  reference/reference_test.cc LIBRARIES tidemill_sequence_suite)
tidemill_test(thread_team SOURCES cpu/thread_team_test.cc LABELS threads LIBRARIES tidemill_backend_suite)

add_subdirectory(cuda)
