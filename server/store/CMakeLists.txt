find_package(leveldb REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

tidemill_library(store
  SOURCES checkpoint.cc checkpoint_folder.cc data_dir.cc file.cc frames.cc journal.cc journal_reserve.cc
          row_backlog.cc
          session_store.cc
  PUBLIC tidemill_learn
  PRIVATE leveldb::leveldb PkgConfig::xxhash)
