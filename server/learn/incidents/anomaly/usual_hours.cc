#include "learn/incidents/anomaly/usual_hours.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include "learn/incidents/ledger.h"

namespace tidemill {
namespace {

constexpr float kLeastSpread =
    0.04F;  // of a day's range: a smaller departure matters to nobody, however regular the input
constexpr float kDriftTaken = 0.7F;
constexpr float kOtherSide = 0.3F;  // its share in a side's spread
constexpr float kOwnAfterDays = 3;  // when an hour's own spread counts as much as that of all hours
constexpr float kFarthestLearnt = 4, kFarthestInTrouble = 1.5F;  // usual distances
constexpr uint32_t kYoungHours = 48, kHourMemory = 400;
constexpr float kDayMemory = 24, kDriftMemory = 48;
// Spreads that are this many times a day's range, on this many days running, were learnt from garbage.
constexpr float kFarTooWide = 30;
constexpr uint8_t kDoubtfulDays = 4;
// What comes at one hour of each week is usual if it has come from the start, or else after this many repeats.
constexpr uint8_t kWeeksToLearn = 4, kWeeksOfCredit = 6;
constexpr float kLevelDays = 60;
constexpr int kLongTrouble = 48;  // hours
constexpr double kLargest = 1e30;

// Of a few values, which it sorts.
float MedianOf(std::span<float> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

float WithNeighbours(const std::array<float, 24>& by_hour, int64_t hour) {
  return (by_hour[(hour + 23) % 24] + 2 * by_hour[hour % 24] + by_hour[(hour + 1) % 24]) / 4;
}

float MostAround(const std::array<float, 24>& by_hour, int64_t hour) {
  return std::max({by_hour[(hour + 23) % 24], by_hour[hour % 24], by_hour[(hour + 1) % 24]});
}

}  // namespace

double UsualHours::Usual::Departure(double value, double slack) const {
  return value > mean ? std::max(value - mean - slack, 0.0) / above : std::min(value - mean + slack, 0.0) / below;
}

bool UsualHours::Guess() {
  std::array<std::array<float, kDays>, kGuesses> past;
  std::array<size_t, kGuesses> counts = {};
  const size_t most = troubled_hours_ >= kLongTrouble ? kDays - 1 : 7;  // or a fault of four days would be the median
  for (int64_t days = 1, hour = hour_ - 24; days <= kDays && hour >= 0; ++days, hour -= 24) {
    const float mean = At(hour);
    if (std::isnan(mean)) continue;
    if (counts[kAnyDay] < most) past[kAnyDay][counts[kAnyDay]++] = mean;
    if (IsWeekend(hour) == IsWeekend(hour_) && counts[kDayType] < most) past[kDayType][counts[kDayType]++] = mean;
    if (days % 7 == 0) past[kWeekday][counts[kWeekday]++] = mean;
  }
  if (counts[kDayType] == 0) return false;
  guesses_[kAnyDay] = MedianOf(std::span(past[kAnyDay]).first(counts[kAnyDay]));
  seen_twice_ = counts[kDayType] > 1 || !IsWeekend(hour_);
  if (counts[kDayType] % 2 == 0) past[kDayType][counts[kDayType]++] = guesses_[kAnyDay];  // which breaks a tie
  guesses_[kWeekday] = guesses_[kDayType] = MedianOf(std::span(past[kDayType]).first(counts[kDayType]));
  if (counts[kWeekday] == 2) {
    past[kWeekday][2] = guesses_[kDayType];
    guesses_[kWeekday] = MedianOf(std::span(past[kWeekday]).first(3));
  }
  const float least = std::ranges::min(errors_);
  float sum = 0, weights = 0;
  for (size_t i = 0; i < kGuesses; ++i) {
    const float merit = errors_[i] > least ? least / errors_[i] : 1, weight = merit * merit * merit;
    sum += weight * guesses_[i];
    weights += weight;
  }
  plain_guess_ = guess_ = sum / weights;
  if (weekly_[hour_ % kWeekHours] < kWeeksToLearn) return true;
  for (const float earlier : {At(hour_ + kWeekHours), At(hour_)}) {  // one and two weeks ago
    if (std::abs(earlier - plain_guess_) > std::abs(guess_ - plain_guess_)) guess_ = earlier;
  }
  return true;
}

float UsualHours::Spread(bool above) const {
  const float own =
      std::lerp(WithNeighbours(spreads_[above], hour_), WithNeighbours(spreads_[!above], hour_), kOtherSide);
  const float doubt = kOwnAfterDays / (kOwnAfterDays + static_cast<float>(days()));
  return std::lerp(2 * own, spread_, doubt) + kLeastSpread * range_;
}

std::optional<UsualHours::Usual> UsualHours::Begin(int64_t hour) {
  // A clock that is set back by an hour goes over it again. One set back further has another past.
  if (means_.empty() || hour < hour_ - 24) means_.assign(kHours, NAN);
  for (int64_t skipped = std::max(hour_ + 1, hour - kHours); skipped < hour; ++skipped) At(skipped) = NAN;
  hour_ = hour;
  if (hour % 24 == 0 && guessed_) {  // the origin follows the level, or a wild first value would cost all digits
    origin_ += guess_;
    for (float& mean : means_) mean -= guess_;
  }
  guessed_ = Guess();
  At(hour) = NAN;
  if (!guessed_ || !seen_twice_ || judged_ < 24) return std::nullopt;  // so a first weekend is no surprise
  const double mean = origin_ + guess_ + kDriftTaken * drift_,
               least = 1e-6 * std::abs(guess_) + 1e-9 * std::abs(mean) + 1e-30;
  return Usual{mean, Spread(false) + least, Spread(true) + least, MostAround(reaches_, hour)};
}

void UsualHours::FollowRange() {
  float low = INFINITY, high = -INFINITY;
  for (int64_t hour = std::max<int64_t>(hour_ - 23, 0); hour <= hour_; ++hour) {
    low = std::fmin(low, At(hour));
    high = std::fmax(high, At(hour));
  }
  const float range = high - low;
  if (range > 0)
    doubts_ = std::max(spread_, std::ranges::max(reaches_) / kFarTooWide) > kFarTooWide * range ? doubts_ + 1 : 0;
  if (doubts_ >= kDoubtfulDays) {
    spreads_ = {};
    reaches_ = yesterday_reaches_ = {};
    errors_ = {};
    spread_ = range_ = drift_ = 0;
    judged_ = doubts_ = 0;
    level_days_ = wander_ = 0;
  }
  // It falls faster than it rises, so that garbage does not dull it for long.
  range_ = range_ == 0 || range < range_ / 16
               ? std::max(range, range_ / 4)
               : std::lerp(range_, std::min(range, 2 * range_), std::max(0.1F, 24.0F / (judged_ + 24)));
}

// A nightly job is usual from its second night, at that hour and those beside it.
void UsualHours::FollowReach(float reach, bool troubled) {
  float& usual = reaches_[hour_ % 24];
  const float repeated = !guessed_ ? reach : std::min(reach, MostAround(yesterday_reaches_, hour_));
  if (!troubled || reach < usual) usual = std::lerp(usual, reach, reach > usual ? 0.5F : 0.1F);
  usual = std::max(usual, repeated);
  // The hour before is yesterday's no longer.
  yesterday_reaches_[(hour_ + 23) % 24] = std::exchange(last_reach_, reach);
}

void UsualHours::FollowWeekly(float value, float unit) {
  uint8_t& weeks = weekly_[hour_ % kWeekHours];
  const float distance = std::abs(value - plain_guess_);
  if (distance > 3 * unit && std::abs(value - At(hour_ + kWeekHours)) < distance / 3) {
    weeks = judged_ < 3 * kWeekHours ? kWeeksOfCredit : std::min<uint8_t>(weeks + 1, kWeeksOfCredit);
  } else if (weeks > 0) {
    if (weeks == kWeeksOfCredit) At(hour_) = guess_;  // one odd week is not the pattern
    weeks = weeks >= kWeeksToLearn ? weeks - 1 : 0;
  }
}

// The medians follow what creeps over weeks, so the last week's level is also held against that of the last months.
void UsualHours::FollowLevel() {
  float sum = 0, count = 0, last = NAN;
  bool falls = false;
  for (int64_t hour = std::max<int64_t>(hour_ - kWeekHours + 1, 0); hour <= hour_; ++hour) {
    if (std::isnan(At(hour))) continue;
    falls = falls || At(hour) < last;
    sum += last = At(hour);
    ++count;
  }
  if (count < 0.9F * kWeekHours) return;
  creep_.recent = origin_ + sum / count;
  if (level_days_ == 0 || !falls) AcceptLevel();  // a meter's total only ever rises
  if (!week_was_calm()) return;
  if (std::isnan(creep_.usual)) AcceptLevel();
  level_days_ = std::min(level_days_ + 1, kLevelDays);
  const double distance = std::abs(creep_.recent - creep_.usual), least = kLeastSpread * range_ + spread_ / 4;
  const double taken = level_days_ > 14 ? std::min(distance, wander_ + least) : distance;
  wander_ = std::lerp(wander_, static_cast<float>(taken), 1 / level_days_);
  creep_.usual += (creep_.recent - creep_.usual) / level_days_;
  creep_.unit = level_days_ > 7 ? wander_ + least : 0;
}

void UsualHours::End(double mean, double reach, bool troubled) {
  if (judged_ == 0 && !guessed_ && std::ranges::all_of(means_, [](float each) { return std::isnan(each); }))
    origin_ = mean;
  const float value = At(hour_) = static_cast<float>(std::clamp(mean - origin_, -kLargest, kLargest));
  FollowReach(static_cast<float>(std::min(reach, kLargest)), troubled);
  if (!guessed_) return;
  if (hour_ % 24 == 0 || range_ == 0) FollowRange();
  calm_hours_ = troubled ? 0 : std::min(calm_hours_ + 1, kWeekHours + 24);
  troubled_hours_ = week_was_calm() ? 0 : std::min(troubled_hours_ + (troubled ? 1 : 0), kLongTrouble);
  if (hour_ % 24 == 0) FollowLevel();

  const float distance = value - guess_ - kDriftTaken * drift_, unit = Spread(distance > 0);
  // Until it has spreads, the day's range is all that can tell garbage.
  const float bound = judged_ < kYoungHours ? std::max(range_, unit) : unit;
  const float farthest = bound > 0  ? (troubled ? kFarthestInTrouble : kFarthestLearnt) * bound
                         : troubled ? 0
                                    : INFINITY;
  const float size = std::min(std::abs(distance), farthest);
  FollowWeekly(value, unit);
  judged_ = std::min(judged_ + 1, 365U * 24);
  const float rate = 1.0F / std::min(judged_, kHourMemory);
  const float day_rate = 1 / std::min(1 + std::floor(static_cast<float>(days())), kDayMemory);
  for (size_t i = 0; i < kGuesses; ++i)
    errors_[i] = std::lerp(errors_[i], std::min(std::abs(value - guesses_[i]), std::max(2 * farthest, range_)), rate);
  spread_ = std::lerp(spread_, size, rate);
  for (const bool above : {false, true}) {
    float& spread = spreads_[above][hour_ % 24];
    spread = std::lerp(spread, above == (distance > 0) ? size : 0, day_rate);
  }
  drift_ +=
      troubled ? -drift_ / 200 : std::clamp(value - guess_ - drift_, -1.5F * spread_, 1.5F * spread_) / kDriftMemory;
}

void UsualHours::Transfer(Archive& archive) {
  archive(origin_, means_, judged_, errors_, spreads_, reaches_, yesterday_reaches_, last_reach_, spread_, range_,
          drift_, guessed_, guesses_, guess_, plain_guess_, doubts_);
  archive(weekly_, creep_.recent, creep_.usual, creep_.unit, wander_, level_days_, calm_hours_, troubled_hours_);
  archive.Within(hour_, -1, INT32_MAX);
  archive.Require(means_.size() == (hour_ < 0 ? 0 : kHours));
}

}  // namespace tidemill
