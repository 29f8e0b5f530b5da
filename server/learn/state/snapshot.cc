#include "learn/state/snapshot.h"

#include <absl/container/flat_hash_set.h>

#include "base/status.h"

namespace tidemill {
namespace {

// The first byte of a record.
constexpr uint8_t kDevice = 'D', kWindow = 'W', kWords = 'V';

}  // namespace

absl::Status Snapshot::Begin() {
  TIDEMILL_RETURN_IF_ERROR(runner_.Drain());
  const auto record = [this](uint8_t kind, auto number) {
    Archive archive = Archive::Writing(written_);
    archive(kind, number);
    return archive;
  };
  devices_.BeginSnapshot([this, record](DeviceState& device) {
    Archive archive = record(kDevice, device.serial);
    devices_.Transfer(archive, device);
    records_.Transfer(archive, records_.unchanged(), device);
  });
  pool_.BeginSnapshot([this, record](Window& window) {
    Archive archive = record(kWindow, window.number);
    records_.Transfer(archive, records_.unchanged(), window);
  });
  vocabulary_.BeginSnapshot([this, record](uint32_t block) {
    Archive archive = record(kWords, block);
    vocabulary_.TransferBlock(archive, block);
  });
  runner_.table_rows().BeginSnapshot(written_);
  Archive archive = Archive::Writing(written_);
  return transfer_shared_(archive, records_.unchanged());
}

absl::StatusOr<bool> Snapshot::Continue(size_t bytes, std::string& piece) {
  bool more = true;
  for (const size_t enough = written_.size() + bytes; more && written_.size() < enough;) {
    TableRows& rows = runner_.table_rows();
    more = devices_.SaveNext() || pool_.SaveNext() || vocabulary_.SaveNext() || rows.SaveNext();
    if (rows.due()) TIDEMILL_RETURN_IF_ERROR(runner_.FinishCopies());
  }
  TIDEMILL_RETURN_IF_ERROR(runner_.FinishCopies());
  piece.clear();
  piece.swap(written_);
  if (!more) written_.shrink_to_fit();
  return more;
}

void Snapshot::ReadRecord(Archive& archive, const Renamings& names) {
  uint8_t kind = 0;
  archive(kind);
  if (kind == kDevice) {
    uint64_t serial = 0;
    archive(serial);
    DeviceState& device = devices_.Restored(serial);
    devices_.Transfer(archive, device);
    records_.Transfer(archive, names, device);
  } else if (kind == kWords) {
    uint32_t block = 0;
    archive(block);
    vocabulary_.TransferBlock(archive, block);
  } else if (kind == TableRows::kRecord) {
    runner_.ReadTableRecord(archive);
  } else if (archive.Require(kind == kWindow)) {
    uint32_t number = 0;
    archive(number);
    Window& window = pool_.Restored(number);
    if (archive.Require(window.length == 0)) records_.Transfer(archive, names, window);
  }
}

bool Snapshot::EndRestore() {
  absl::flat_hash_set<const Window*> open;
  for (size_t place = 0; place < devices_.size(); ++place) {
    const DeviceState& device = devices_[place];
    if (device.window == nullptr) continue;
    if (device.window->length + device.window_room > runner_.shape().window) return false;
    if (!open.insert(device.window).second) return false;
  }
  return devices_.EndRestore() && pool_.EndRestore() && vocabulary_.EndRestore();
}

absl::Status Snapshot::Restore(const Compatibility& stored, const NextPiece& next) {
  TIDEMILL_ASSIGN_OR_RETURN(const Renamings names, Renamings::Between(stored, records_.compatibility()));
  std::string piece;
  for (bool first = true;; first = false) {
    TIDEMILL_ASSIGN_OR_RETURN(const bool more, next(piece));
    if (!more) return !first && EndRestore() ? runner_.FinishCopies() : Inconsistent();
    Archive archive = Archive::Reading(piece, names.version);
    if (first) TIDEMILL_RETURN_IF_ERROR(transfer_shared_(archive, names));
    while (!archive.at_end()) ReadRecord(archive, names);
    if (!archive.ok()) return Inconsistent();
  }
}

}  // namespace tidemill
