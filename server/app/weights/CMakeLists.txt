find_package(simdjson REQUIRED)

tidemill_library(weights
  SOURCES commands.cc safetensors.cc weights_file.cc word2vec.cc
  PUBLIC tidemill_config tidemill_store
  PRIVATE tidemill_log absl::cleanup simdjson::simdjson)
