cmake_minimum_required(VERSION 3.25)
project(tidemill VERSION 0.1.0 LANGUAGES C CXX)

option(TIDEMILL_SERVICE "Build the service. Off leaves server/compute, which needs only Abseil and Highway." ON)
option(TIDEMILL_CUDA "Build the CUDA back end if the toolkit and cuDNN are found." ON)
option(TIDEMILL_TESTS "Build the tests." ON)
set(TIDEMILL_SANITIZE "" CACHE STRING "A value for -fsanitize=, such as address,undefined or thread.")

include(cmake/settings.cmake)
include(cmake/targets.cmake)
include(cmake/cuda.cmake)

find_package(Threads REQUIRED)
find_package(absl REQUIRED)

add_subdirectory(server/base)
add_subdirectory(server/compute)
if(TIDEMILL_SERVICE)
  # Each uses only those above it.
  add_subdirectory(server/learn)
  add_subdirectory(server/pretrain)
  add_subdirectory(proto)
  add_subdirectory(server/formats)
  add_subdirectory(server/store)
  add_subdirectory(server/pipeline)
  add_subdirectory(server/incidents)
  add_subdirectory(server/transport)
  add_subdirectory(server/cluster)
  add_subdirectory(client)
  add_subdirectory(server/simulator)
  add_subdirectory(server/app)
  add_subdirectory(server/app/cluster)

  # What users run, without the tests.
  add_custom_target(product DEPENDS tidemill $<TARGET_NAME_IF_EXISTS:tidemill_cuda>)
  include(cmake/install.cmake)
endif()

if(TIDEMILL_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
