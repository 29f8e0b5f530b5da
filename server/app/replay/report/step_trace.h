#pragma once

#include <deque>
#include <string>
#include <vector>

#include "app/replay/report/report_plan.h"
#include "app/replay/report/thinned.h"

namespace tidemill {

// One device's predictions beside the actual values, step by step: over the whole run, and at its end. Of a forecast it
// has the first step.
class StepTrace {
 public:
  // `plan` must outlive this.
  explicit StepTrace(const ReportPlan& plan) : plan_(plan), series_(plan.series) {}

  // For each result that is a step. `label` is its sample's, and `row` its number in the run.
  void Add(const Result& result, const std::vector<double>& label, uint64_t row);

  std::string Figures() const;

 private:
  struct Point {
    uint64_t row = 0;
    Nanos time = kNoTime;
    double actual = kMissing, predicted = kMissing, lower = kMissing, upper = kMissing;
  };
  // One target, label or class.
  struct Series {
    Thinned<Point, 480> whole;
    std::deque<Point> last;
    Point next;  // the forecast that was given out last
  };

  Point PointOf(const Result& result, const std::vector<double>& label, size_t index);
  std::string Figure(const std::vector<Point>& points, const std::string& caption) const;

  const ReportPlan& plan_;
  std::vector<Series> series_;
};

}  // namespace tidemill
