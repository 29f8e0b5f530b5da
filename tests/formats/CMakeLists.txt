tidemill_test(formats
  SOURCES files/csv_reader_test.cc files/json_test.cc files/long_form_test.cc files/sequences_test.cc
          mapping/topic_test.cc
          messages/messages_test.cc messages/sparkplug_test.cc
          results/results_test.cc results/skill_test.cc
          text/time_text_test.cc
  LIBRARIES tidemill_protobuf rapidcheck)
