#include "learn/tasks/forecast/forecast_task.h"

#include <algorithm>
#include <cmath>

#include "learn/devices/prefetch.h"
#include "learn/tasks/forecast/forecast_shard.h"
#include "learn/tasks/forecast/stale.h"

namespace tidemill {
namespace {

// Everything about forecasts but making them, which ForecastShard does.
class ForecastTask final : public Task {
 public:
  ForecastTask(const LearnerOptions& options, TrainingSchedule& schedule, Shards& shards)
      : model_(options, shards), windows_(options, schedule) {}

  size_t truth_size() const override { return windows_.truth_size(); }

  std::unique_ptr<TaskState> NewDevice() const override {
    auto state = std::make_unique<ForecastState>();
    state->forecasts = NoForecasts(model_.columns.size());
    for (size_t part = 0; part < kParts; ++part) state->parts[part] = model_.parts[part]->NewDevice();
    return state;
  }

  void Prefetch(const DeviceState& device, int stage) const override {
    const AwaitedWindows::Own& awaited = ForecastState::Of(device).awaited;
    if (stage == 0) return PrefetchOne(&awaited);
    for (const auto [window, rows] : awaited) {
      if (window != device.window) PrefetchOne(window);
    }
  }

  void Observe(const Observation& observation, DeviceState& device) override {
    if (observation.window != nullptr) windows_.Observe(observation, ForecastState::Of(device).awaited);
  }

  void WriteTruth(const Readings& readings, float* truth) const override { windows_.WriteTruth(readings, truth); }

  bool answers_in_order() const override { return false; }
  std::unique_ptr<TaskShard> NewShard(size_t shard) override { return std::make_unique<ForecastShard>(model_, shard); }

  void Merge(size_t shards, bool ends_round) override {
    for (const auto& part : model_.parts) part->Merge(shards, ends_round);
    model_.known.Merge(shards);
    model_.fleet.Merge(shards, ends_round);
  }

  void AllowForMissed(const DeviceState& device, absl::FunctionRef<double(size_t)> missed,
                      Result& result) const override {
    for (size_t target = 0; target < model_.columns.size() && !result.values.empty(); ++target) {
      const Sign sign = SignOf(ForecastState::Of(device).forecasts.first[FirstStepFields::kSign][target]);
      if (const double samples = missed(model_.columns[target]); samples > 0)
        MakeStale(target, model_.horizon, samples, model_.ranges[target].With(sign), result);
    }
  }

  void Recall(const DeviceState& device, Result& result) const override {
    const PackedForecast* const latest = ForecastState::Of(device).latest.get();
    if (latest == nullptr) return Task::Recall(device, result);
    model_.unpacker.Unpack(*latest, result);
    model_.unpacker.FindTimes(latest->time, latest->spacing, result.forecast_times);
  }

  std::string SetKnownAhead(const KnownValues& known, DeviceState* device) override {
    if (device == nullptr) return model_.known.SetForFleet(known);
    return model_.known.SetForDevice(known, device->clock.confirmed(), ForecastState::Of(*device).known);
  }

  void Suppose(const DeviceState* device, std::span<const KnownValues> what_if) override {
    model_.known.Suppose(device != nullptr ? ForecastState::Of(*device).known.get() : nullptr, what_if);
  }

  void Revise(const DeviceState& device, Result& result) override { reviser_.Revise(device, result); }

  void WriteTargets(const Window& window, std::span<float> targets) const override {
    windows_.WriteTargets(window, targets);
  }

  LabelAnswer ApplyLabel(const Label& /*label*/, DeviceState* /*device*/, bool /*training*/) override {
    return {LabelOutcome::kRejected, 0, "this model forecasts, and takes no labels"};
  }

  void Forget(DeviceState& device) override {
    auto& state = ForecastState::Of(device);
    windows_.Forget(state.awaited);
    for (size_t part = 0; part < kParts; ++part) model_.parts[part]->Forget(state.parts[part].get());
    model_.known.Forget(state.known);
    model_.fleet.Forget(device.latest.device, state.forecasts);
  }

  // That of its worst target.
  double ErrorAgainstUsual(const DeviceState& device) const override {
    double worst = kMissing;
    for (size_t target = 0; target < model_.columns.size(); ++target) {
      const double ratio = ForecastState::Of(device).forecasts.trend(target).ratio();
      if (std::isnan(worst) || ratio > worst) worst = ratio;
    }
    return worst;
  }

  double ErrorAgainstBaseline(const DeviceState& device) const override {
    return ForecastState::Of(device).forecasts.errors.MaeRatio();
  }

  DeviceHistory Past(const DeviceState& device) const override {
    const auto& state = ForecastState::Of(device);
    DeviceHistory past = model_.parts[kSeasonsPart]->Past(state.parts[kSeasonsPart].get(), device.latest.time);
    for (size_t at = 0; at < past.values.size(); ++at) {
      const size_t target = at / past.times.size();
      past.values[at] += model_.ranges[target].Unwinding(past.values[at], device.inputs.sign(model_.columns[target]));
    }
    return past;
  }

  void SetSpareBytes(uint64_t bytes) override {
    const uint64_t for_known = model_.known.in_use() ? bytes / 2 : 0;
    model_.known.SetSpareBytes(for_known);
    model_.parts[kSeasonsPart]->SetSpareBytes(bytes - for_known);
  }

  void ReadStats(LearnerStats& stats) const override {
    model_.fleet.ReadStats(stats);
    for (const auto& part : model_.parts) part->ReadStats(stats);
  }

  uint64_t grown_bytes() const override {
    uint64_t bytes = model_.fleet.open_bytes() + model_.known.bytes();
    for (const auto& part : model_.parts) bytes += part->grown_bytes();
    return bytes;
  }

  void Transfer(Archive& archive, const Renamings& names, DeviceTable& /*devices*/) override {
    for (size_t part = 0; part < StoredParts(archive.version()); ++part) model_.parts[part]->Transfer(archive, names);
    model_.fleet.Transfer(archive, names);
    if (archive.version() >= 2) model_.known.Transfer(archive, names.known_ahead);
  }

  void Transfer(Archive& archive, const Renamings& names, DeviceState& device) override {
    auto& state = ForecastState::Of(device);
    for (size_t part = 0; part < StoredParts(archive.version()); ++part) {
      model_.parts[part]->Transfer(archive, names, state.parts[part].get());
    }
    windows_.Transfer(archive, names, state.awaited);
    TransferForecasts(archive, names, state.forecasts);
    if (archive.version() < 3) device.watch->ReadEnvelopes(archive, names.targets, model_.columns);
    if (archive.version() >= 2) model_.known.Transfer(archive, names.known_ahead, state.known);
    if (archive.reading()) model_.fleet.Count(state.forecasts);
    for (size_t target = 0; target < model_.columns.size() && archive.reading(); ++target)
      state.forecasts.first[FirstStepFields::kSign][target] =
          static_cast<float>(device.inputs.sign(model_.columns[target]));
    if (!device.stepped()) return;
    bool packed = state.latest != nullptr;
    bool unpacked = archive.reading() || state.forecasts.samples == 0 || !device.latest.values.empty();
    if (archive.version() >= 2) archive(packed, unpacked);
    if (packed && archive.reading()) state.latest = std::make_unique<PackedForecast>();
    if (packed) model_.unpacker.Transfer(archive, names, *state.latest);
    if (unpacked) model_.unpacker.Transfer(archive, names, device.clock.spacing(), device.latest);
  }

  void Transfer(Archive& archive, const Renamings& names, Window& window) const override {
    windows_.Transfer(archive, names, window);
  }

 private:
  ForecastModel model_;
  AwaitedWindows windows_;
  ForecastShard reviser_{model_, 0};
};

}  // namespace

std::unique_ptr<Task> MakeForecastTask(const LearnerOptions& options, TrainingSchedule& schedule, Shards& shards) {
  return std::make_unique<ForecastTask>(options, schedule, shards);
}

}  // namespace tidemill
