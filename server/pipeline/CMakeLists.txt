tidemill_library(pipeline
  SOURCES delivery.cc micro_batcher.cc model.cc model_clock.cc model_runtime.cc options.cc worker.cc
          checkpoint/checkpoint_writer.cc checkpoint/journal_checkpointer.cc
          log/command_record.cc log/journal_keeper.cc log/journal_log.cc log/journal_writer.cc log/memory_log.cc
  PUBLIC tidemill_learn tidemill_store
  PRIVATE absl::cleanup)
