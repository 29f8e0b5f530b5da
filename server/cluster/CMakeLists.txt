find_package(PkgConfig REQUIRED)
pkg_check_modules(nats REQUIRED IMPORTED_TARGET libnats)

tidemill_library(cluster
  SOURCES averager.cc claimant.cc cluster_model.cc copies.cc gateway.cc layout.cc nats.cc partition_log.cc
          partition_reader.cc relay.cc responder.cc roster.cc steward.cc stream_reader.cc
  PUBLIC tidemill_log tidemill_pipeline PkgConfig::nats
  PRIVATE tidemill_broker tidemill_formats tidemill_transport absl::cleanup)
