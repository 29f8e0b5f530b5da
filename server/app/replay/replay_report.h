#pragma once

#include <deque>
#include <string>
#include <vector>

#include "base/result.h"
#include "base/schema.h"
#include "learn/stats.h"

namespace tidemill {

// Gathers a replay's results, in bounded memory, into a page of charts that needs no other file and no script.
class ReplayReport {
 public:
  struct Point {
    double row = 0;
    Nanos time = kNoTime;
    double actual = kMissing, predicted = kMissing, lower = kMissing, upper = kMissing;
  };

  // `schema` must outlive this.
  ReplayReport(const Schema& schema, bool resampled);

  // For each row, and later for its result, in the same order.
  void Expect(const Sample& sample) { labels_.push_back(sample.label); }
  void Add(const Result& result);
  // Adds a point to the learning curve.
  void Score(const LearnerStats& stats);

  std::string Page(const std::vector<std::string>& files, const std::string& summary) const;

 private:
  // Keeps every `stride`th point, and doubles the stride whenever it is full.
  struct Thinned {
    void Add(const Point& point);

    std::vector<Point> points;
    uint64_t offered = 0, stride = 1;
  };
  // One target, label or class of one device.
  struct Series {
    Thinned whole;
    std::deque<Point> last;
    Point next;  // the forecast that was given out last
  };
  struct Device {
    std::string name;
    std::vector<Series> series;
  };
  // The losses of some rows in a row.
  struct Losses {
    double sum = 0, count = 0;
  };

  void AddLoss(double loss);
  Point PointOf(const Result& result, const std::vector<double>& label, size_t index, Series& series) const;

  const Schema& schema_;
  const bool by_rows_;                     // forecasts are of resampled rows, not of readings
  const std::vector<std::string>& names_;  // of the series
  std::deque<std::vector<double>> labels_;
  std::vector<Device> devices_;
  bool more_devices_ = false;
  uint64_t rows_ = 0;
  std::vector<Losses> losses_;
  uint64_t rows_per_loss_ = 8;
  Thinned ratios_;
};

}  // namespace tidemill
