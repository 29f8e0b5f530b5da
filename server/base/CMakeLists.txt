tidemill_library(base
  SOURCES control_groups.cc memory_limit.cc random.cc
  PUBLIC absl::status absl::statusor absl::str_format absl::strings Threads::Threads)

# Apart from the rest, so that server/compute builds without spdlog.
if(TIDEMILL_SERVICE)
  find_package(simdjson REQUIRED)
  find_package(spdlog REQUIRED)
  tidemill_library(log SOURCES log.cc utf8.cc PUBLIC tidemill_base PRIVATE simdjson::simdjson spdlog::spdlog)
endif()
