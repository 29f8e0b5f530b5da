#pragma once

#include <absl/status/statusor.h>

#include <string>

#include "learn/learner.h"
#include "learn/learner_parts.h"

namespace tidemill {

// Turns a learner into bytes and back, as Learner's methods of the same names say.
//
// What the fleet shares is small, and is written at once. Devices, windows, words and table rows are nearly all of the
// bytes: each is written when its turn comes or, if that is sooner, just before it first changes.
class Snapshot {
 public:
  explicit Snapshot(LearnerParts& parts);

  absl::Status Begin();
  absl::StatusOr<bool> Continue(size_t bytes, std::string& piece);
  absl::Status Restore(const Compatibility& stored, const Learner::NextPiece& next);
  absl::StatusOr<size_t> Adopt(Snapshot& donor, const Learner::DeviceFilter& chosen);

  uint64_t EstimateBytes(uint64_t waiting_samples) const;

 private:
  absl::Status TransferShared(Archive& archive, const Renamings& names);
  // All but what its table keeps of it.
  void Transfer(Archive& archive, const Renamings& names, DeviceState& device);
  void Transfer(Archive& archive, const Renamings& names, Window& window);
  absl::Status AdoptOne(Snapshot& donor, DeviceState& given);
  bool InVocabulary(std::span<const int32_t> tokens) const;
  void ReadRecord(Archive& archive, const Renamings& names);
  bool EndRestore();

  LearnerParts& parts_;
  const Compatibility compatibility_;
  const Renamings unchanged_;
  size_t device_bytes_ = 0, window_bytes_ = 0, step_bytes_ = 0, weight_bytes_ = 0;
  std::string written_;  // since the last piece
};

}  // namespace tidemill
