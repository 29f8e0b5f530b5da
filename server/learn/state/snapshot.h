#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <string>
#include <utility>

#include "learn/roles.h"
#include "learn/state/records.h"

namespace tidemill {

// Turns a learner into bytes and back, as Snapshots says. The arguments must outlive it.
//
// What the fleet shares is small, and is written at once. Devices, windows, words and table rows are nearly all of the
// bytes: each is written when its turn comes or, if that is sooner, just before it first changes.
class Snapshot {
 public:
  using TransferShared = std::function<absl::Status(Archive&, const Renamings&)>;

  Snapshot(TransferShared shared, Records& records, DeviceTable& devices, WindowPool& pool, Vocabulary& vocabulary,
           StepRunner& runner)
      : transfer_shared_(std::move(shared)),
        records_(records),
        devices_(devices),
        pool_(pool),
        vocabulary_(vocabulary),
        runner_(runner) {}

  absl::Status Begin();
  absl::StatusOr<bool> Continue(size_t bytes, std::string& piece);
  absl::Status Restore(const Compatibility& stored, const NextPiece& next);

 private:
  void ReadRecord(Archive& archive, const Renamings& names);
  bool EndRestore();

  TransferShared transfer_shared_;
  Records& records_;
  DeviceTable& devices_;
  WindowPool& pool_;
  Vocabulary& vocabulary_;
  StepRunner& runner_;
  std::string written_;  // since the last piece
};

}  // namespace tidemill
