#pragma once

#include <algorithm>
#include <iterator>
#include <memory>

#include "base/status.h"
#include "learn/devices/device_table.h"
#include "learn/incidents/incident_watch.h"
#include "learn/roles.h"
#include "learn/training/step_runner.h"

namespace tidemill {

// Joins a learner's IncidentWatch to its devices and its runner.
class FleetWatch final : public Watching, private WatchHost {
 public:
  // All must outlive it. The last two need not have been made yet.
  FleetWatch(const LearnerOptions& options, size_t shards, DeviceTable& devices, StepRunner& runner)
      : devices_(devices), runner_(runner), watch_(IncidentWatch::Create(options, shards, *this)) {}

  IncidentWatch& watch() { return *watch_; }

  void TakeIncidents(std::vector<Incident>& records) override {
    std::ranges::move(watch_->records(), std::back_inserter(records));
    watch_->records().clear();
  }

  absl::StatusOr<std::vector<Incident>> OpenIncidents() override {
    TIDEMILL_RETURN_IF_ERROR(Drain());
    std::vector<Incident> open(watch_->fleet_incidents().begin(), watch_->fleet_incidents().end());
    for (size_t place = 0; place < devices_.size(); ++place)
      std::ranges::copy(devices_[place].watch->open, std::back_inserter(open));
    return open;
  }

  absl::Status CheckOverdue(Nanos elapsed, Nanos now) override {
    TIDEMILL_RETURN_IF_ERROR(Drain());
    return watch_->CheckOverdue(elapsed, now);
  }

  absl::Status MarkFalse(const Incident& incident) override {
    TIDEMILL_RETURN_IF_ERROR(Drain());
    DeviceState* const device = devices_.Find(incident.device);
    if (device != nullptr) devices_.WillChange(*device);
    watch_->MarkFalse(incident, device != nullptr ? device->watch.get() : nullptr);
    return absl::OkStatus();
  }

  // Of a device that is gone for good, and has not just moved.
  void ResolveAll(DeviceState& device, const char* why) {
    devices_.WillChange(device);
    watch_->ResolveAll(*device.watch, why);
  }

 private:
  absl::Status Drain() override { return runner_.Drain(); }
  void WillChange(WatchState& state) override { devices_.WillChange(*state.device); }
  const std::string& NameOf(const WatchState& state) const override { return state.device->latest.device; }

  DeviceTable& devices_;
  StepRunner& runner_;
  std::unique_ptr<IncidentWatch> watch_;
};

}  // namespace tidemill
