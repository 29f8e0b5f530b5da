tidemill_test(config
  SOURCES config/config_test.cc config/keys_test.cc serve/memory_plan_test.cc
  LIBRARIES tidemill_config tidemill_memory_plan tidemill_pipeline)

tidemill_test(report
  SOURCES replay/report_test.cc
  LIBRARIES tidemill_report rapidcheck)

tidemill_test(app
  SOURCES replay/backtest_labels_test.cc replay/replay_reader_test.cc replay/replay_test.cc tensorboard_test.cc
  LIBRARIES tidemill_pipeline tidemill_replay tidemill_tensorboard rapidcheck)
target_compile_definitions(app_test PRIVATE TIDEMILL_EXECUTABLE="$<TARGET_FILE:tidemill>")
add_dependencies(app_test tidemill)
