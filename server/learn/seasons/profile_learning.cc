// How samples change profiles. The pretrained mixer has learnt what these rates mean, so a change here needs new
// weights.
#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "learn/features/jump_record.h"
#include "learn/seasons/profiles.h"

namespace tidemill::seasons {
namespace {

constexpr float kLargestLevel = 32000;  // in units
constexpr float kMostCounted = 1e7;
// In days.
constexpr std::array<float, kOffsetKinds> kOffsetSpans = {0, 1 / 8.0F, 1};
constexpr std::array<float, Profiles::kErrorSpans> kErrorDays = {1 / 6.0F, 2, 14};
constexpr float kSlowDays = 12, kFastDays = 3, kWorkDays = 6, kRestDays = 4, kSpreadDays = 8, kUsualDays = 7;
// In weeks.
constexpr float kMeanWeeks = 4, kOffsetWeeks = 6;

// A value this many times past the range of the units is garbage, unless one within as many times of it came lately.
constexpr double kOutlying = 16;
constexpr float kOutlierDays = 8;
// If so many days in a row lie within so few units, garbage has made those far too coarse.
constexpr float kFlatUnits = 32, kFlatDays = 9, kYoungFlatDays = 3, kYoungDays = 10;

int16_t Rounded(float units) {
  return static_cast<int16_t>(std::clamp(units, -32767.0F, 32767.0F) + std::copysign(0.5F, units));
}
void Move(float& mean, float value, float rate) { mean += rate * (value - mean); }
void Move(int16_t& mean, float value, float rate) {
  mean = Rounded(static_cast<float>(mean) + rate * (value - static_cast<float>(mean)));
}
// Of a moving mean over `span` days, which is a plain one of the first `count` values.
float RateOf(float stride, float span, float count) {
  return std::min(std::max(stride / (span + stride / 2), 1 / count), 1.0F);
}

}  // namespace

void Profiles::Restart(size_t target) {
  tracks_[target] = {};
  for (int slot = 0; slot < grid_.slots; ++slot) Day(slot, target) = {};
  for (int slot = 0; slot < kDaysInWeek * grid_.slots; ++slot) Week(slot, target) = {};
}

void Profiles::Rescale(size_t target, double value) {
  Track& track = tracks_[target];
  double low = std::min<double>(value - track.origin, track.last),
         high = std::max<double>(value - track.origin, track.last);
  const auto each_level = [&](const auto& visit) {
    for (int slot = 0; slot < grid_.slots; ++slot) {
      if (DayCell& cell = Day(slot, target); cell.count > 0) std::ranges::for_each(cell.levels, visit);
    }
    for (int slot = 0; slot < kDaysInWeek * grid_.slots; ++slot) {
      if (WeekCell& cell = Week(slot, target); cell.last != kUnseen) {
        visit(cell.last);
        visit(cell.mean);
      }
    }
  };
  each_level([&](const int16_t& level) {
    low = std::min<double>(low, track.unit * static_cast<float>(level));
    high = std::max<double>(high, track.unit * static_cast<float>(level));
  });
  const bool fits = std::max(-low, high) <= kLargestLevel * track.unit;
  if (fits && high - low > kLargestLevel * track.unit / 2) return;
  const auto shift = static_cast<float>((low + high) / 2);
  const float unit = std::max({track.unit / 2, static_cast<float>(high - low) / kLargestLevel, 1e-30F}),
              ratio = track.unit / unit;
  each_level([&](int16_t& level) { level = Rounded(static_cast<float>(level) * ratio - shift / unit); });
  for (int slot = 0; slot < grid_.slots; ++slot) Move(Day(slot, target).spread, 0, 1 - ratio);
  for (int slot = 0; slot < kDaysInWeek * grid_.slots; ++slot) Move(Week(slot, target).offset, 0, 1 - ratio);
  track.origin += shift;
  track.unit = unit;
  for (float* level : {&track.last, &track.short_level, &track.day_level, &track.lowest, &track.expected})
    *level -= shift;
  for (Track::Gathered& gathered : track.gathered) gathered.sum -= shift * gathered.count;
}

bool Profiles::Believes(size_t target, double value, float stride) {
  Track& track = tracks_[target];
  const double distance = std::abs(value - track.origin);
  const bool code = IsFaultCode(value);
  track.outlier_days += stride;
  if (track.samples == 0 ? !code : distance <= kOutlying * kLargestLevel * track.unit) return true;
  // A target that has shown a cycle is not idle, so there only one that comes back the next day is believed.
  const bool settled = track.days >= 2 && track.shape_error < 0.85F * track.deviation;
  const bool lately = settled ? std::abs(track.outlier_days - 1) < 0.3F : track.outlier_days < kOutlierDays;
  const bool recurs = lately && distance < kOutlying * track.outlier && track.outlier < kOutlying * distance;
  const bool first_was_odd = track.samples < 3 && std::abs(distance - track.outlier) < distance / 1000;
  if (!code) {
    track.outlier = static_cast<float>(distance);
    track.outlier_days = 0;
  }
  const bool lasts = ++track.outliers >= std::max(8.0F, 0.25F / stride), confirmed = recurs && !code;
  if (lasts || (confirmed && first_was_odd)) Restart(target);
  return lasts || confirmed;
}

float Profiles::Admit(size_t target, double value, float stride) {
  if (!Believes(target, value, stride)) return std::numeric_limits<float>::quiet_NaN();
  Track& track = tracks_[target];
  track.outliers = 0;
  track.day_high = std::max(track.day_high, value);
  track.day_low = std::min(track.day_low, value);
  track.into_day += stride;
  const bool day_ends = track.into_day >= 1;
  if (day_ends) {
    const double covered = track.day_high - track.day_low;
    track.flat_days = covered > 0 && covered < kFlatUnits * track.unit ? track.flat_days + 1 : 0;
    track.day_high = track.day_low = value;
    track.into_day = 0;
    if (track.flat_days >= (track.days < kYoungDays && !track.was_flat ? kYoungFlatDays : kFlatDays)) {
      Restart(target);
      track.was_flat = true;
    }
  }
  if (track.samples == 0) track.origin = track.day_high = track.day_low = value;
  if (std::abs(value - track.origin) > kLargestLevel * track.unit || (day_ends && track.unit > 0))
    Rescale(target, value);
  return static_cast<float>(value - track.origin);
}

void Profiles::Follow(size_t target, const Place& place, float value, float effect, float stride) {
  Track& track = tracks_[target];
  Reading reading;
  Read(target, place, effect, reading);
  const Experts& experts = reading.experts;
  track.samples = std::min(track.samples + 1, kMostCounted);
  track.days = std::min(track.days + stride, 100.0F);
  const float usual_rate = RateOf(stride, kUsualDays, track.samples);
  Track::Gathered& gathered = track.gathered[0];
  gathered.sum += value;
  gathered.errors += std::abs(value - experts[kDayType]);
  gathered.count += 1;

  track.change = value - track.last;
  float surprise = track.change;
  if (!reading.day_unseen) {
    track.judged = std::min(track.judged + 1, kMostCounted);
    Experts residuals;
    for (int expert = 0; expert < kExperts; ++expert) residuals[expert] = value - experts[expert];
    for (int kind = 0; kind < kOffsetKinds; ++kind) {
      const float rate = RateOf(stride, kOffsetSpans[kind], track.judged);
      for (int expert = 0; expert < kExperts; ++expert) Move(track.offsets[kind][expert], residuals[expert], rate);
    }
    for (int span = 0; span < kErrorSpans; ++span) {
      const float rate = RateOf(stride, kErrorDays[span], track.judged);
      for (int expert = 0; expert < kExperts; ++expert)
        Move(track.errors[span][expert], std::abs(residuals[expert]), rate);
    }
    Move(track.shape_error, std::abs(residuals[kSlow] - track.offsets[2][kSlow]),
         RateOf(stride, kUsualDays, track.judged));
    const float rate = RateOf(stride, 0.5F, track.judged);
    Move(track.above, std::max(value - track.lowest, 0.0F), rate);
    Move(track.expected_above, std::max(experts[kDayType] - track.lowest, 0.0F), rate);
    surprise -= experts[kSlow] - track.expected;
  }
  Move(track.step_error, std::abs(surprise), usual_rate);
  Move(track.quick_step_error, std::abs(surprise), std::max(0.25F, 1 / track.samples));
  Move(track.trend, surprise, 0.25F);
  Move(track.short_level, value, RateOf(stride, kOffsetSpans[1], track.samples));
  Move(track.day_level, value, RateOf(stride, 1, track.samples));
  Move(track.deviation, std::abs(value - track.day_level), usual_rate);
  // The floor rises slowly, so that one low reading is not remembered for ever.
  track.lowest = value < track.lowest ? value : track.lowest + stride / 200 * (value - track.lowest);
  track.last = value;
  track.expected = experts[kSlow];
  track.spread = reading.spread;
}

void Profiles::Smooth(size_t target, int slot) {
  const int reach = std::max(1, grid_.slots / 32);
  const auto wrapped = [&](int number) { return number < 0 ? number + grid_.slots : number; };
  float slow = 0, fast = 0, total = 0;
  for (int back = 0; back <= 2 * reach; ++back) {
    const DayCell& cell = Day(wrapped(slot - back), target);
    const auto weight = static_cast<float>(cell.count > 0 ? reach + 1 - std::abs(back - reach) : 0);
    slow += weight * static_cast<float>(cell.levels[DayCell::kSlow]);
    fast += weight * static_cast<float>(cell.levels[DayCell::kFast]);
    total += weight;
  }
  DayCell& middle = Day(wrapped(slot - reach), target);
  middle.levels[DayCell::kSmoothSlow] = Rounded(slow / total);
  middle.levels[DayCell::kSmoothFast] = Rounded(fast / total);
}

void Profiles::CommitWeek(size_t target, Place::Slot slot, float value) {
  Track& track = tracks_[target];
  DayCell& cell = Day(slot.of_day, target);
  const int week_slots = kDaysInWeek * grid_.slots;
  const std::array<int, kLags> lags = {1, std::max(2, grid_.slots / 8), std::max(1, grid_.slots / 2), grid_.slots};
  track.slots = std::min(track.slots + 1, kMostCounted);
  const float rate = std::max(1 / (kUsualDays * static_cast<float>(grid_.slots)), 2 / (track.slots + 1));
  for (int lag = 0; lag < kLags && cell.count > 0; ++lag) {
    const int before = (slot.of_week - lags[lag] + week_slots) % week_slots;
    const int16_t then = Week(before, target).last;
    if (then == kUnseen) continue;
    const float change = value - static_cast<float>(then);
    const auto usual =
        static_cast<float>(cell.levels[DayCell::kSlow] - Day(before % grid_.slots, target).levels[DayCell::kSlow]);
    Move(track.lag_errors[2 * lag], track.unit * std::abs(change), rate);
    Move(track.lag_errors[2 * lag + 1], track.unit * std::abs(change - usual), rate);
  }

  WeekCell& week = Week(slot.of_week, target);
  const float weeks = week.last == kUnseen ? 1 : std::max(2.0F, std::ceil(track.days / kDaysInWeek));
  Move(week.mean, value, 1 / std::min(weeks, kMeanWeeks));
  if (cell.count > 0)
    Move(week.offset, value - static_cast<float>(cell.levels[DayCell::kFast]), 1 / std::min(weeks, kOffsetWeeks));
  week.last = Rounded(value);
  passed_[slot.of_day * targets() + target] &= ~(1U << slot.weekday);

  std::array<int16_t, kDaysInWeek> seen;
  int count = 0;
  for (int day = 0; day < kDaysInWeek; ++day) {
    const int16_t last = Week(day * grid_.slots + slot.of_day, target).last;
    if (last == kUnseen) continue;
    int at = count++;
    for (; at > 0 && seen[at - 1] > last; --at) seen[at] = seen[at - 1];
    seen[at] = last;
  }
  cell.levels[DayCell::kMedian] = static_cast<int16_t>((seen[(count - 1) / 2] + seen[count / 2]) / 2);
  cell.levels[DayCell::kLow] = seen[0];
  cell.levels[DayCell::kHigh] = seen[count - 1];
}

void Profiles::Commit(size_t target, int64_t number, Track::Gathered& gathered) {
  const auto [sum, errors, samples] = std::exchange(gathered, {});
  if (!(samples > 0)) return;
  const Track& track = tracks_[target];
  const float per_unit = track.unit > 0 ? 1 / (track.unit * samples) : 0, value = sum * per_unit;
  const Place::Slot slot = SlotAt(number);
  DayCell& cell = Day(slot.of_day, target);
  auto& levels = cell.levels;
  if (cell.count == 0) levels.fill(Rounded(value));
  CommitWeek(target, slot, value);

  if (cell.count > 0) Move(cell.spread, errors * per_unit, 1 / std::min<float>(cell.count, kSpreadDays));
  if (cell.count < 64) {
    ++cell.count;
    if (slot.rest) ++cell.rest_count;
  }
  const float count = cell.count, rests = cell.rest_count;
  Move(levels[DayCell::kSlow], value, 1 / std::min(count, kSlowDays));
  Move(levels[DayCell::kFast], value, 1 / std::min(count, kFastDays));
  levels[DayCell::kLatest] = Rounded(value);
  // Until both kinds of day have been seen, each stands for the other.
  const int own = slot.rest ? DayCell::kRest : DayCell::kWork, other = slot.rest ? DayCell::kWork : DayCell::kRest;
  const float of_own = slot.rest ? rests : count - rests;
  Move(levels[own], value, 1 / std::clamp(of_own, 1.0F, slot.rest ? kRestDays : kWorkDays));
  if (of_own == count) levels[other] = levels[own];
  Smooth(target, slot.of_day);
}

float Profiles::OffCentre(size_t target, const Place& place) {
  const DayCell &before = Day(place.slot.of_day, target), &after = Day(place.next.of_day, target);
  if (before.count == 0 || after.count == 0) return 0;
  const float rise = tracks_[target].unit *
                     static_cast<float>(after.levels[DayCell::kSmoothSlow] - before.levels[DayCell::kSmoothSlow]);
  return rise * (place.toward_next < 0.5F ? place.toward_next : place.toward_next - 1);
}

void Profiles::PassTo(int64_t number) {
  // After a clock is set back, the slots that it had reached pass for the oldest.
  const int64_t first = std::min(newest_, number) + 1, last = std::max(newest_, number);
  for (int64_t each = std::max(first, last - kDaysInWeek * grid_.slots); each <= last; ++each) {
    const Place::Slot slot = SlotAt(each);
    for (size_t target = 0; target < targets(); ++target)
      passed_[slot.of_day * targets() + target] |= 1U << slot.weekday;
  }
}

void Profiles::Add(double position, double stride, std::span<const double> values, std::span<const float> effects) {
  const auto number = static_cast<int64_t>(std::floor(position * grid_.slots - anchor_ + 0.5));
  // Where many samples share a slot, forecasts are drawn between two slots. Both must then be as they were yesterday,
  // so a slot is committed one late.
  const bool fine = stride * grid_.slots < 0.75;
  const bool entered = number != newest_;
  const Place place = PlaceOf(position);
  for (size_t target = 0; entered && target < targets(); ++target) {
    auto& gathered = tracks_[target].gathered;
    Commit(target, newest_ - 1, gathered[1]);
    if (fine && number == newest_ + 1) std::swap(gathered[0], gathered[1]);
    Commit(target, newest_, gathered[0]);
  }
  if (entered) PassTo(number);
  for (size_t target = 0; target < targets(); ++target) {
    auto& gathered = tracks_[target].gathered;
    if (std::isnan(values[target])) continue;
    const float value = Admit(target, values[target], static_cast<float>(stride));
    if (std::isnan(value)) continue;
    Follow(target, place, value, effects[target], static_cast<float>(stride));
    if (closed_ && !entered) gathered[0] = {};
    if (!fine && place.toward_next > 0) gathered[0].sum -= gathered[0].count * OffCentre(target, place);
    if (!fine) Commit(target, number, gathered[0]);
  }
  newest_ = number;
  closed_ = !fine;
}

}  // namespace tidemill::seasons
