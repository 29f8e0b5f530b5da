#pragma once

#include <memory>
#include <vector>

#include "learn/tasks/forecast/awaited_windows.h"
#include "learn/tasks/forecast/forecaster.h"
#include "learn/tasks/forecast/parts/known_ahead.h"
#include "learn/tasks/forecast/settler.h"

namespace tidemill {

struct ForecastState : TaskState {
  static ForecastState& Of(const DeviceState& device) { return static_cast<ForecastState&>(*device.task); }

  AwaitedWindows::Own awaited;
  ByPart<std::unique_ptr<PartState>> parts;
  DeviceForecasts forecasts;
  KnownAhead::Own known;
  std::unique_ptr<PackedForecast> latest;  // in place of the one in DeviceState::latest, if it has several steps
};

// What the shards of a forecasting model share.
struct ForecastModel {
  // The arguments must outlive it.
  ForecastModel(const LearnerOptions& options, Shards& shards);

  const int horizon;
  const std::vector<size_t> columns;  // of the targets among the inputs
  const std::vector<TargetRange> ranges;
  const bool all_targets;  // whether they are the inputs, in the same order
  const Cadence every;
  const bool revises;     // whether Predict may have to make a forecast again
  const RowGrid periods;  // of `forecast_every`
  const ForecastUnpacker unpacker;
  const Settler settler;
  const Forecaster forecaster;
  ByPart<std::unique_ptr<ForecastPart>> parts;
  KnownAhead known;
  FleetForecasts fleet;
};

// Makes the forecasts of one shard's devices.
class ForecastShard final : public TaskShard {
 public:
  ForecastShard(ForecastModel& model, size_t shard);

  void Prefetch(const DeviceState& device, int stage) const override;
  size_t chunk_size() const override;
  void Prepare(const Answering& answering) override;
  void Answer(const Answering& answering, std::span<double> values, std::span<double> errors) override;
  void Remember(Result& result, DeviceState& device) override;

  // As Task's.
  void Revise(const DeviceState& device, Result& result);

 private:
  // Of one sample of the chunk.
  struct Slot {
    ForecastBasis basis;
    bool wanted = false;
    // For ForecastBasis::targets, unless that is a view.
    std::vector<double> doubles;
    std::vector<float> floats;
  };

  Slot& SlotAt(size_t slot);
  // Points the basis at the slot's own numbers, and returns where the actuals go.
  double* UseOwnTargets(Slot& slot) const;
  // Whether `forecast_every` calls for a forecast from this sample. One with no value leaves it to the next.
  bool TakeTurn(const Result& result, DeviceForecasts& device) const;
  // Sets the times of the `steps` that are wanted, and what is known of them.
  void LookAhead(const ForecastState& state, int steps, ForecastBasis& basis) const;

  ForecastModel& model_;
  size_t shard_;
  std::vector<Slot> slots_;
  // Of the sample in hand.
  std::vector<double> errors_;  // by target
  PackedForecast packed_;
};

}  // namespace tidemill
