tidemill_test(pipeline
  SOURCES fairness_test.cc journal_log_test.cc journal_writer_test.cc model_test.cc queue_test.cc runtime_test.cc
          stored_model_test.cc
  LIBRARIES tidemill_pipeline tidemill_test_streams
  LABELS threads)
