#pragma once

#include <absl/time/time.h>

#include <memory>
#include <span>

#include "base/fleet.h"
#include "learn/options.h"
#include "learn/seasons/memory.h"
#include "learn/seasons/period_search.h"
#include "learn/seasons/room.h"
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
  std::span<const double> values, known;
};

// Finds each device's cycle, and gives it a memory while it has a use for one.
class Cycles {
 public:
  explicit Cycles(const LearnerOptions& options);

  void Add(const Arrival& arrival, DeviceCycle& device);
  // Of the steps after the last sample, which came at `time`. `times` are theirs, if they have any.
  void Positions(const DeviceCycle& device, Nanos time, std::span<const Nanos> times,
                 std::span<double> positions) const;
  // Whether its days are the clock's, so that its yesterday and last week are baselines.
  bool FollowsDays(const DeviceCycle& device) const { return device.period == 0 && ClockPeriod(device) == kDay; }
  // Its last seven cycles, up to its last sample, which came at `time`. Empty if it has no memory, or no times.
  DeviceHistory Past(const DeviceCycle& device, Nanos time) const;

  void Forget(const DeviceCycle& device) { Count(device, -1); }
  void Transfer(Archive& archive, const Renamings& names, DeviceCycle& device);

  void SetSpareBytes(uint64_t bytes) { room_.SetSpare(bytes); }
  uint64_t in_use() const { return in_use_; }
  const Room& room() const { return room_; }

 private:
  // A day, or for readings about a day apart a week; 0 if the clock is of no use.
  static Nanos ClockPeriod(const DeviceCycle& device);
  // The usual distance between samples, in cycles.
  static double StrideOf(const DeviceCycle& device);
  Nanos OffsetAt(Nanos time) const;
  double PositionOf(const DeviceCycle& device, Nanos time) const;

  void Review(const Arrival& arrival, DeviceCycle& device);
  void Search(const Arrival& arrival, DeviceCycle& device);
  size_t BytesOf(const Grid& grid) const { return Memory::Bytes(targets_, known_, grid); }
  // Adds a device to the fleet's counts, or with -1 takes it out.
  void Count(const DeviceCycle& device, int sign);

  size_t targets_, known_;
  int horizon_, window_, assured_slots_;
  bool quantiles_;
  absl::TimeZone zone_;
  Room room_;
  uint64_t in_use_ = 0, searching_ = 0;  // devices
};

}  // namespace tidemill::seasons
