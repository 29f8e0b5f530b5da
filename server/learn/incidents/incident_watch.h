#pragma once

#include <memory>
#include <vector>

#include "base/incident.h"
#include "base/result.h"
#include "learn/options.h"

namespace tidemill {

class Renaming;

// What is kept of one device in order to watch it.
struct WatchState {
  virtual ~WatchState() = default;

  std::vector<Incident> open;
};

// Opens and resolves the incidents that one device's own samples bring about.
class IncidentWatch {
 public:
  static std::unique_ptr<IncidentWatch> Create(const LearnerOptions& options);
  // What a device's state can grow to, apart from its open incidents.
  static size_t MostDeviceBytes(const LearnerOptions& options);
  virtual ~IncidentWatch() = default;

  virtual std::unique_ptr<WatchState> NewDevice() const = 0;
  // For each step of a device, once it has been answered.
  virtual void Judge(Result& result, WatchState& device) = 0;
  virtual void MarkFalse(const Incident& incident, Nanos now, WatchState& device) = 0;
  virtual void Forget(Nanos now, WatchState& device) = 0;
  virtual void Transfer(Archive& archive, const Renaming& inputs, WatchState& device) const = 0;

  // Those that have not been taken yet.
  virtual std::vector<Incident>& records() = 0;
};

}  // namespace tidemill
