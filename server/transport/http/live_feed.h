#pragma once

#include <absl/container/flat_hash_map.h>

#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/ring.h"
#include "pipeline/model.h"

namespace tidemill {

// What the console and the devices' metrics show of one model: the recent past of a few devices, and the latest
// alerts. A result of any other device costs one look-up in a small table. Thread-safe.
class LiveFeed final : public Watcher {
 public:
  static constexpr size_t kMostListed = 1024;  // devices whose names are offered
  static constexpr size_t kMostFollowed = 32;  // devices with a trace, besides the pinned ones
  static constexpr size_t kMostPoints = 200;
  static constexpr size_t kMostColumns = 32;
  static constexpr size_t kMostSteps = 100;  // of the horizon
  static constexpr size_t kMostAlerts = 50;

  // forecast: a value and what had been forecast for it. The other tasks: only `predicted`.
  struct Cell {
    double actual = kMissing, predicted = kMissing, lower = kMissing, upper = kMissing;
  };
  // An accepted sample or, with `resample`, a row that has closed.
  struct Point {
    Nanos time = kNoTime;
    double anomaly = kMissing;
    bool alert = false;
    std::vector<Cell> cells;  // by column
  };
  struct Trace {
    Ring<Point> past;
    std::vector<Cell> ahead;         // the steps of the latest forecast that are yet to come, [steps, columns]
    std::vector<Nanos> ahead_times;  // [steps], once the device's spacing is known
  };
  struct Alert {
    std::string device;
    Nanos time;
    double anomaly;
  };

  // The `pinned` devices are always followed. So are the first others, until Follow needs their room.
  LiveFeed(const Schema& schema, bool resampled, const std::vector<std::string>& pinned);

  void OnResults(std::span<const Result> results) override;
  void OnForgotten(const std::string& device) override;

  // Follows a device from its `latest` result on, in place of the one that was read longest ago.
  void Follow(const Result& latest);
  // None unless the device is followed and has sent something.
  std::optional<Trace> Read(const std::string& device);
  std::optional<Point> Latest(const std::string& device);

  // Targets, labels or classes; for next_token, "surprise".
  const std::vector<std::string>& columns() const { return columns_; }
  const std::vector<std::string>& pinned() const { return pinned_; }
  std::vector<std::string> devices() const;
  std::deque<Alert> alerts() const;  // newest first
  // When the last sample was answered, whatever its outcome.
  Nanos last_answer() const;

 private:
  struct Followed {
    Trace trace;
    uint64_t read = 0;       // the count of all reads, at its last
    bool only_seed = false;  // the trace holds just what Follow was given
  };

  Followed* Find(const std::string& device);
  std::unique_ptr<Followed> StartFollowing(const std::string& device);
  void Append(Nanos time, const std::vector<double>& inputs, const Result& result, Trace& trace) const;
  // Which step of `trace.ahead` is for a point at `time` that is about to be added. It may lie past the last.
  size_t StepDue(Nanos time, Trace& trace) const;
  void KeepForecast(const Result& result, Trace& trace) const;
  void DropSteps(size_t count, Trace& trace) const;

  const Schema& schema_;
  const bool resampled_;
  std::vector<std::string> columns_, pinned_;
  std::vector<size_t> input_of_column_;  // forecast

  mutable std::mutex mutex_;
  absl::flat_hash_map<std::string, std::unique_ptr<Followed>> devices_;  // null if only listed
  std::vector<std::string> followed_;                                    // but not pinned
  uint64_t reads_ = 0;
  std::deque<Alert> alerts_;
  Nanos last_answer_ = kNoTime;
};

}  // namespace tidemill
