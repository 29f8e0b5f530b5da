#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "compute/mixer.h"
#include "learn/state/compatibility.h"

namespace tidemill::seasons {

// A "day" is the device's cycle, whatever its length, and a "week" is seven of them. A position counts days from the
// start of a Monday.
inline constexpr int kDaysInWeek = 7;
inline constexpr int kMostSlots = 288;  // of a day

// The forecasts that the mixer weighs. The first kSeasonalExperts follow the cycle, and the others stay level.
enum Expert {
  kSlow,    // the mean at this time of day, over about 12 days
  kFast,    // over about 3
  kMedian,  // of the last 7
  kYesterday,
  kLastWeek,
  kWeekMean,    // at this time of the week
  kWeekday,     // kFast, and how this weekday differs from that
  kRegressed,   // a slower one of the same, and the effect of the values known ahead
  kDayType,     // the mean over working days, or over weekends
  kSmoothSlow,  // kSlow and kFast, averaged with the slots around
  kSmoothFast,
  kHighest,  // of the last 7 days
  kScaled,   // kDayType, in the proportion that the series has lately had to it
  kLast,
  kShortLevel,  // the mean over an eighth of a day
  kDayLevel,
};
inline constexpr int kSeasonalExperts = kLast;
using Experts = std::array<float, kExperts>;

// How a day is cut up.
struct Grid {
  int slots = 24;
  bool calendar = false;  // whether Saturday and Sunday are a weekend

  bool operator==(const Grid&) const = default;
};

// A position on a grid: between two slots, unless samples come one to a slot.
struct Place {
  struct Slot {
    int of_day, of_week;
    int weekday;  // from 0 for Monday
    bool rest;    // whether it is in a weekend
  };

  Slot slot, next;
  float toward_next;
};

// What one device remembers of the cycle of each of its targets. Its size depends on the grid alone, not on how often
// samples come. A slot's numbers lie together, target after target, so that a forecast reads memory straight through.
class Profiles {
 public:
  static constexpr int kLags = 4, kErrorSpans = 3;

  // What is known of one target at the present. Values are distances from `origin`, so that floats are enough.
  struct Track {
    struct Gathered {
      float sum = 0, errors = 0, count = 0;
    };

    double origin = 0;
    float unit = 0;     // of the stored profiles; 0 until the target has moved
    float days = 0;     // that its samples cover
    float samples = 0;  // counted up to a bound, as are the next two
    float judged = 0;   // samples that came to a slot with a past
    float slots = 0;
    float last = 0, short_level = 0, day_level = 0, lowest = 0;
    float change = 0, trend = 0;                 // from one sample to the next
    float step_error = 0, quick_step_error = 0;  // the size of that, less the profile's own
    float deviation = 0;                         // from `day_level`
    float shape_error = 0;                       // the same, less the profile's
    float above = 0, expected_above = 0;         // `lowest`, for kScaled
    float expected = 0, spread = 0;              // kSlow and its usual error, at the last sample
    float outliers = 0;                          // in a row
    float outlier = 0, outlier_days = 0;         // the size of the last, and how long ago it came
    // These tell that garbage has made `unit` far too coarse.
    float flat_days = 0, into_day = 0;
    bool was_flat = false;  // since long weekends look the same, it starts again in haste only once
    double day_high = 0, day_low = 0;
    std::array<Experts, kOffsetKinds> offsets = {};
    std::array<Experts, kErrorSpans> errors = {};
    std::array<float, 2 * kLags> lag_errors = {};  // how well the value, and its distance from kSlow, have lasted
    std::array<Gathered, 2> gathered = {};         // in the newest slot and the one before

    // Whether there is enough to forecast from.
    bool ready() const { return unit > 0 && outliers == 0 && samples > 2; }
    // The usual error of a forecast for a day ahead, which is the mixer's unit.
    float scale() const;
    void Transfer(Archive& archive);
  };

  // What is known of one target at one place.
  struct Reading {
    Experts experts;
    float low, spread, slope, rest_gap;
    bool day_unseen, week_unseen;
  };

  Profiles() = default;
  // The slots are centred on `position`, so that samples at a steady spacing fall in the middle of theirs.
  Profiles(size_t targets, Grid grid, double position);
  // The day of `other`, on another grid.
  Profiles(const Profiles& other, Grid grid, double position);

  const Grid& grid() const { return grid_; }
  size_t targets() const { return tracks_.size(); }
  const Track& track(size_t target) const { return tracks_[target]; }
  static size_t Bytes(size_t targets, Grid grid);

  Place PlaceOf(double position) const;
  // `effect` is that of the values known ahead.
  void Read(size_t target, const Place& place, float effect, Reading& reading) const;

  // The last week, by how many slots `back` from the newest: the slot's middle, and the mean of what came in it or NaN.
  double PositionOf(int back) const { return (static_cast<double>(newest_ - back) + anchor_) / grid_.slots; }
  double ValueOf(size_t target, int back) const;

  // `stride` is the usual distance between samples, in days. A value may be missing. `effects` has one for each target.
  void Add(double position, double stride, std::span<const double> values, std::span<const float> effects);

  void Transfer(Archive& archive, const Renaming& targets, size_t count);

 private:
  static constexpr int16_t kUnseen = INT16_MIN;

  // In units of Track::unit.
  struct DayCell {
    static constexpr int kLevels = 10;
    enum Level { kSlow, kFast, kMedian, kLatest, kWork, kRest, kHigh, kLow, kSmoothSlow, kSmoothFast };

    std::array<int16_t, kLevels> levels = {};
    int16_t spread = 0;
    uint8_t count = 0, rest_count = 0;

    void Transfer(Archive& archive) { archive(levels, spread, count, rest_count); }
  };
  struct WeekCell {
    int16_t last = kUnseen, mean = 0;
    int16_t offset = 0;  // from DayCell::kFast

    void Transfer(Archive& archive) { archive(last, mean, offset); }
  };

  DayCell& Day(int slot, size_t target) { return days_[slot * targets() + target]; }
  WeekCell& Week(int slot, size_t target) { return weeks_[slot * targets() + target]; }
  Place::Slot SlotAt(int64_t number) const;
  void ReadSlot(size_t target, Place::Slot slot, Reading& reading) const;

  // Returns the value's distance from the origin, or NaN if it is to be passed over.
  float Admit(size_t target, double value, float stride);
  bool Believes(size_t target, double value, float stride);
  // Fits the unit to the profiles and to `value`.
  void Rescale(size_t target, double value);
  void Restart(size_t target);
  void Follow(size_t target, const Place& place, float value, float effect, float stride);
  // Notes that nothing has come yet in the slots after the newest, up to this one.
  void PassTo(int64_t number);
  void Commit(size_t target, int64_t number, Track::Gathered& gathered);
  void CommitWeek(size_t target, Place::Slot slot, float value);
  // How much higher the profile is at `place` than in the middle of the nearest slot.
  float OffCentre(size_t target, const Place& place);
  void Smooth(size_t target, int slot);

  Grid grid_;
  double anchor_ = 0;    // in slots, within half of one
  int64_t newest_ = 0;   // the number of the slot that is being gathered
  bool closed_ = false;  // whether that has been committed already
  std::vector<Track> tracks_;
  std::vector<DayCell> days_;    // [slots, targets]
  std::vector<WeekCell> weeks_;  // [7 * slots, targets]
  // [slots, targets], with a bit for each weekday whose WeekCell::last is from an earlier week than the last.
  std::vector<uint8_t> passed_;
};

}  // namespace tidemill::seasons
