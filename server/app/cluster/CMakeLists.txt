tidemill_library(cluster_commands
  SOURCES commands.cc
  PUBLIC tidemill_config
  PRIVATE tidemill_cluster)
target_link_libraries(tidemill_serve PRIVATE tidemill_cluster tidemill_cluster_commands tidemill_nats_ledger)
