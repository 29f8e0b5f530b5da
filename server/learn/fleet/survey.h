// One question about a model's devices, and what a learner finds for it. The findings of several learners, which have
// different devices, add up to those of the whole fleet.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/fleet.h"

namespace tidemill {

// Where a device comes in an order. Those of one rank go by name.
struct OrderKey {
  int64_t rank = 0;
  std::string device;
};

struct Survey {
  enum class Kind : uint8_t { kSummaries, kResults, kDetails, kSum };

  bool Precedes(int64_t rank, const std::string& device, const OrderKey& other) const {
    if (rank != other.rank) return rank < other.rank;
    return reverse && order == DeviceOrder::kName ? device > other.device : device < other.device;
  }

  Kind kind = Kind::kSummaries;
  DeviceSelection selection;
  // These four are for all but kSum.
  DeviceOrder order = DeviceOrder::kName;
  bool reverse = false;
  uint32_t limit = 1;
  std::optional<OrderKey> after;
  Nanos step = 0;  // as SumQuery has it
};

struct FleetFindings {
  struct Row {
    OrderKey key;
    bool present = false;  // false if the device went while the page was put together
    DeviceDetail detail;   // as much of it as the kind of survey asks for
  };

  // Of one target at one time. The reaches are from the values to the ends of their intervals.
  struct Sum {
    void Add(const Sum& other);

    uint64_t count = 0;
    double value = 0, below = 0, above = 0, squares_below = 0, squares_above = 0;
  };

  void LeaveOut(const std::string& device, const std::string& reason);
  // Takes in those of other devices.
  void Merge(const Survey& survey, FleetFindings other);

  uint64_t selected = 0;
  uint64_t following = 0;  // those of them that come after Survey::after
  std::vector<Row> rows;   // the first Survey::limit of those, in order
  std::vector<std::string> unknown;

  std::map<Nanos, std::vector<Sum>> sums;  // by time, and then by target
  uint64_t summed = 0, stale = 0, left_out_count = 0;
  std::vector<ForecastSum::LeftOut> left_out;  // as ForecastSum has them

  std::vector<int32_t> absent_workers;
};

struct DeviceScan;

// A survey that is under way. Only the learner changes it.
struct SurveyProgress {
  Survey survey;
  std::function<bool(const std::string&)> own;  // if set, no other devices are looked at
  FleetFindings findings;

  std::shared_ptr<DeviceScan> scan;
  size_t names_read = 0, rows_read = 0;
  std::vector<OrderKey> leading;   // the best so far, in no order; fewer than twice the limit
  std::optional<OrderKey> cutoff;  // none that follows it can be on the page
  bool scanned = false;
};

}  // namespace tidemill
