#include "learn/devices/reception.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "base/limits.h"
#include "learn/devices/gone.h"
#include "learn/devices/prefetch.h"

namespace tidemill {

void Reception::Begin(const Sample& sample, uint64_t number, Result& result) const {
  result.Clear();
  if (sample.device.size() <= kMaxNameBytes) result.device = sample.device;
  if (sample.id.size() <= kMaxNameBytes) result.id = sample.id;
  if (result.id.empty()) absl::StrAppend(&result.id, "#", number);
  result.time = sample.when();
  result.outcome = Outcome::kRejected;
  if (std::string problem = rules_.ProblemWith(sample); !problem.empty()) {
    result.reason = std::move(problem);
  } else {
    rules_.CopyInputs(sample, result);
  }
}

void Reception::Prepare(std::span<const Sample> samples, uint64_t first, std::span<Result> results,
                        std::span<Arrived> arrived) const {
  constexpr size_t kBlock = 16;  // each pass over one fetches what the next needs
  for (size_t begin = 0; begin < samples.size(); begin += kBlock) {
    const size_t end = std::min(begin + kBlock, samples.size());
    for (size_t i = begin; i < end; ++i) {
      devices_.PrefetchToFind(samples[i].device);
      tidemill::Prefetch(samples[i].values);
      if (i + kBlock >= samples.size()) continue;
      PrefetchOne(&samples[i + kBlock]);
      PrefetchOne(&results[i + kBlock]);
    }
    for (size_t i = begin; i < end; ++i) {
      Begin(samples[i], first + i, results[i]);
      arrived[i].device = results[i].reason.empty() ? devices_.Find(samples[i].device) : nullptr;
      if (arrived[i].device != nullptr) __builtin_prefetch(&arrived[i].device->key);
    }
    for (size_t i = begin; i < end; ++i) {
      if (arrived[i].device != nullptr)
        arrived[i].prints = gate_.FingerprintsOf(samples[i], results[i].inputs, *arrived[i].device);
    }
  }
}

void Reception::Prefetch(const Arrived& arrived, int stage) const {
  const DeviceState& device = *arrived.device;
  if (stage == 0) {
    PrefetchBytes(&device, sizeof device - sizeof device.latest);
    gate_.Prefetch(arrived.prints);
  } else if (stage == 1) {
    devices_.PrefetchToNote(device);
    if (device.window != nullptr) PrefetchOne(device.window);
  }
}

DeviceState* Reception::FindOrAdd(const std::string& name, std::string& reason) {
  if (DeviceState* const device = devices_.Find(name)) {
    devices_.WillChange(*device);
    return device;
  }
  reason = room_.Take(name, devices_.size());
  return reason.empty() ? &devices_.Add(name) : nullptr;
}

DeviceState* Reception::Admit(const Sample& sample, Arrived arrived, Result& result) {
  if (arrived.device == nullptr) {
    if (!result.reason.empty()) return nullptr;
    // The last wills of all that share a broker must not become devices.
    if (sample.time == kNoTime && sample.arrival != kNoTime && !schema_.sequence && SaysGone(sample) &&
        devices_.Find(sample.device) == nullptr) {
      result.reason = "it says that the device is gone, and the model has had no sample from it";
    } else {
      arrived.device = FindOrAdd(sample.device, result.reason);
    }
    if (arrived.device == nullptr) {
      result.inputs.clear();
      return nullptr;
    }
    arrived.prints = gate_.FingerprintsOf(sample, result.inputs, *arrived.device);
  }
  DeviceState& device = *arrived.device;
  devices_.WillChange(device);
  devices_.NoteSample(device);
  result.outcome =
      gate_.Judge(sample, arrived.prints, device.row ? resampler_.RowOf(sample, *device.row) : sample.time, device);
  if (result.outcome == Outcome::kAccepted) device.last_seen = result.time;
  return &device;
}

}  // namespace tidemill
