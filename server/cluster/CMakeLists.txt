find_package(PkgConfig REQUIRED)
find_package(simdjson REQUIRED)
pkg_check_modules(nats REQUIRED IMPORTED_TARGET libnats)

tidemill_library(cluster
  SOURCES cluster_model.cc
          averaging/averager.cc
          incidents/duty.cc
          membership/claimant.cc membership/copies.cc membership/roster.cc membership/steward.cc
          nats/confirmations.cc nats/layout.cc nats/nats.cc nats/replies.cc nats/stream_reader.cc
          partitions/partition_log.cc partitions/partition_reader.cc partitions/relay.cc
          requests/fleet_surveys.cc requests/gateway.cc requests/responder.cc
  PUBLIC tidemill_log tidemill_pipeline PkgConfig::nats
  PRIVATE tidemill_broker tidemill_formats tidemill_transport absl::cleanup simdjson::simdjson)

tidemill_library(nats_ledger
  SOURCES incidents/nats_ledger.cc
  PUBLIC tidemill_incident_desk
  PRIVATE tidemill_cluster)
