tidemill_library(test_streams SOURCES streams.cc PUBLIC tidemill_learn GTest::gtest)
target_include_directories(tidemill_test_streams PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_options(tidemill_test_streams PRIVATE -O0)

tidemill_test(learn
  SOURCES forecast_test.cc labels_test.cc next_token_test.cc properties_test.cc real_streams_test.cc resample_test.cc
          sequences_test.cc sharing_test.cc snapshot_test.cc
  LIBRARIES tidemill_test_streams)
