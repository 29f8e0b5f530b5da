add_library(tidemill_client STATIC cpp/tidemill/client.cc)
target_include_directories(tidemill_client PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/cpp>)
target_compile_features(tidemill_client INTERFACE cxx_std_17)
target_link_libraries(tidemill_client
  PUBLIC tidemill_proto absl::statusor
  PRIVATE tidemill_stubs absl::strings Threads::Threads)
