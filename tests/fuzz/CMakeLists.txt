# Compiled in every build, so that they do not rot. `./dev fuzz` builds with Clang, and links and runs them.
add_library(fuzz_targets OBJECT api_targets.cc format_targets.cc init_targets.cc main.cc sparkplug_targets.cc
            storage_targets.cc tfrecord_targets.cc weights_targets.cc wire_targets.cc)
target_link_libraries(fuzz_targets PUBLIC tidemill_api_input tidemill_broker)
target_compile_options(fuzz_targets PRIVATE -O0)
target_include_directories(fuzz_targets PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(fuzz_targets PUBLIC tidemill_config tidemill_pipeline tidemill_protobuf tidemill_start
                      tidemill_weights)

if(TIDEMILL_SANITIZE MATCHES fuzzer)
  add_executable(fuzz)
  target_link_libraries(fuzz PRIVATE fuzz_targets)
  target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
endif()
