tidemill_library(test_streams SOURCES streams.cc PUBLIC tidemill_learn GTest::gtest)
target_include_directories(tidemill_test_streams PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_options(tidemill_test_streams PRIVATE -O0)

tidemill_test(memory
  SOURCES memory/footprint_test.cc memory/limits_test.cc
  LIBRARIES tidemill_footprint tidemill_test_streams)

tidemill_test(learn
  SOURCES properties_test.cc
          devices/real_streams_test.cc devices/resample_test.cc devices/aggregates_test.cc devices/survey_test.cc
          seasons/known_ahead_test.cc seasons/quantiles_test.cc seasons/seasons_test.cc
          state/sharing_test.cc state/snapshot_test.cc state/horizon_test.cc
          tasks/blend_test.cc tasks/forecast_test.cc tasks/labels_test.cc
          tasks/corrections_test.cc tasks/next_token_test.cc tasks/sequences_test.cc
  LIBRARIES tidemill_test_streams)

tidemill_test(watch
  SOURCES incidents/anomaly_test.cc incidents/limits_test.cc incidents/overdue_test.cc incidents/stream_test.cc
          incidents/stuck_test.cc incidents/held_test.cc
  LIBRARIES tidemill_test_streams)

tidemill_test(shards
  SOURCES shards/threads_test.cc shards/value_kernels_test.cc
  LIBRARIES tidemill_test_streams
  LABELS threads)
