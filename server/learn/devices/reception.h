#pragma once

#include <span>
#include <string>

#include "learn/devices/device_table.h"
#include "learn/devices/resampler.h"
#include "learn/devices/sample_gate.h"
#include "learn/features/sample_rules.h"
#include "learn/memory/device_room.h"

namespace tidemill {

// Finds each sample's device and decides its outcome. The arguments must outlive it.
class Reception {
 public:
  // What can be known of a sample before those ahead of it have been admitted.
  struct Arrived {
    DeviceState* device = nullptr;  // null if it is unreadable, or its device was not yet known
    SampleGate::Fingerprints prints;
  };

  Reception(const Schema& schema, const SampleRules& rules, Resampler& resampler, SampleGate& gate,
            DeviceTable& devices, DeviceRoom& room)
      : schema_(schema), rules_(rules), resampler_(resampler), gate_(gate), devices_(devices), room_(room) {}

  // Starts the results of samples that have these numbers in the stream, from `first` on. Threads may call it at once.
  // No device may be removed until they have been admitted.
  void Prepare(std::span<const Sample> samples, uint64_t first, std::span<Result> results,
               std::span<Arrived> arrived) const;
  // Of what Admit needs, as in prefetch.h.
  void Prefetch(const Arrived& arrived, int stage) const;
  // Sets the outcome. Returns the device, or null if the sample is rejected.
  DeviceState* Admit(const Sample& sample, Arrived arrived, Result& result);

  // Null, with the `reason`, if there is no room for it.
  DeviceState* FindOrAdd(const std::string& name, std::string& reason);

 private:
  void Begin(const Sample& sample, uint64_t number, Result& result) const;

  const Schema& schema_;
  const SampleRules& rules_;
  Resampler& resampler_;
  SampleGate& gate_;
  DeviceTable& devices_;
  DeviceRoom& room_;
};

}  // namespace tidemill
