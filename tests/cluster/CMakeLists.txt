tidemill_test(sharing SOURCES sharing_test.cc LIBRARIES tidemill_cluster tidemill_test_streams)
tidemill_test(replies SOURCES answers_test.cc replies_test.cc LIBRARIES tidemill_cluster)

add_test(NAME cluster COMMAND ${PROJECT_SOURCE_DIR}/.venv-test/bin/pytest -q -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(cluster PROPERTIES LABELS cluster TIMEOUT 900
                                        ENVIRONMENT "TIDEMILL=$<TARGET_FILE:tidemill>;PYTHONDONTWRITEBYTECODE=1")
