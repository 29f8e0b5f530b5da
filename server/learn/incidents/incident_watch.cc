#include "learn/incidents/incident_watch.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>

namespace tidemill {
namespace {

class Watch final : public IncidentWatch {
 public:
  explicit Watch(const LearnerOptions& options) : options_(options) {}

  std::unique_ptr<WatchState> NewDevice() const override { return std::make_unique<WatchState>(); }

  void Judge(Result& result, WatchState& device) override {
    const Schema& schema = options_.schema;
    for (const auto& [input, limit] : options_.alerts.limits) {
      const double value = result.inputs[std::ranges::find(schema.inputs, input) - schema.inputs.begin()];
      Hold(IncidentKind::kLimit, input, value, limit, result, device);
    }
    for (const auto& [name, limit] : options_.alerts.classes) {
      const double value = result.values[std::ranges::find(schema.classes, name) - schema.classes.begin()];
      Hold(IncidentKind::kClass, name, value, {.max = limit}, result, device);
    }
  }

  void MarkFalse(const Incident& incident, Nanos now, WatchState& device) override {
    const auto open = std::ranges::find(device.open, incident.id, &Incident::id);
    if (open != device.open.end()) Resolve(open, now, device);
  }

  void Forget(Nanos now, WatchState& device) override {
    while (!device.open.empty()) Resolve(device.open.begin(), now, device);
  }

  void Transfer(Archive& archive, const Renaming& /*inputs*/, WatchState& device) const override {
    archive(device.open);
  }

  std::vector<Incident>& records() override { return records_; }

 private:
  void Hold(IncidentKind kind, const std::string& input, double value, Bounds limit, const Result& result,
            WatchState& device) {
    if (std::isnan(value)) return;
    Incident incident{.device = result.device,
                      .input = input,
                      .kind = kind,
                      .time = result.time,
                      .started = result.time,
                      .value = value,
                      .lower = limit.min.value_or(kMissing),
                      .upper = limit.max.value_or(kMissing),
                      .score = 1};
    const auto open = std::ranges::find_if(device.open, [&](const auto& each) { return each.SameSubject(incident); });
    const bool beyond = value < incident.lower || value > incident.upper;
    if (!beyond && open != device.open.end()) return Resolve(open, result.time, device);
    if (!beyond || open != device.open.end()) return;
    incident.id = absl::StrCat(result.device, "-", Name(kind), result.time);
    incident.summary = absl::StrCat(input, " is ", value, ", which is beyond its limit");
    records_.push_back(device.open.emplace_back(incident));
  }

  void Resolve(std::vector<Incident>::iterator open, Nanos now, WatchState& device) {
    open->open = false;
    open->time = now;
    records_.push_back(*open);
    device.open.erase(open);
  }

  const LearnerOptions& options_;
  std::vector<Incident> records_;
};

}  // namespace

std::unique_ptr<IncidentWatch> IncidentWatch::Create(const LearnerOptions& options) {
  return std::make_unique<Watch>(options);
}

size_t IncidentWatch::MostDeviceBytes(const LearnerOptions& /*options*/) { return sizeof(WatchState); }

}  // namespace tidemill
