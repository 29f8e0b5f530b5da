find_package(leveldb REQUIRED)

tidemill_library(incident_desk
  SOURCES backlog.cc book.cc courier.cc desk.cc disk_ledger.cc query.cc store.cc
  PUBLIC tidemill_log tidemill_pipeline
  PRIVATE leveldb::leveldb)
