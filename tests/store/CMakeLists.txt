tidemill_test(store SOURCES row_backlog_test.cc store_test.cc versions_test.cc LIBRARIES tidemill_store tidemill_test_streams)
target_compile_definitions(store_test PRIVATE TIDEMILL_STORED="${PROJECT_SOURCE_DIR}/tests/e2e/stored")
