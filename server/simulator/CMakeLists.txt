find_package(simdjson REQUIRED)
tidemill_library(simulator
  SOURCES fleet.cc grpc_link.cc mqtt_link.cc simulation.cc
  PUBLIC tidemill_base
  PRIVATE tidemill_broker tidemill_client tidemill_formats tidemill_protobuf absl::flat_hash_map simdjson::simdjson)
