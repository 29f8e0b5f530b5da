#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <functional>
#include <vector>

#include "store/checkpoint.h"

namespace tidemill {

// A running model's checkpoints, as the transports see them. Thread-safe.
class Checkpointer {
 public:
  // Called once, perhaps before the request returns, with the checkpoint that holds the outcome. It must not block.
  using Done = std::function<void(const absl::StatusOr<Checkpoint>&)>;

  virtual ~Checkpointer() = default;

  virtual std::vector<Checkpoint> List() const = 0;
  virtual void Write(Done done) = 0;
  // These write a checkpoint before, so that they can be undone, and after, so that they outlast a crash. An
  // error means that the model is as it was. If it was replaced and that is not stored yet, `problem` says so.
  virtual void Rollback(uint64_t id, Done done) = 0;
  // Takes over `upload`, from NewUpload, and removes it.
  virtual void Load(const Path& upload, Done done) = 0;
  // A file in the model's folder, for a checkpoint that comes from elsewhere.
  virtual absl::StatusOr<File> NewUpload() = 0;
  virtual absl::Status CheckRoom() = 0;
};

}  // namespace tidemill
