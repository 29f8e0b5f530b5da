#include "learn/state/records.h"

#include <algorithm>

#include "base/limits.h"
#include "base/utf8.h"

namespace tidemill {

Records::Records(const LearnerOptions& options, Resampler& resampler, Task& task, IncidentWatch& watch, Stager& stager,
                 TrainingSchedule& schedule, StepRunner& runner)
    : options_(options),
      resampler_(resampler),
      task_(task),
      watch_(watch),
      stager_(stager),
      schedule_(schedule),
      runner_(runner),
      compatibility_(Compatibility::Of(options)),
      unchanged_(*Renamings::Between(compatibility_, compatibility_)) {}

void Records::Transfer(Archive& archive, const Renamings& names, DeviceState& device) {
  runner_.TransferState(archive, device.slot);
  archive.Within(device.window_room, 0, options_.training.window);
  if (device.window_room > 0) schedule_.LinkAwaited(archive, device.window);
  archive(device.key, device.clock, device.ids_reused, device.context);
  archive.Require(std::ssize(device.context) <= options_.context && InVocabulary(device.context));
  archive.Require(device.window == nullptr || !options_.schema.kind().sequence_network());
  if (device.row != nullptr) resampler_.Transfer(archive, names, *device.row);
  archive.Require(device.stepped() || device.window == nullptr);
  device.inputs.Transfer(archive, names.inputs);

  Result& latest = device.latest;
  archive(latest.id, latest.time, latest.model_step, latest.loss, latest.anomaly, latest.alert);
  if (archive.reading()) archive.Require(latest.id.size() <= kMaxNameBytes && IsUtf8(latest.id));
  if (device.stepped()) {
    latest.inputs.resize(device.inputs.size(), kMissing);
    names.inputs.Transfer(archive, latest.inputs);
  }
  task_.Transfer(archive, names, device);
  if (archive.version() >= 3) watch_.Transfer(archive, names.inputs, *device.watch);
  if (archive.version() >= 3) archive(device.last_seen);
}

void Records::Transfer(Archive& archive, const Renamings& names, Window& window) {
  runner_.TransferState(archive, window.start);
  archive.Within(window.length, 1, options_.training.window);
  archive.Within(window.untrained, 0, options_.training.window);
  archive(window.shelves);
  stager_.Transfer(archive, names, window);
  archive.Require(InVocabulary(window.tokens));
  task_.Transfer(archive, names, window);
}

bool Records::InVocabulary(std::span<const int32_t> tokens) const {
  return std::ranges::all_of(tokens, [&](int32_t row) { return row >= 0 && row < options_.network.vocabulary; });
}

void Records::Move(Archive& archive, DeviceState& device) {
  Transfer(archive, unchanged_, device);
  if (archive.reading()) watch_.Adopt(*device.watch);
  task_.Move(archive, device);
}

size_t Records::DeviceBytes(DeviceState blank) {
  std::string bytes;
  Archive archive = Archive::Writing(bytes);
  blank.slot = 0;
  blank.inputs.Transfer(archive, unchanged_.inputs);
  if (blank.row != nullptr) resampler_.Transfer(archive, unchanged_, *blank.row);
  task_.Transfer(archive, unchanged_, blank);
  watch_.Transfer(archive, unchanged_.inputs, *blank.watch);
  return bytes.size() + sizeof(double) * (blank.inputs.size() + options_.schema.horizon) + 256;
}

}  // namespace tidemill
