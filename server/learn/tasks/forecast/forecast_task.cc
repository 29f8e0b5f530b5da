#include "learn/tasks/forecast/forecast_task.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <cmath>

#include "base/ring.h"
#include "learn/devices/prefetch.h"
#include "learn/tasks/forecast/awaited_windows.h"
#include "learn/tasks/forecast/forecaster.h"
#include "learn/tasks/forecast/parts/known_ahead.h"
#include "learn/tasks/forecast/parts/parts.h"
#include "learn/tasks/forecast/settler.h"
#include "learn/tasks/forecast/stale.h"

namespace tidemill {
namespace {

struct ForecastState : TaskState {
  explicit ForecastState(DeviceForecasts blank) : forecasts(std::move(blank)) {}

  ByPart<std::unique_ptr<PartState>> parts;
  AwaitedWindows::Own awaited;
  DeviceForecasts forecasts;
  KnownAhead::Own known;
  std::unique_ptr<PackedForecast> latest;  // in place of the one in DeviceState::latest, if it has several steps
};

// In usual spacings. After a longer gap nothing that was open is of any use.
constexpr double kLongestGap = 1 << 24;

void SwapPredictions(Result& a, Result& b) {
  a.values.swap(b.values);
  a.lower.swap(b.lower);
  a.upper.swap(b.upper);
  a.quantiles.swap(b.quantiles);
  a.forecast_times.swap(b.forecast_times);
}

LearnerOptions WithRowsOfCadence(LearnerOptions options) {
  options.resample = options.forecast_every.time;
  return options;
}

class ForecastTask final : public Task {
 public:
  ForecastTask(const LearnerOptions& options, TrainingSchedule& schedule, Mixer& mixer)
      : schedule_(schedule),
        horizon_(options.schema.horizon),
        columns_(options.schema.target_columns()),
        ranges_(TargetRange::Of(options)),
        every_(options.forecast_every),
        revises_(!options.schema.known_ahead.empty() || every_ != Cadence()),
        parts_(MakeForecastParts(options, schedule, mixer)),
        windows_(options, schedule),
        unpacker_(options),
        periods_(WithRowsOfCadence(options)),
        known_(options),
        settler_(options),
        forecaster_(options),
        fleet_(options) {
    unpacker_.Shape(packed_);
  }

  size_t truth_size() const override { return windows_.truth_size(); }

  std::unique_ptr<TaskState> NewDevice() const override {
    auto state = std::make_unique<ForecastState>(forecaster_.NewDevice());
    for (size_t part = 0; part < kParts; ++part) state->parts[part] = parts_[part]->NewDevice();
    return state;
  }

  void Observe(const Observation& observation, DeviceState& device) override {
    auto& state = static_cast<ForecastState&>(*device.task);
    if (observation.window != nullptr) windows_.Fill(observation, state.awaited);

    Pending& pending = pending_.Push();
    pending.confirmed = device.clock.confirmed();
    ForecastBasis& basis = pending.basis;
    basis.time = observation.result.time;
    basis.spacing = device.clock.spacing();
    basis.ticks = static_cast<uint32_t>(std::clamp(observation.spacings + 0.5, 1.0, kLongestGap));
    basis.key = device.key;
    basis.query = observation.window == nullptr;
    basis.training = observation.training;
    basis.hurried = schedule_.hurried();
    basis.targets.clear();
    for (const size_t column : columns_) {
      const InputReading& reading = observation.readings[column];
      basis.targets.push_back({observation.result.inputs[column], reading.level, reading.step, reading.sign});
    }
    for (size_t part = 0; part < kParts; ++part) {
      basis.parts[part].resize(columns_.size() * horizon_);
      parts_[part]->Observe(observation, state.parts[part].get(), basis.parts[part]);
    }
    // For Answer.
    Prefetch<DeviceForecasts::Target>(state.forecasts.targets);
    __builtin_prefetch(state.parts[kSeasonsPart].get());
  }

  void Answer(std::span<const float> outputs, DeviceState& device, Result& result) override {
    auto& state = static_cast<ForecastState&>(*device.task);
    DeviceForecasts& forecasts = state.forecasts;
    Pending& pending = pending_.Pop();
    ForecastBasis& basis = pending.basis;
    // What is filled from here on has one place, not one for each sample that waits.
    const auto lend = [&] {
      basis.times.swap(lent_.times);
      basis.known.swap(lent_.known);
      basis.outlooks.swap(lent_.outlooks);
    };
    lend();
    const absl::Cleanup take_back = lend;
    if (revises_ && forecasts.further == nullptr) forecasts.further = std::make_unique<DeviceForecasts::Further>();
    const bool wanted = basis.query || TakeTurn(result, forecasts);
    LookAhead(state, wanted ? horizon_ : 1, basis);
    if (known_.in_use() && !basis.query) known_.Pass(pending.confirmed, state.known);
    for (size_t part = 0; part < kParts; ++part) parts_[part]->Answer(outputs, state.parts[part].get(), basis);

    if (!basis.query) fleet_.Count(forecasts, -1);
    settler_.Settle(basis, fleet_.NextTurn(basis.query), forecasts, result, report_);
    if (!basis.query) fleet_.Absorb(report_, basis.training);
    forecaster_.Give(basis, fleet_, wanted, forecasts, packed_, report_);
    if (!basis.query) {
      fleet_.Count(forecasts, 1);
      fleet_.Review(report_, result.device, forecasts);
    }
    if (wanted) Unpack(basis, result);
    if (!revises_) return;
    std::vector<float>& recent = forecasts.further->recent;
    recent.resize(kRecentParts * columns_.size() * horizon_);
    EachRecentPart(recent, basis,
                   [this](float* kept, const float* in_basis) { std::copy_n(in_basis, horizon_, kept); });
  }

  void ReadErrors(std::span<double> values, std::span<double> errors) const override {
    for (size_t target = 0; target < columns_.size(); ++target) {
      values[columns_[target]] = report_.actuals[target];
      errors[columns_[target]] = report_.errors[target];
    }
  }

  void AllowForMissed(const DeviceState& device, absl::FunctionRef<double(size_t)> missed,
                      Result& result) const override {
    for (size_t target = 0; target < columns_.size() && !result.values.empty(); ++target) {
      const size_t input = columns_[target];
      if (const double samples = missed(input); samples > 0)
        MakeStale(target, horizon_, samples, ranges_[target].With(device.inputs[input].sign), result);
    }
  }

  void Remember(Result& result, DeviceState& device) override {
    std::unique_ptr<PackedForecast>& latest = static_cast<ForecastState&>(*device.task).latest;
    if (horizon_ == 1) {
      latest.reset();  // one that was stored under a longer horizon
      return Task::Remember(result, device);
    }
    if (result.values.empty()) {
      latest.reset();
    } else {
      if (latest == nullptr) latest = std::make_unique<PackedForecast>();
      *latest = packed_;
    }
    Result aside;
    SwapPredictions(result, aside);
    if (!device.latest.values.empty()) device.latest = Result();  // one that was stored unpacked
    device.latest = result;
    SwapPredictions(result, aside);
  }

  void Recall(const DeviceState& device, Result& result) const override {
    const PackedForecast* const latest = static_cast<const ForecastState&>(*device.task).latest.get();
    if (latest == nullptr) return Task::Recall(device, result);
    unpacker_.Unpack(*latest, result);
    unpacker_.FindTimes(latest->time, latest->spacing, result.forecast_times);
  }

  std::string SetKnownAhead(const KnownValues& known, DeviceState* device) override {
    if (device == nullptr) return known_.SetForFleet(known);
    return known_.SetForDevice(known, device->clock.confirmed(), static_cast<ForecastState&>(*device->task).known);
  }

  void Suppose(const DeviceState* device, std::span<const KnownValues> what_if) override {
    known_.Suppose(device != nullptr ? static_cast<const ForecastState&>(*device->task).known.get() : nullptr, what_if);
  }

  void Revise(const DeviceState& device, Result& result) override {
    const auto& state = static_cast<const ForecastState&>(*device.task);
    const DeviceForecasts& forecasts = state.forecasts;
    const bool kept = forecasts.further != nullptr && !forecasts.further->recent.empty();
    if (!kept || (!known_.in_use() && !result.values.empty())) return;
    ForecastBasis basis{.time = result.time, .spacing = device.clock.spacing(), .query = true};
    for (size_t target = 0; target < columns_.size(); ++target) {
      const DeviceForecasts::Target& own = forecasts.targets[target];
      basis.targets.push_back({kMissing, own.from, own.size, device.inputs[columns_[target]].sign});
    }
    for (std::vector<float>& part : basis.parts) part.resize(columns_.size() * horizon_);
    EachRecentPart(forecasts.further->recent, basis,
                   [this](const float* from, float* in_basis) { std::copy_n(from, horizon_, in_basis); });
    LookAhead(state, horizon_, basis);
    for (size_t part = 0; part < kParts; ++part) parts_[part]->Revise(state.parts[part].get(), basis);
    forecaster_.Publish(basis, fleet_, forecasts, packed_);
    Unpack(basis, result);
  }

  void WriteTargets(const Window& window, std::span<float> targets) const override {
    windows_.WriteTargets(window, targets);
  }

  LabelAnswer ApplyLabel(const Label& /*label*/, DeviceState* /*device*/, bool /*training*/) override {
    return {LabelOutcome::kRejected, 0, "this model forecasts, and takes no labels"};
  }

  void Forget(DeviceState& device) override {
    auto& state = static_cast<ForecastState&>(*device.task);
    windows_.Forget(state.awaited);
    for (size_t part = 0; part < kParts; ++part) parts_[part]->Forget(state.parts[part].get());
    known_.Forget(state.known);
    fleet_.Forget(device.latest.device, state.forecasts);
  }

  // That of its worst target.
  double ErrorAgainstUsual(const DeviceState& device) const override {
    double worst = kMissing;
    for (const DeviceForecasts::Target& target : static_cast<const ForecastState&>(*device.task).forecasts.targets) {
      if (const double ratio = target.trend.ratio(); std::isnan(worst) || ratio > worst) worst = ratio;
    }
    return worst;
  }

  double ErrorAgainstBaseline(const DeviceState& device) const override {
    return static_cast<const ForecastState&>(*device.task).forecasts.errors.MaeRatio();
  }

  DeviceHistory Past(const DeviceState& device) const override {
    const auto& state = static_cast<const ForecastState&>(*device.task);
    DeviceHistory past = parts_[kSeasonsPart]->Past(state.parts[kSeasonsPart].get(), device.latest.time);
    for (size_t at = 0; at < past.values.size(); ++at) {
      const size_t target = at / past.times.size();
      past.values[at] += ranges_[target].Unwinding(past.values[at], device.inputs[columns_[target]].sign);
    }
    return past;
  }

  void SetSpareBytes(uint64_t bytes) override {
    const uint64_t for_known = known_.in_use() ? bytes / 2 : 0;
    known_.SetSpareBytes(for_known);
    parts_[kSeasonsPart]->SetSpareBytes(bytes - for_known);
  }

  void ReadStats(LearnerStats& stats) const override {
    fleet_.ReadStats(stats);
    for (const auto& part : parts_) part->ReadStats(stats);
  }

  uint64_t grown_bytes() const override {
    uint64_t bytes = fleet_.open_bytes() + known_.bytes();
    for (const auto& part : parts_) bytes += part->grown_bytes();
    return bytes;
  }

  void Transfer(Archive& archive, const Renamings& names, DeviceTable& /*devices*/) override {
    for (size_t part = 0; part < StoredParts(archive.version()); ++part) parts_[part]->Transfer(archive, names);
    fleet_.Transfer(archive, names);
    if (archive.version() >= 2) known_.Transfer(archive, names.known_ahead);
  }

  void Transfer(Archive& archive, const Renamings& names, DeviceState& device) override {
    auto& state = static_cast<ForecastState&>(*device.task);
    for (size_t part = 0; part < StoredParts(archive.version()); ++part) {
      parts_[part]->Transfer(archive, names, state.parts[part].get());
    }
    windows_.Transfer(archive, names, state.awaited);
    TransferForecasts(archive, names, state.forecasts);
    if (archive.version() < 3) device.watch->ReadEnvelopes(archive, names.targets, columns_);
    if (archive.version() >= 2) known_.Transfer(archive, names.known_ahead, state.known);
    if (archive.reading()) fleet_.Count(state.forecasts, 1);
    if (!device.stepped()) return;
    bool packed = state.latest != nullptr;
    bool unpacked = archive.reading() || state.forecasts.samples == 0 || !device.latest.values.empty();
    if (archive.version() >= 2) archive(packed, unpacked);
    if (packed && archive.reading()) state.latest = std::make_unique<PackedForecast>();
    if (packed) unpacker_.Transfer(archive, names, *state.latest);
    if (unpacked) unpacker_.Transfer(archive, names, device.clock.spacing(), device.latest);
  }

  void Transfer(Archive& archive, const Renamings& names, Window& window) const override {
    windows_.Transfer(archive, names, window);
  }

 private:
  struct Pending {
    ForecastBasis basis;
    Nanos confirmed = kNoTime;  // as DeviceClock has it
  };

  void Unpack(const ForecastBasis& basis, Result& result) {
    packed_.time = basis.time;
    packed_.spacing = basis.spacing;
    unpacker_.Unpack(packed_, result);
    result.forecast_times = basis.times;
  }

  // Whether `forecast_every` calls for a forecast from this sample. One with no value leaves it to the next.
  bool TakeTurn(const Result& result, DeviceForecasts& device) const {
    if (every_ == Cadence() || (every_.time > 0 && result.time == kNoTime)) return true;
    if (std::ranges::all_of(result.inputs, [](double value) { return std::isnan(value); })) return false;
    const int64_t period =
        every_.time > 0 ? periods_.StartOf(result.time) : static_cast<int64_t>(device.samples / every_.samples);
    return std::exchange(device.further->cadence, period) != period;
  }

  // Sets the times of the `steps` that are wanted, and what is known of them.
  void LookAhead(const ForecastState& state, int steps, ForecastBasis& basis) const {
    basis.steps = steps;
    unpacker_.FindTimes(basis.time, basis.spacing, basis.times);
    if (!known_.in_use()) return;
    known_.Fill(state.known, basis);
    basis.known.resize((1 + horizon_) * known_.columns(), kMissing);
  }

  // Visits each target's forecast of each of the recent parts, in Further::recent and in the basis.
  void EachRecentPart(auto& kept, ForecastBasis& basis, auto visit) const {
    for (size_t target = 0; target < columns_.size(); ++target) {
      for (size_t part = 0; part < kRecentParts; ++part)
        visit(&kept[(target * kRecentParts + part) * horizon_], &basis.parts[PartOfRecent(part)][target * horizon_]);
    }
  }

  TrainingSchedule& schedule_;
  int horizon_;
  std::vector<size_t> columns_;  // of the targets among the inputs
  std::vector<TargetRange> ranges_;
  Cadence every_;
  bool revises_;  // whether Predict may have to make a forecast again
  ByPart<std::unique_ptr<ForecastPart>> parts_;
  Ring<Pending> pending_;
  AwaitedWindows windows_;
  const ForecastUnpacker unpacker_;
  RowGrid periods_;  // of `forecast_every`
  KnownAhead known_;
  const Settler settler_;
  const Forecaster forecaster_;
  FleetForecasts fleet_;
  // Of the sample in hand.
  ForecastBasis lent_;
  ForecastReport report_;
  PackedForecast packed_;
};

}  // namespace

std::unique_ptr<Task> MakeForecastTask(const LearnerOptions& options, TrainingSchedule& schedule, Mixer& mixer) {
  return std::make_unique<ForecastTask>(options, schedule, mixer);
}

}  // namespace tidemill
