#include "learn/tasks/forecast/forecast_task.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/ring.h"
#include "learn/tasks/forecast/forecaster.h"
#include "learn/tasks/forecast/known_ahead.h"
#include "learn/tasks/forecast/parts/parts.h"
#include "learn/tasks/forecast/settler.h"

namespace tidemill {
namespace {

struct ForecastState : TaskState {
  // A window whose steps' targets have not all come.
  struct Awaiting {
    Window* window;
    int rows;  // of its truth that are filled
  };

  explicit ForecastState(DeviceForecasts blank) : forecasts(std::move(blank)) {}

  ByPart<std::unique_ptr<PartState>> parts;
  Ring<Awaiting> awaiting;
  DeviceForecasts forecasts;
  KnownAhead::Own known;
};

// In usual spacings. After a longer gap nothing that was open is of any use.
constexpr double kLongestGap = 1 << 24;

LearnerOptions WithRowsOfCadence(LearnerOptions options) {
  options.resample = options.forecast_every.time;
  return options;
}

uint64_t HashOfLevels(std::span<const double> levels) {
  uint64_t hash = 0;
  for (const double level : levels) hash = Mix(hash + std::bit_cast<uint64_t>(level));
  return hash;
}

// A window's truth is [window + horizon - 1, targets]: row r holds the change that the sample after step r brought.
// A step's targets are running sums of these, so a window grows with the horizon rather than with horizon * length.
class ForecastTask final : public Task {
 public:
  ForecastTask(const LearnerOptions& options, TrainingSchedule& schedule, Mixer& mixer)
      : schedule_(schedule),
        window_(options.training.window),
        horizon_(options.schema.horizon),
        columns_(options.schema.target_columns()),
        quantiles_(options.schema.quantiles),
        every_(options.forecast_every),
        revises_(!options.schema.known_ahead.empty() || every_ != Cadence()),
        parts_(MakeForecastParts(options, schedule, mixer)),
        grid_(options),
        periods_(WithRowsOfCadence(options)),
        known_(options.schema.known_ahead.size()),
        settler_(options),
        forecaster_(options),
        fleet_(options) {
    for (int step = 1; step <= horizon_; ++step) inverse_roots_.push_back(1 / std::sqrt(static_cast<float>(step)));
  }

  size_t truth_size() const override { return truth_rows() * columns_.size(); }

  std::unique_ptr<TaskState> NewDevice() const override {
    auto state = std::make_unique<ForecastState>(forecaster_.NewDevice());
    for (size_t part = 0; part < kParts; ++part) state->parts[part] = parts_[part]->NewDevice();
    return state;
  }

  void Observe(const Observation& observation, DeviceState& device) override {
    auto& state = static_cast<ForecastState&>(*device.task);
    if (observation.window != nullptr) FillTruth(observation, state);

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
  }

  void Answer(std::span<const float> outputs, DeviceState& device, Result& result) override {
    auto& state = static_cast<ForecastState&>(*device.task);
    DeviceForecasts& forecasts = state.forecasts;
    Pending& pending = pending_.Pop();
    ForecastBasis& basis = pending.basis;
    if (revises_ && forecasts.further == nullptr) forecasts.further = std::make_unique<DeviceForecasts::Further>();
    const bool wanted = basis.query || TakeTurn(result, forecasts);
    LookAhead(state, wanted ? horizon_ : 1, basis);
    if (known_.in_use() && !basis.query) known_.Pass(pending.confirmed, state.known);
    for (size_t part = 0; part < kParts; ++part) parts_[part]->Answer(outputs, state.parts[part].get(), basis);

    if (!basis.query) fleet_.Count(forecasts, -1);
    settler_.Settle(basis, fleet_.NextTurn(basis.query), forecasts, result, report_);
    if (!basis.query) fleet_.Absorb(report_, basis.training);
    forecaster_.Give(basis, fleet_, wanted, forecasts, result, report_);
    if (!basis.query) {
      fleet_.Count(forecasts, 1);
      fleet_.Review(report_, result.device, forecasts);
    }
    if (wanted) result.forecast_times = basis.times;
    if (!revises_) return;
    std::vector<float>& recent = forecasts.further->recent;
    recent.resize(kRecentParts * columns_.size() * horizon_);
    EachRecentPart(recent, basis,
                   [this](float* kept, const float* in_basis) { std::copy_n(in_basis, horizon_, kept); });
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
    forecaster_.Publish(basis, fleet_, forecasts, result);
    result.forecast_times = basis.times;
  }

  void WriteTargets(const Window& window, std::span<float> targets) const override {
    const size_t count = columns_.size();
    float* out = targets.data();
    for (int origin = 0; origin < window.length; ++origin) {
      for (size_t target = 0; target < count; ++target) {
        float total = 0;
        for (int step = 0; step < horizon_; ++step, ++out) {
          const float change = window.truth[(origin + step) * count + target];
          if (std::isnan(change)) continue;
          total += change;
          *out = total * inverse_roots_[step];
        }
      }
    }
  }

  LabelAnswer ApplyLabel(const Label& /*label*/, DeviceState* /*device*/, bool /*training*/) override {
    return {LabelOutcome::kRejected, 0, "this model forecasts, and takes no labels"};
  }

  void Forget(DeviceState& device) override {
    auto& state = static_cast<ForecastState&>(*device.task);
    while (!state.awaiting.empty()) schedule_.StopAwaiting(*state.awaiting.Pop().window);
    for (size_t part = 0; part < kParts; ++part) parts_[part]->Forget(state.parts[part].get());
    known_.Forget(state.known);
    fleet_.Forget(device.latest.device, state.forecasts);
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
    fleet_.Transfer(archive, names.targets);
    if (archive.version() >= 2) known_.Transfer(archive, names.known_ahead);
  }

  void Transfer(Archive& archive, const Renamings& names, DeviceState& device) override {
    auto& state = static_cast<ForecastState&>(*device.task);
    for (size_t part = 0; part < StoredParts(archive.version()); ++part) {
      parts_[part]->Transfer(archive, names, state.parts[part].get());
    }
    const size_t count = archive.Count(state.awaiting.size());
    for (size_t i = 0; i < count && archive.ok(); ++i) {
      auto& [window, rows] = archive.reading() ? state.awaiting.Push() : state.awaiting[i];
      schedule_.LinkAwaited(archive, window);
      archive.Within(rows, 0, truth_rows());
    }
    TransferForecasts(archive, names.targets, horizon_, state.forecasts);
    if (archive.version() >= 2) known_.Transfer(archive, names.known_ahead, state.known);
    if (archive.reading()) fleet_.Count(state.forecasts, 1);
    if (!device.stepped()) return;
    bool passed_over = !archive.reading() && state.forecasts.samples > 0 && device.latest.values.empty();
    if (archive.version() >= 2) archive(passed_over);
    if (!passed_over) TransferForecast(archive, names.targets, device.latest);
  }

  void Transfer(Archive& archive, const Renamings& names, Window& window) const override {
    names.targets.Transfer(archive, window.truth, 1, truth_rows());
  }

 private:
  struct Pending {
    ForecastBasis basis;
    Nanos confirmed = kNoTime;  // as DeviceClock has it
  };

  int truth_rows() const { return window_ + horizon_ - 1; }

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
    basis.times.resize(basis.time != kNoTime && (basis.spacing > 0 || grid_.in_use()) ? horizon_ : 0);
    Nanos time = basis.time;
    for (Nanos& next : basis.times) next = time = grid_.in_use() ? grid_.After(time) : Later(time, basis.spacing);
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

  // Quantiles of other levels than the model now has are missing until the device's next sample.
  void TransferForecast(Archive& archive, const Renaming& targets, Result& latest) const {
    for (std::vector<double>* values : {&latest.values, &latest.lower, &latest.upper}) {
      values->resize(columns_.size() * horizon_, kMissing);
      targets.Transfer(archive, *values, horizon_);
    }
    archive(latest.forecast_times);
    archive.Require(latest.forecast_times.empty() || latest.forecast_times.size() == horizon_);
    const uint64_t levels = HashOfLevels(quantiles_);
    uint64_t stored_levels = archive.reading() ? 0 : levels;
    latest.quantiles.resize(quantiles_.size() * latest.values.size(), kMissing);
    if (archive.version() >= 2) archive(stored_levels, latest.quantiles);
    if (stored_levels != levels || !targets.same()) latest.quantiles.clear();
    latest.quantiles.resize(quantiles_.size() * latest.values.size(), kMissing);
  }

  void FillTruth(const Observation& observation, ForecastState& state) {
    auto& awaiting = state.awaiting;
    for (size_t i = 0; i < awaiting.size(); ++i) {
      auto& [window, rows] = awaiting[i];
      if (rows == truth_rows()) continue;  // only a forged checkpoint leads here
      schedule_.WillChange(*window);
      float* const row = &window->truth[rows++ * columns_.size()];
      if (!observation.training) continue;
      for (size_t target = 0; target < columns_.size(); ++target) {
        row[target] = observation.readings[columns_[target]].change;
      }
    }
    // The newest of them holds the previous sample.
    if (!awaiting.empty() && observation.training) schedule_.Teach(*awaiting.back().window);
    if (!awaiting.empty() && awaiting.front().window != observation.window &&
        awaiting.front().rows == awaiting.front().window->length + horizon_ - 1) {
      schedule_.StopAwaiting(*awaiting.Pop().window);
    }
    if (observation.window->length == 1) {
      TrainingSchedule::Await(*observation.window);
      awaiting.Push() = {observation.window, 0};
    }
  }

  TrainingSchedule& schedule_;
  int window_, horizon_;
  std::vector<size_t> columns_;  // of the targets among the inputs
  std::vector<double> quantiles_;
  Cadence every_;
  bool revises_;  // whether Predict may have to make a forecast again
  std::vector<float> inverse_roots_;
  ByPart<std::unique_ptr<ForecastPart>> parts_;
  Ring<Pending> pending_;
  RowGrid grid_, periods_;  // of `resample` and of `forecast_every`
  KnownAhead known_;
  const Settler settler_;
  const Forecaster forecaster_;
  FleetForecasts fleet_;
  ForecastReport report_;  // of the sample in hand
};

}  // namespace

std::unique_ptr<Task> MakeForecastTask(const LearnerOptions& options, TrainingSchedule& schedule, Mixer& mixer) {
  return std::make_unique<ForecastTask>(options, schedule, mixer);
}

}  // namespace tidemill
