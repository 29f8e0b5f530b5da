#include "learn/state/snapshot.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "base/limits.h"
#include "base/status.h"
#include "base/utf8.h"

namespace tidemill {
namespace {

// The first byte of a record.
constexpr uint8_t kDevice = 'D', kWindow = 'W', kWords = 'V';

absl::Status Inconsistent() { return absl::DataLossError("its contents do not fit together"); }

}  // namespace

Snapshot::Snapshot(LearnerParts& parts)
    : parts_(parts),
      compatibility_(Compatibility::Of(parts.options)),
      unchanged_(*Renamings::Between(compatibility_, compatibility_)) {
  const Network network = BackendOptionsFor(parts.options).network;
  const size_t state = sizeof(float) * network.state_size();
  DeviceState probe = parts.NewDevice();
  std::string bytes;
  Archive archive = Archive::Writing(bytes);
  probe.slot = 0;
  archive(probe.inputs);
  if (probe.row != nullptr) parts.resampler.Transfer(archive, unchanged_, *probe.row);
  parts.task->Transfer(archive, unchanged_, probe);
  device_bytes_ = bytes.size() + state + sizeof(double) * (probe.inputs.size() + parts.options.schema.horizon) + 256;
  window_bytes_ = state + sizeof(float) * parts.task->truth_size() + 32 +
                  parts.options.training.window * (2 * parts.encoder.kept_size() + 4 * network.tokens);
  step_bytes_ = sizeof(float) * (network.features + network.tokens);
  // Weights, their average and two moments: in use, and in the guard's two copies.
  const size_t table = network.sequences() ? 0 : size_t{1} * network.vocabulary * network.embedding;
  weight_bytes_ = 12 * sizeof(float) * (Layout(network).size + table);
  // The blend's table, or the prior's tokens.
  if (network.sequences() && network.tokens > 0) weight_bytes_ += size_t{8} << 20;
}

uint64_t Snapshot::EstimateBytes(uint64_t waiting_samples) const {
  const size_t waiting_bytes = 48 + 3 * sizeof(double) * parts_.options.schema.outputs();
  const size_t fingerprints = std::min<uint64_t>(3 * parts_.fed, 4 * SampleGate::kRemembered);
  const size_t window_bytes = window_bytes_ + static_cast<size_t>(parts_.sequences.usual_steps()) * step_bytes_;
  const size_t word_bytes = size_t{16} * parts_.sequences.vocabulary().size();
  return weight_bytes_ + parts_.runner.table_rows().trained_bytes() + word_bytes +
         parts_.devices.size() * device_bytes_ + parts_.pool.size() * window_bytes + waiting_samples * waiting_bytes +
         sizeof(uint64_t) * fingerprints;
}

absl::Status Snapshot::TransferShared(Archive& archive, const Renamings& names) {
  LearnerStats& counts = parts_.counts;
  archive(parts_.fed, parts_.training, counts.samples, counts.labels, counts.missing_values, counts.devices_expired);
  archive(counts.alerts, counts.samples_trained);
  archive(parts_.devices, parts_.gate, parts_.schedule, parts_.sequences);
  parts_.encoder.Transfer(archive, names.inputs);
  parts_.task->Transfer(archive, names, parts_.devices);
  return parts_.runner.Transfer(archive, names, parts_.options);
}

void Snapshot::Transfer(Archive& archive, const Renamings& names, DeviceState& device) {
  parts_.runner.TransferState(archive, device.slot);
  archive.Within(device.window_room, 0, parts_.options.training.window);
  if (device.window_room > 0) parts_.schedule.LinkAwaited(archive, device.window);
  archive(device.key, device.clock, device.ids_reused, device.context);
  archive.Require(std::ssize(device.context) <= parts_.options.context && InVocabulary(device.context));
  archive.Require(device.window == nullptr || !parts_.options.schema.kind().sequence_network());
  if (device.row != nullptr) parts_.resampler.Transfer(archive, names, *device.row);
  archive.Require(device.stepped() || device.window == nullptr);
  names.inputs.Transfer(archive, device.inputs);

  Result& latest = device.latest;
  archive(latest.id, latest.time, latest.model_step, latest.loss, latest.anomaly, latest.alert);
  if (archive.reading()) archive.Require(latest.id.size() <= kMaxNameBytes && IsUtf8(latest.id));
  if (device.stepped()) {
    latest.inputs.resize(device.inputs.size(), kMissing);
    names.inputs.Transfer(archive, latest.inputs);
  }
  parts_.task->Transfer(archive, names, device);
}

void Snapshot::Transfer(Archive& archive, const Renamings& names, Window& window) {
  const LearnerOptions& options = parts_.options;
  parts_.runner.TransferState(archive, window.start);
  archive.Within(window.length, 1, options.training.window);
  archive.Within(window.untrained, 0, options.training.window);
  archive(window.shelves);
  parts_.stager->Transfer(archive, names, window);
  archive.Require(InVocabulary(window.tokens));
  parts_.task->Transfer(archive, names, window);
}

bool Snapshot::InVocabulary(std::span<const int32_t> tokens) const {
  return std::ranges::all_of(tokens, [&](int32_t row) { return row >= 0 && row < parts_.options.network.vocabulary; });
}

absl::Status Snapshot::Begin() {
  TIDEMILL_RETURN_IF_ERROR(parts_.runner.Drain());
  const auto record = [this](uint8_t kind, auto number) {
    Archive archive = Archive::Writing(written_);
    archive(kind, number);
    return archive;
  };
  parts_.devices.BeginSnapshot([this, record](DeviceState& device) {
    Archive archive = record(kDevice, device.serial);
    parts_.devices.Transfer(archive, device);
    Transfer(archive, unchanged_, device);
  });
  parts_.pool.BeginSnapshot([this, record](Window& window) {
    Archive archive = record(kWindow, window.number);
    Transfer(archive, unchanged_, window);
  });
  parts_.sequences.vocabulary().BeginSnapshot([this, record](uint32_t block) {
    Archive archive = record(kWords, block);
    parts_.sequences.vocabulary().TransferBlock(archive, block);
  });
  parts_.runner.table_rows().BeginSnapshot(written_);
  Archive archive = Archive::Writing(written_);
  return TransferShared(archive, unchanged_);
}

absl::StatusOr<bool> Snapshot::Continue(size_t bytes, std::string& piece) {
  bool more = true;
  for (const size_t enough = written_.size() + bytes; more && written_.size() < enough;) {
    TableRows& rows = parts_.runner.table_rows();
    more = parts_.devices.SaveNext() || parts_.pool.SaveNext() || parts_.sequences.vocabulary().SaveNext() ||
           rows.SaveNext();
    if (rows.due()) TIDEMILL_RETURN_IF_ERROR(parts_.runner.FinishCopies());
  }
  TIDEMILL_RETURN_IF_ERROR(parts_.runner.FinishCopies());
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
    DeviceState& device = parts_.devices.Restored(serial);
    parts_.devices.Transfer(archive, device);
    Transfer(archive, names, device);
  } else if (kind == kWords) {
    uint32_t block = 0;
    archive(block);
    parts_.sequences.vocabulary().TransferBlock(archive, block);
  } else if (kind == TableRows::kRecord) {
    parts_.runner.ReadTableRecord(archive);
  } else if (archive.Require(kind == kWindow)) {
    uint32_t number = 0;
    archive(number);
    Window& window = parts_.pool.Restored(number);
    if (archive.Require(window.length == 0)) Transfer(archive, names, window);
  }
}

bool Snapshot::EndRestore() {
  absl::flat_hash_set<const Window*> open;
  for (size_t place = 0; place < parts_.devices.size(); ++place) {
    const DeviceState& device = parts_.devices[place];
    if (device.window == nullptr) continue;
    if (device.window->length + device.window_room > parts_.options.training.window) return false;
    if (!open.insert(device.window).second) return false;
  }
  return parts_.devices.EndRestore() && parts_.pool.EndRestore() && parts_.sequences.vocabulary().EndRestore();
}

absl::Status Snapshot::Restore(const Compatibility& stored, const Learner::NextPiece& next) {
  TIDEMILL_ASSIGN_OR_RETURN(const Renamings names, Renamings::Between(stored, compatibility_));
  std::string piece;
  for (bool first = true;; first = false) {
    TIDEMILL_ASSIGN_OR_RETURN(const bool more, next(piece));
    if (!more) return !first && EndRestore() ? parts_.runner.FinishCopies() : Inconsistent();
    Archive archive = Archive::Reading(piece);
    if (first) TIDEMILL_RETURN_IF_ERROR(TransferShared(archive, names));
    while (!archive.at_end()) ReadRecord(archive, names);
    if (!archive.ok()) return Inconsistent();
  }
}

absl::Status Snapshot::AdoptOne(Snapshot& donor, DeviceState& given) {
  LearnerParts& from = donor.parts_;
  std::string bytes;
  Archive out = Archive::Writing(bytes);
  std::vector<Window*> linked, windows;
  from.pool.NoteLinks(&linked);
  donor.Transfer(out, unchanged_, given);
  from.task->Move(out, given);
  from.pool.NoteLinks(nullptr);
  absl::flat_hash_set<const Window*> known;
  std::ranges::copy_if(linked, std::back_inserter(windows),
                       [&](const Window* window) { return known.insert(window).second; });
  for (Window* window : windows) donor.Transfer(out, unchanged_, *window);
  TIDEMILL_RETURN_IF_ERROR(from.runner.FinishCopies());

  if (DeviceState* const namesake = parts_.devices.Find(given.latest.device)) parts_.Forget(*namesake);
  DeviceState& device = parts_.devices.Add(given.latest.device);
  parts_.devices.SetDue(device, from.devices.due(given));
  Archive in = Archive::Reading(bytes);
  Transfer(in, unchanged_, device);
  parts_.task->Move(in, device);
  parts_.sequences.Translate(from.sequences, device.context);
  for (const Window* original : windows) {
    Window& window = parts_.pool.Restored(original->number);
    Transfer(in, unchanged_, window);
    parts_.sequences.Translate(from.sequences, window.tokens);
    window.untrained = 0;  // that is the donor's to learn
    window.shelves = 0;
  }
  return parts_.pool.EndRestore() && in.ok() ? absl::OkStatus() : Inconsistent();
}

absl::StatusOr<size_t> Snapshot::Adopt(Snapshot& donor, const Learner::DeviceFilter& chosen) {
  TIDEMILL_ASSIGN_OR_RETURN(const Renamings names, Renamings::Between(donor.compatibility_, compatibility_));
  if (!names.inputs.same() || !names.categories.same() || !names.targets.same()) {
    return absl::InvalidArgumentError("devices can move only between models of the same columns");
  }
  LearnerParts& from = donor.parts_;
  TIDEMILL_RETURN_IF_ERROR(from.runner.Drain());
  TIDEMILL_RETURN_IF_ERROR(parts_.runner.Drain());
  TIDEMILL_RETURN_IF_ERROR(parts_.runner.FinishCopies());
  size_t adopted = 0;
  for (size_t place = 0; place < from.devices.size(); ++place) {
    if (!chosen(from.devices[place].latest.device)) continue;
    TIDEMILL_RETURN_IF_ERROR(AdoptOne(donor, from.devices[place]));
    ++adopted;
  }
  if (adopted > 0) parts_.gate.Merge(from.gate);
  TIDEMILL_RETURN_IF_ERROR(parts_.runner.FinishCopies());
  return adopted;
}

}  // namespace tidemill
