tidemill_test(formats
  SOURCES csv_reader_test.cc json_test.cc messages_test.cc sequences_test.cc time_text_test.cc topic_test.cc
  LIBRARIES tidemill_formats rapidcheck)
