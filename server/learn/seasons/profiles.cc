// How profiles are laid out, read and stored. profile_learning.cc has how they change.
#include "learn/seasons/profiles.h"

#include <algorithm>
#include <cmath>

namespace tidemill::seasons {
namespace {

constexpr float kOnSlot = 0.1F;  // a position this near a slot's middle is read from that slot alone

}  // namespace

float Profiles::Track::scale() const {
  // The profiles span at most 2^16 units, and the mixer's experts may lie 500 scales apart.
  return std::max((judged > 0 ? (errors[1][kFast] + errors[2][kFast]) / 2 : deviation) + 0.01F * deviation, 132 * unit);
}

void Profiles::Track::Transfer(Archive& archive) {
  archive(origin, unit, days, samples, judged, slots, last, short_level, day_level, lowest, change, trend, step_error,
          quick_step_error, deviation, shape_error, above, expected_above, expected, spread, outliers, flat_days,
          day_high, day_low);
  archive(outlier, outlier_days, into_day, was_flat);
  archive(offsets, errors, lag_errors);
  for (auto& [sum, error_sum, count] : gathered) archive(sum, error_sum, count);
}

Profiles::Profiles(size_t targets, Grid grid, double position)
    : grid_(grid),
      anchor_(std::remainder(position * grid.slots, 1)),
      newest_(std::llround(position * grid.slots - anchor_)),
      tracks_(targets),
      days_(targets * grid.slots),
      weeks_(kDaysInWeek * days_.size()),
      passed_(days_.size()) {}

Profiles::Profiles(const Profiles& other, Grid grid, double position) : Profiles(other.targets(), grid, position) {
  tracks_ = other.tracks_;
  for (Track& track : tracks_) track.gathered = {};
  const double ratio = static_cast<double>(other.grid_.slots) / grid.slots;
  for (int slot = 0; slot < grid.slots; ++slot) {
    const Place place = other.PlaceOf((slot + anchor_) / grid.slots);
    for (size_t target = 0; target < targets(); ++target) {
      const DayCell& from = other.days_[place.slot.of_day * targets() + target];
      const DayCell& to = other.days_[place.next.of_day * targets() + target];
      DayCell& cell = Day(slot, target) = from.count > 0 ? from : to;
      // What was learnt on a coarser grid soon gives way.
      if (ratio < 1) {
        cell.count = std::min<uint8_t>(cell.count, 1);
        cell.rest_count = 0;
      }
      for (int level = 0; level < DayCell::kLevels && from.count > 0 && to.count > 0; ++level) {
        cell.levels[level] = static_cast<int16_t>(
            std::lerp(static_cast<float>(from.levels[level]), static_cast<float>(to.levels[level]), place.toward_next));
      }
    }
  }
}

size_t Profiles::Bytes(size_t targets, Grid grid) {
  return targets * (sizeof(Track) + grid.slots * (sizeof(DayCell) + 1 + kDaysInWeek * sizeof(WeekCell)));
}

Place::Slot Profiles::SlotAt(int64_t number) const {
  const int week = kDaysInWeek * grid_.slots, rest = static_cast<int>(number % week);
  const int of_week = rest < 0 ? rest + week : rest, weekday = of_week / grid_.slots;
  return {of_week - weekday * grid_.slots, of_week, weekday, grid_.calendar && weekday >= 5};
}

Place Profiles::PlaceOf(double position) const {
  const double slots = position * grid_.slots - anchor_;
  auto number = static_cast<int64_t>(slots + kOnSlot);
  if (slots + kOnSlot < static_cast<double>(number)) --number;
  const auto past = static_cast<float>(slots - static_cast<double>(number));
  const Place::Slot slot = SlotAt(number);
  if (past <= kOnSlot) return {slot, slot, 0};
  return {slot, SlotAt(number + 1), (past - kOnSlot) * (1 / (1 - 2 * kOnSlot))};
}

void Profiles::ReadSlot(size_t target, Place::Slot slot, Reading& reading) const {
  const Track& track = tracks_[target];
  const DayCell& cell = days_[slot.of_day * targets() + target];
  Experts& experts = reading.experts;
  reading.day_unseen = cell.count == 0;
  if (reading.day_unseen) {
    experts.fill(track.day_level);
    reading.low = track.day_level;
    reading.spread = track.deviation;
    reading.slope = reading.rest_gap = 0;
    reading.week_unseen = true;
    return;
  }
  std::array<float, DayCell::kLevels> levels;
  for (int level = 0; level < DayCell::kLevels; ++level)
    levels[level] = track.unit * static_cast<float>(cell.levels[level]);
  const float slow = levels[DayCell::kSlow], fast = levels[DayCell::kFast];
  const WeekCell week = weeks_[slot.of_week * targets() + target];
  reading.week_unseen = week.last == kUnseen;
  const float offset = track.unit * static_cast<float>(week.offset);
  experts[kSlow] = slow;
  experts[kFast] = fast;
  experts[kMedian] = levels[DayCell::kMedian];
  experts[kYesterday] = levels[DayCell::kLatest];
  experts[kDayType] = levels[slot.rest ? DayCell::kRest : DayCell::kWork];
  experts[kLastWeek] = reading.week_unseen ? experts[kDayType] : track.unit * static_cast<float>(week.last);
  experts[kWeekMean] = reading.week_unseen ? experts[kDayType] : track.unit * static_cast<float>(week.mean);
  experts[kWeekday] = fast + offset;
  experts[kRegressed] = reading.week_unseen ? experts[kDayType] : (experts[kDayType] + experts[kWeekMean]) / 2;
  experts[kSmoothSlow] = levels[DayCell::kSmoothSlow];
  experts[kSmoothFast] = levels[DayCell::kSmoothFast];
  experts[kHighest] = levels[DayCell::kHigh];
  reading.low = levels[DayCell::kLow];
  reading.spread = cell.count > 1 ? track.unit * static_cast<float>(cell.spread) : track.scale();
  reading.rest_gap = levels[DayCell::kRest] - levels[DayCell::kWork];
  const DayCell& before = days_[(slot.of_day > 0 ? slot.of_day - 1 : grid_.slots - 1) * targets() + target];
  reading.slope = before.count > 0 ? slow - track.unit * static_cast<float>(before.levels[DayCell::kSlow]) : 0;
}

void Profiles::Read(size_t target, const Place& place, float effect, Reading& reading) const {
  ReadSlot(target, place.slot, reading);
  Experts& experts = reading.experts;
  if (place.toward_next > 0) {
    Reading next;
    ReadSlot(target, place.next, next);
    for (int expert = 0; expert <= kHighest; ++expert)
      experts[expert] += place.toward_next * (next.experts[expert] - experts[expert]);
    reading.low += place.toward_next * (next.low - reading.low);
    reading.spread += place.toward_next * (next.spread - reading.spread);
  }
  const Track& track = tracks_[target];
  const float steadying = 0.05F * track.deviation + track.unit;
  const float proportion =
      steadying > 0 ? std::min((track.above + steadying) / (track.expected_above + steadying), 3.0F) : 1;
  experts[kScaled] = track.lowest + proportion * (experts[kDayType] - track.lowest);
  experts[kRegressed] += effect;
  experts[kLast] = track.last;
  experts[kShortLevel] = track.short_level;
  experts[kDayLevel] = track.day_level;
}

double Profiles::ValueOf(size_t target, int back) const {
  const Track& track = tracks_[target];
  double distance = 0;
  if (back < std::ssize(track.gathered) && track.gathered[back].count > 0) {
    distance = track.gathered[back].sum / track.gathered[back].count;
  } else {
    const Place::Slot slot = SlotAt(newest_ - back);
    const int16_t last = weeks_[slot.of_week * targets() + target].last;
    if (last == kUnseen || (passed_[slot.of_day * targets() + target] >> slot.weekday & 1) != 0) return NAN;
    distance = static_cast<double>(track.unit) * last;
  }
  if (!(track.unit > 0)) return track.origin + distance;
  // With no more digits than are kept.
  const double digits = std::ceil(std::log10(track.unit)), power = std::pow(10, std::abs(digits));
  const double value = track.origin + distance;
  return digits < 0 ? std::round(value * power) / power : std::round(value / power) * power;
}

void Profiles::Transfer(Archive& archive, const Renaming& targets, size_t count) {
  archive.Within(grid_.slots, 2, kMostSlots);
  archive(grid_.calendar, anchor_, closed_);
  archive.Within(newest_, INT64_MIN / 2, INT64_MAX / 2);
  if (!archive.Require(std::abs(anchor_) <= 1)) anchor_ = 0;
  tracks_.resize(count);
  days_.resize(count * grid_.slots);
  weeks_.resize(kDaysInWeek * days_.size());
  targets.Transfer(archive, tracks_);
  targets.Transfer(archive, days_, 1, grid_.slots);
  targets.Transfer(archive, weeks_, 1, size_t{kDaysInWeek} * grid_.slots);
  passed_.resize(days_.size());
  if (archive.version() >= 3) targets.Transfer(archive, passed_, 1, grid_.slots);
}

}  // namespace tidemill::seasons
