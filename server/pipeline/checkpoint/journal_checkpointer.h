#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <string>
#include <thread>
#include <vector>

#include "pipeline/checkpoint/checkpoint_requests.h"
#include "pipeline/checkpoint/checkpoint_writer.h"
#include "pipeline/checkpoint/checkpointer.h"
#include "pipeline/doorbell.h"
#include "pipeline/model_status.h"
#include "store/data_dir.h"
#include "store/journal.h"

namespace tidemill {

class ModelRuntime;

// The thread that writes a single process's checkpoints, when they are due and when it is asked, and puts earlier ones
// in their place. Thread-safe.
class JournalCheckpointer final : public Checkpointer {
 public:
  // `journal` is only for trimming. `restored` is of the checkpoint that the model began with.
  JournalCheckpointer(const LearnerOptions& options, DataDir& data_dir, Path folder, Journal& journal, Model& model,
                      ModelRuntime& runtime, const CheckpointHeader& restored);
  ~JournalCheckpointer() override;

  void Start();
  // Finishes what it is doing, and refuses the rest.
  void Stop();
  // After Stop, once the model has nothing more to do: writes the last checkpoint, unless nothing has happened.
  absl::Status Finish();

  std::vector<Checkpoint> List() const override { return writer_.folder().List(); }
  void Write(Done done) override;
  void Rollback(uint64_t id, Done done) override;
  void Load(const Path& upload, Done done) override;
  absl::StatusOr<File> NewUpload() override;
  absl::Status CheckRoom() override { return data_dir_.CheckRoom(); }

  void ReadStatus(StorageStatus& status) const { writer_.ReadStatus(status); }

 private:
  void Run();
  bool Due(const ModelStatus& status) const;
  absl::StatusOr<Checkpoint> WriteNow();
  absl::StatusOr<Checkpoint> WriteAndPrune();
  absl::StatusOr<Checkpoint> Replace(const Path& path, const std::string& name);

  const LearnerOptions options_;
  DataDir& data_dir_;
  Journal& journal_;
  Model& model_;
  ModelRuntime& runtime_;
  CheckpointWriter writer_;

  // As at the last checkpoint.
  uint64_t position_, changes_ = 0, journal_bytes_ = 0, dropped_;
  Nanos tried_ = SteadyTime();
  bool failing_ = false;
  bool recovered_ = false;  // a recovery has been seen since
  int64_t reserved_ = 0;

  std::atomic<uint64_t> uploads_ = 0;
  Doorbell doorbell_;
  CheckpointRequests requests_{doorbell_};
  std::thread thread_;
};

}  // namespace tidemill
