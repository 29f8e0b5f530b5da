#pragma once

#include <memory>
#include <span>

#include "learn/tasks/task.h"

namespace tidemill {

// What a part keeps for one device.
struct PartState {
  virtual ~PartState() = default;
};

// One of kForecastParts. Its `forecast` is [targets, horizon]: the change from the last value, in units of the device's
// usual step times the root of the steps ahead. That starts at 0, and the part writes it in Observe or in Answer, which
// are called as Task's are. The part itself holds what the fleet shares, and `state` is what NewDevice gave.
class ForecastPart {
 public:
  virtual ~ForecastPart() = default;

  virtual std::unique_ptr<PartState> NewDevice() const { return nullptr; }
  virtual void Observe(const Observation& /*observation*/, PartState* /*state*/, std::span<float> /*forecast*/) {}
  virtual void Answer(std::span<const float> /*network*/, PartState* /*state*/, std::span<float> /*forecast*/) {}

  virtual void Transfer(Archive& /*archive*/, const Renamings& /*names*/) {}
  virtual void Transfer(Archive& /*archive*/, const Renamings& /*names*/, PartState* /*state*/) const {}
};

}  // namespace tidemill
