tidemill_library(pipeline
  SOURCES command_record.cc delivery.cc journal_checkpointer.cc journal_keeper.cc journal_log.cc memory_log.cc
          micro_batcher.cc model.cc model_clock.cc options.cc worker.cc
  PUBLIC tidemill_learn tidemill_store
  PRIVATE absl::cleanup)
