#pragma once

#include <array>
#include <deque>
#include <optional>
#include <vector>

#include "app/replay/report/report_plan.h"
#include "app/replay/report/thinned.h"

namespace tidemill {

// A place in a device's stream: a time, or where the rows have none, the number of the device's step.
using Position = int64_t;

// The values of the targets that are drawn.
struct TargetValues {
  Position position;
  std::array<double, ReportPlan::kMostSeries> values;
};

// One whole forecast, with what came before and after it.
struct RecordedForecast {
  Position origin = 0;                                  // of the last step that it had seen
  std::vector<Position> positions;                      // [horizon]
  std::vector<double> values, lower, upper, yesterday;  // [series, horizon]
  std::vector<TargetValues> actual;                     // rising
  bool over = false;                                    // the device has passed its end

  Position spacing() const { return Between(origin, positions.back()) / std::ssize(positions); }
  // How many steps before the origin are shown.
  Position lead() const { return std::max<Position>(std::ssize(positions) / 2, 8); }
};

// Keeps a few of one device's forecasts, in bounded memory.
class ForecastRecorder {
 public:
  // Yesterday's values are known as far as this many steps reach back.
  static constexpr size_t kMostHistory = 16384;
  static constexpr size_t kSpread = 4;

  // Unless `shown`, it keeps only the latest. `plan` must outlive this.
  ForecastRecorder(const ReportPlan& plan, bool shown);

  // For each result that is a step, with or without a forecast.
  void Add(const Result& result);

  // Up to kSpread, spread over the run; none if the plan has times.
  std::vector<const RecordedForecast*> Spread() const;
  // The newest that was made by the plan's time of that index and reaches it, or null.
  const RecordedForecast* At(size_t index) const { return chosen_[index] ? &*chosen_[index] : nullptr; }
  // One of the last that the device has lived through, or null.
  const RecordedForecast* Latest() const;

 private:
  void Remember(const TargetValues& now);
  RecordedForecast Record(const Result& result, Position origin) const;
  // Null unless a step lies within `tolerance` of it.
  const TargetValues* Near(Position position, Position tolerance) const;
  Nanos SameTimeBefore(Nanos time, Nanos origin) const;

  const ReportPlan& plan_;
  const bool shown_;
  Position steps_ = 0;
  std::deque<TargetValues> history_;  // rising
  Thinned<RecordedForecast, 16> spread_;
  std::vector<std::optional<RecordedForecast>> chosen_;  // by the plan's times
  std::optional<RecordedForecast> open_, finished_;
};

}  // namespace tidemill
