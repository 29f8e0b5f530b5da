#pragma once

#include <absl/time/time.h>

#include <memory>
#include <span>

#include "base/fleet.h"
#include "learn/options.h"
#include "learn/seasons/census.h"
#include "learn/seasons/memory.h"
#include "learn/seasons/period_search.h"
#include "learn/seasons/season_watch.h"

namespace tidemill::seasons {

// Which cycle one device is taken to follow, and what it remembers of that.
struct DeviceCycle {
  uint64_t ticks = 0;        // steps so far, counting those that gaps have left out
  uint64_t next_search = 0;  // in ticks
  uint32_t samples = 0;
  uint8_t searches = 0;
  bool lapsed = false;        // whether it has had a memory in vain
  uint16_t dull_reviews = 0;  // in a row, at which its memory has shown no season
  float spacing = 0;          // the mean, in nanoseconds; 0 without times
  double period = 0;          // in ticks, if one was found; otherwise the cycle is the clock's
  std::unique_ptr<Memory> memory;
  std::unique_ptr<SeasonWatch> watch;  // in its place, while it shows no season
  std::unique_ptr<PeriodSearch> search;
};

// A sample, as seasons see it.
struct Arrival {
  Nanos time, spacing;  // kNoTime and 0 if not known
  uint32_t ticks;       // since the device's last
  bool query;           // nothing that devices share may change
  uint32_t rank;        // as in Rounds::Place
  std::span<const double> values, known;
};

// Finds each device's cycle, and gives it a memory while it has a use for one.
class Cycles {
 public:
  explicit Cycles(const LearnerOptions& options);

  // Adds to `change` what that does to the census.
  void Add(const Arrival& arrival, DeviceCycle& device, Counts& change) const;
  // Of the steps after the last sample, which came at `time`. `times` are theirs, if they have any.
  void Positions(const DeviceCycle& device, Nanos time, std::span<const Nanos> times,
                 std::span<double> positions) const;
  // Whether its days are the clock's, so that its yesterday and last week are baselines.
  bool FollowsDays(const DeviceCycle& device) const { return device.period == 0 && ClockPeriod(device) == kDay; }
  // Its last seven cycles, up to its last sample, which came at `time`. Empty if it has no memory, or no times.
  DeviceHistory Past(const DeviceCycle& device, Nanos time) const;

  void Forget(const DeviceCycle& device) { census_.Add(Counted(device, -1)); }
  void Transfer(Archive& archive, const Renamings& names, DeviceCycle& device);

  Census& census() { return census_; }
  const Census& census() const { return census_; }

 private:
  // A day, or for readings about a day apart a week; 0 if the clock is of no use.
  static Nanos ClockPeriod(const DeviceCycle& device);
  // The usual distance between samples, in cycles.
  static double StrideOf(const DeviceCycle& device);
  Nanos OffsetAt(Nanos time) const;
  double PositionOf(const DeviceCycle& device, Nanos time) const;

  void Review(const Arrival& arrival, DeviceCycle& device, Counts& change) const;
  void Search(const Arrival& arrival, DeviceCycle& device) const;
  size_t BytesOf(const Grid& grid) const { return Memory::Bytes(targets_, known_, grid); }
  // Adds a device to `counts`, or with -1 takes it out.
  Counts Counted(const DeviceCycle& device, int sign, Counts counts = {}) const;

  size_t targets_, known_;
  int horizon_, window_, assured_slots_;
  bool quantiles_;
  absl::TimeZone zone_;
  Census census_;
};

}  // namespace tidemill::seasons
