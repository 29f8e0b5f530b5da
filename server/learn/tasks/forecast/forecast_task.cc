#include "learn/tasks/forecast/forecast_task.h"

#include <algorithm>
#include <cmath>

#include "base/ring.h"
#include "learn/tasks/forecast/forecaster.h"
#include "learn/tasks/forecast/parts.h"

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
};

// A window's truth is [window + horizon - 1, targets]: row r holds the change that the sample after step r brought.
// A step's targets are running sums of these, so a window grows with the horizon rather than with horizon * length.
class ForecastTask final : public Task {
 public:
  ForecastTask(const LearnerOptions& options, TrainingSchedule& schedule)
      : schedule_(schedule),
        window_(options.training.window),
        horizon_(options.schema.horizon),
        columns_(options.schema.target_columns()),
        parts_(MakeForecastParts(options, schedule)),
        grid_(options),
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
    pending.spacing = device.clock.spacing();
    ForecastBasis& basis = pending.basis;
    basis.query = observation.window == nullptr;
    basis.training = observation.training;
    basis.targets.clear();
    for (const size_t column : columns_) {
      const InputReading& reading = observation.readings[column];
      basis.targets.push_back({observation.result.inputs[column], reading.level, reading.step});
    }
    for (size_t part = 0; part < kParts; ++part) {
      basis.parts[part].resize(columns_.size() * horizon_);
      parts_[part]->Observe(observation, state.parts[part].get(), basis.parts[part]);
    }
  }

  void Answer(std::span<const float> outputs, DeviceState& device, Result& result) override {
    auto& state = static_cast<ForecastState&>(*device.task);
    Pending& pending = pending_.Pop();
    ForecastBasis& basis = pending.basis;
    for (size_t part = 0; part < kParts; ++part)
      parts_[part]->Answer(outputs, state.parts[part].get(), basis.parts[part]);

    forecaster_.Settle(basis, fleet_.NextTurn(basis.query), state.forecasts, result, report_);
    if (!basis.query) fleet_.Absorb(report_, basis.training);
    forecaster_.Give(basis, fleet_, state.forecasts, result, refitted_);
    if (!basis.query) fleet_.NoteWeights(refitted_);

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

  void ReadStats(LearnerStats& stats) const override { fleet_.ReadStats(stats); }

  void Transfer(Archive& archive, const Renamings& names, DeviceTable& /*devices*/) override {
    for (size_t part = 0; part < StoredParts(archive.version()); ++part) parts_[part]->Transfer(archive, names);
    fleet_.Transfer(archive, names.targets);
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
    forecaster_.Transfer(archive, names.targets, state.forecasts);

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

  TrainingSchedule& schedule_;
  int window_, horizon_;
  std::vector<size_t> columns_;  // of the targets among the inputs
  std::vector<float> inverse_roots_;
  ByPart<std::unique_ptr<ForecastPart>> parts_;
  Ring<Pending> pending_;
  RowGrid grid_;
  const Forecaster forecaster_;
  FleetForecasts fleet_;
  // Of the sample in hand.
  ForecastReport report_;
  std::vector<BlendWeights> refitted_;
};

}  // namespace

std::unique_ptr<Task> MakeForecastTask(const LearnerOptions& options, TrainingSchedule& schedule) {
  return std::make_unique<ForecastTask>(options, schedule);
}

}  // namespace tidemill
