#pragma once

#include <functional>
#include <string>
#include <vector>

#include "learn/devices/sample_gate.h"
#include "learn/roles.h"
#include "learn/state/records.h"

namespace tidemill {

// Devices on their way from one learner to another.
struct Donation {
  struct Device {
    std::string name;
    Nanos due = kNever;             // of its open row
    std::string bytes;              // its record, and then those of its windows
    std::vector<uint32_t> windows;  // their numbers
  };

  // The donor's.
  const Compatibility* compatibility = nullptr;
  const SequenceInputs* words = nullptr;
  const SampleGate* gate = nullptr;
  std::function<absl::StatusOr<bool>(Device&)> next;  // false after the last
};

// Both ends of MovingDevices::AdoptDevices. The arguments must outlive it.
class DeviceMover {
 public:
  DeviceMover(Records& records, DeviceTable& devices, SampleGate& gate, SequenceInputs& sequences, WindowPool& pool,
              StepRunner& runner)
      : records_(records), devices_(devices), gate_(gate), sequences_(sequences), pool_(pool), runner_(runner) {}

  absl::Status Donate(const DeviceFilter& chosen, Donation& donation);
  // `forget` removes a device that one of the same name replaces.
  absl::StatusOr<size_t> Adopt(const Donation& donation, const std::function<void(DeviceState&)>& forget);

 private:
  absl::Status Pack(DeviceState& device, Donation::Device& packed);
  absl::Status Unpack(const Donation::Device& packed, const SequenceInputs& words);

  Records& records_;
  DeviceTable& devices_;
  SampleGate& gate_;
  SequenceInputs& sequences_;
  WindowPool& pool_;
  StepRunner& runner_;
};

}  // namespace tidemill
