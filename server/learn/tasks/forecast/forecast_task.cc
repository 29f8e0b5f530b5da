#include "learn/tasks/forecast/forecast_task.h"

#include <algorithm>
#include <cmath>

#include "base/ring.h"
#include "learn/features/fixed_point.h"
#include "learn/tasks/forecast/forecaster.h"
#include "learn/tasks/forecast/ridge.h"

namespace tidemill {
namespace {

// While rehearsal is being shed, the ridge learns from one sample in this many. A prime, so that devices that take
// turns all get theirs.
constexpr uint64_t kHurriedRidgeShare = 61;

struct ForecastState : TaskState {
  // A window whose steps' targets have not all come.
  struct Awaiting {
    Window* window;
    int rows;  // of its truth that are filled
  };

  ForecastState(size_t changes, Forecaster::State state) : changes(changes), forecaster(std::move(state)) {}

  std::vector<int16_t> changes;  // [targets, ridge lags + horizon], oldest first; 0 where missing
  Ring<Awaiting> awaiting;
  Forecaster::State forecaster;
};

// A window's truth is [window + horizon - 1, targets]: row r holds the change that the sample after step r brought.
// A step's targets are running sums of these, so a window grows with the horizon rather than with horizon * length.
class ForecastTask final : public Task {
 public:
  ForecastTask(const LearnerOptions& options, TrainingSchedule& schedule)
      : schedule_(schedule),
        window_(options.training.window),
        horizon_(options.schema.horizon),
        history_(options.blend ? Ridge::kLags + horizon_ : 0),
        grid_(options),
        forecaster_(options) {
    const auto& inputs = options.schema.inputs;
    for (const std::string& target : options.schema.targets) {
      columns_.push_back(std::ranges::find(inputs, target) - inputs.begin());
      if (options.blend) ridges_.emplace_back(horizon_);
    }
    for (int step = 1; step <= horizon_; ++step) inverse_roots_.push_back(1 / std::sqrt(static_cast<float>(step)));
  }

  size_t truth_size() const override { return truth_rows() * columns_.size(); }

  std::unique_ptr<TaskState> NewDevice() const override {
    return std::make_unique<ForecastState>(columns_.size() * history_, forecaster_.NewDevice());
  }

  void Observe(const Observation& observation, DeviceState& device) override {
    auto& state = static_cast<ForecastState&>(*device.task);
    if (observation.window != nullptr) FillTruth(observation, state);

    Pending& pending = pending_.Push();
    pending.spacing = device.clock.spacing();
    ForecastBasis& basis = pending.basis;
    basis.query = observation.window == nullptr;
    basis.training = observation.training;
    basis.targets.clear();
    for (const size_t column : columns_) {
      const InputReading& reading = observation.readings[column];
      basis.targets.push_back({observation.result.inputs[column], reading.level, reading.step});
    }
    basis.ridge.resize(columns_.size() * horizon_);
    if (!ridges_.empty()) RunRidges(observation, state, basis.ridge);
  }

  void Answer(std::span<const float> outputs, DeviceState& device, Result& result) override {
    const Pending& pending = pending_.Pop();
    forecaster_.Answer(pending.basis, outputs, static_cast<ForecastState&>(*device.task).forecaster, result);
    if (result.time == kNoTime || (pending.spacing == 0 && !grid_.in_use())) return;
    Nanos time = result.time;
    for (int step = 0; step < horizon_; ++step) {
      time = grid_.in_use() ? grid_.After(time) : Later(time, pending.spacing);
      result.forecast_times.push_back(time);
    }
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
    auto& awaiting = static_cast<ForecastState&>(*device.task).awaiting;
    while (!awaiting.empty()) schedule_.StopAwaiting(*awaiting.Pop().window);
  }

  void ReadStats(LearnerStats& stats) const override { forecaster_.ReadStats(stats); }

  void Transfer(Archive& archive, const Renamings& names, DeviceTable& /*devices*/) override {
    if (!ridges_.empty()) names.targets.Transfer(archive, ridges_);
    archive(ridge_turn_);
    forecaster_.Transfer(archive, names.targets);
  }

  void Transfer(Archive& archive, const Renamings& names, DeviceState& device) override {
    auto& state = static_cast<ForecastState&>(*device.task);
    names.targets.Transfer(archive, state.changes, history_);
    const size_t count = archive.Count(state.awaiting.size());
    for (size_t i = 0; i < count && archive.ok(); ++i) {
      auto& [window, rows] = archive.reading() ? state.awaiting.Push() : state.awaiting[i];
      schedule_.LinkAwaited(archive, window);
      archive.Within(rows, 0, truth_rows());
    }
    forecaster_.Transfer(archive, names.targets, state.forecaster);

    if (!device.stepped()) return;
    Result& latest = device.latest;
    for (std::vector<double>* values : {&latest.values, &latest.lower, &latest.upper}) {
      values->resize(columns_.size() * horizon_, kMissing);
      names.targets.Transfer(archive, *values, horizon_);
    }
    archive(latest.forecast_times);
    archive.Require(latest.forecast_times.empty() || latest.forecast_times.size() == horizon_);
  }

  void Transfer(Archive& archive, const Renamings& names, Window& window) const override {
    names.targets.Transfer(archive, window.truth, 1, truth_rows());
  }

 private:
  struct Pending {
    ForecastBasis basis;
    Nanos spacing = 0;
  };

  int truth_rows() const { return window_ + horizon_ - 1; }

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

  void RunRidges(const Observation& observation, ForecastState& state, std::span<float> forecasts) {
    const bool learn = observation.training && (++ridge_turn_ % kHurriedRidgeShare == 0 || !schedule_.hurried());
    // One move serves all targets: each one's oldest change lands where its neighbour's newest then goes.
    std::shift_left(state.changes.begin(), state.changes.end(), 1);
    for (size_t target = 0; target < columns_.size(); ++target) {
      const std::span<int16_t> changes = std::span(state.changes).subspan(target * history_, history_);
      const InputReading& reading = observation.readings[columns_[target]];
      const bool known = !std::isnan(reading.change);
      changes.back() = ToFixed(known ? reading.change : 0);
      if (learn && known && reading.step > 0) ridges_[target].Learn(changes);
      ridges_[target].Predict(changes.last(Ridge::kLags), forecasts.subspan(target * horizon_, horizon_));
    }
  }

  TrainingSchedule& schedule_;
  int window_, horizon_, history_;
  std::vector<size_t> columns_;  // of the targets among the inputs
  std::vector<float> inverse_roots_;
  std::vector<Ridge> ridges_;  // none without the blend
  uint64_t ridge_turn_ = 0;
  Ring<Pending> pending_;
  RowGrid grid_;
  Forecaster forecaster_;
};

}  // namespace

std::unique_ptr<Task> MakeForecastTask(const LearnerOptions& options, TrainingSchedule& schedule) {
  return std::make_unique<ForecastTask>(options, schedule);
}

}  // namespace tidemill
