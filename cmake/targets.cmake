# tidemill_library(NAME SOURCES ... [PUBLIC ...] [PRIVATE ...]): the static library tidemill_NAME.
# Headers are included by their path under server/.
function(tidemill_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  add_library(tidemill_${name} STATIC ${ARG_SOURCES})
  target_include_directories(tidemill_${name} PUBLIC ${PROJECT_SOURCE_DIR}/server)
  target_link_libraries(tidemill_${name} PUBLIC ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
endfunction()

# tidemill_test(NAME SOURCES ... LIBRARIES ... [LABELS ...]): the GoogleTest executable NAME_test.
# Test code is not optimised, which halves its compile time; the code under test is.
function(tidemill_test name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LIBRARIES;LABELS" ${ARGN})
  add_executable(${name}_test ${ARG_SOURCES})
  target_compile_options(${name}_test PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O0>)
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name}_test PRIVATE ${ARG_LIBRARIES} GTest::gmock GTest::gtest_main)
  add_test(NAME ${name} COMMAND ${name}_test --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES LABELS "${ARG_LABELS}" TIMEOUT 900
                                          ENVIRONMENT "RC_PARAMS=seed=1")
  if(threads IN_LIST ARG_LABELS)
    add_dependencies(thread_tests ${name}_test)
  endif()
endfunction()
