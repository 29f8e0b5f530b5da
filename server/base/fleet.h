// What may be asked about a model's devices, and the answers. proto/tidemill/v1/fleet.proto explains each field.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/result.h"

namespace tidemill {

// Names rise, and by the others the largest comes first. A device that lacks the figure comes last either way.
enum class DeviceOrder : uint8_t { kName, kLastSeen, kError, kMaeRatio, kOpenIncidents };
inline constexpr std::array kDeviceOrderNames = {"name", "last_seen", "error", "mae_ratio", "open_incidents"};
constexpr const char* Name(DeviceOrder order) { return kDeviceOrderNames[static_cast<size_t>(order)]; }

// The devices that meet all that is set.
struct DeviceSelection {
  static constexpr size_t kMostNames = 1000;

  std::vector<std::string> names;
  std::string pattern;  // as in a shell
  std::string search;   // a part of the name, whatever the case of its ASCII letters
  bool with_incidents = false;
  Nanos seen_since = kNoTime, not_seen_since = kNoTime;  // by the samples' times
};

struct DeviceQuery {
  static constexpr size_t kUsualPage = 100, kLargestPage = 1000;

  DeviceSelection selection;
  DeviceOrder order = DeviceOrder::kName;
  bool reverse = false;
  size_t page_size = 0;  // 0 for kUsualPage
  std::string page_token;
};

struct DeviceSummary {
  std::string device;
  Nanos last_seen = kNoTime;    // its newest sample's time
  Nanos spacing = 0;            // usual between its steps; 0 if not known
  double error = kMissing;      // of the last few days, in units of its own long-run error
  double mae_ratio = kMissing;  // forecast: its recent error over that of its best baseline
  double anomaly = kMissing;    // of its latest result
  uint32_t open_incidents = 0;
};

struct DevicePage {
  std::vector<DeviceSummary> devices;
  std::vector<Result> results;  // only from ReadForecasts: the latest of each of `devices`
  uint64_t total = 0;           // that are selected, on all pages
  std::string next_page_token;
  std::vector<std::string> unknown;     // of DeviceSelection::names
  std::vector<int32_t> absent_workers;  // of a cluster, whose devices are missing from all of this
};

// What a device's targets have been, oldest first.
struct DeviceHistory {
  Nanos step = 0;  // each value is the mean over about this long; 0 if they are single readings
  std::vector<Nanos> times;
  std::vector<double> values;  // [targets, times], and kMissing where nothing came
};

struct DeviceDetail {
  DeviceSummary summary;
  std::optional<Result> latest;  // none until it has taken a step
  DeviceHistory history;         // empty unless the model forecasts
};

struct SumQuery {
  DeviceSelection selection;
  Nanos step = 0;  // if above 0, the sum is for periods of this length, counted from 1970 in UTC
};

struct ForecastSum {
  static constexpr size_t kMostNamed = 100;

  struct LeftOut {
    std::string device, reason;
  };

  std::vector<Nanos> times;
  // These are [targets, times].
  std::vector<uint64_t> counts;  // of the devices that are in each sum
  std::vector<double> values;
  std::vector<double> lower, upper;                          // if the devices' errors all go together
  std::vector<double> independent_lower, independent_upper;  // if they have nothing to do with each other

  uint64_t devices = 0;  // that count at one time or more
  uint64_t stale = 0;    // of those
  uint64_t left_out_count = 0;
  std::vector<LeftOut> left_out;  // the first kMostNamed, by name
  std::vector<int32_t> absent_workers;
};

}  // namespace tidemill
