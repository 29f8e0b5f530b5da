#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/archive.h"

namespace tidemill {

// What is usual for one input at each time of day and week, from its hourly means of the last two weeks.
//
// A forecast must follow a fault at once, and this must not: it takes medians over days, so a fault has to last for
// most of a week before it is usual, and one that recurs now and then does not become so.
class UsualHours {
 public:
  static constexpr int kDays = 14;

  // Of one hour.
  struct Usual {
    double mean = 0;
    double below = 0, above = 0;  // the usual distance of the hour's mean from that, when it lies on that side
    double within = 0;            // how far its samples usually reach from their own mean

    // How many usual distances `value` lies above the mean, after it is moved `slack` towards it.
    double Departure(double value, double slack = 0) const;
    void Transfer(Archive& archive) { archive(mean, below, above, within); }
  };

  // The level of the last week, against that of the last months.
  struct Creep {
    double recent = 0, usual = 0;
    double unit = 0;  // their usual distance, or 0 if that is not known yet

    double Departure() const { return unit > 0 && !std::isnan(usual) ? (recent - usual) / unit : 0; }
  };

  // Begins an hour, which must not be the one in hand. Returns nothing until that time of day has a past.
  std::optional<Usual> Begin(int64_t hour);
  // Ends it, with the mean of its samples and their furthest distance from that. A `troubled` hour counts for less.
  void End(double mean, double reach, bool troubled);

  const Creep& creep() const { return creep_; }
  // Whether no incident has a part in the week that creep() gives.
  bool week_was_calm() const { return calm_hours_ >= kWeekHours + 24; }
  void AcceptLevel() { creep_.usual = creep_.recent; }
  // After a long fault, which may or may not have been repaired.
  void AcceptNextCalmLevel() { creep_.usual = NAN; }

  int64_t hour() const { return hour_; }
  // Of an hour that has ended, or NaN if it had no value or is not remembered.
  double MeanIn(int64_t hour) const {
    const bool kept = hour >= 0 && hour <= hour_ && hour > hour_ - kHours && !means_.empty();
    return kept ? origin_ + means_[hour % kHours] : NAN;
  }
  double days() const { return judged_ / 24.0; }

  void Transfer(Archive& archive);

 private:
  static constexpr int kHours = 24 * kDays, kWeekHours = 24 * 7;
  // The medians over the last week, over working days or weekends, and over this day of the week.
  enum { kAnyDay, kDayType, kWeekday, kGuesses };
  using ByHour = std::array<float, 24>;

  float& At(int64_t hour) { return means_[hour % kHours]; }
  // False if there is no past.
  bool Guess();
  float Spread(bool above) const;
  void FollowRange();
  void FollowWeekly(float value, float unit);
  void FollowLevel();
  void FollowReach(float reach, bool troubled);

  double origin_ = 0;  // the means are distances from this, so that floats are enough
  int64_t hour_ = -1;
  std::vector<float> means_;  // a ring, with NaN for hours with no value
  uint32_t judged_ = 0;       // hours that had a past, up to a bound
  std::array<float, kGuesses> errors_ = {};
  std::array<ByHour, 2> spreads_ = {};  // below and above: the mean distance, counting 0 for the other side
  ByHour reaches_ = {}, yesterday_reaches_ = {};
  float last_reach_ = 0;
  float spread_ = 0;  // the mean distance, over all hours
  float range_ = 0;   // of a day
  float drift_ = 0;   // of the last two days from their guesses, which it follows only slowly
  uint8_t doubts_ = 0;
  std::array<uint8_t, kWeekHours> weekly_ = {};  // for how many weeks each hour has been the same exception
  Creep creep_;
  float wander_ = 0;  // the usual distance between its two levels
  float level_days_ = 0;
  uint8_t calm_hours_ = kWeekHours + 24;  // since the last troubled one
  uint8_t troubled_hours_ = 0;            // since the last calm week
  // Of the hour in hand.
  bool guessed_ = false, seen_twice_ = false;
  std::array<float, kGuesses> guesses_ = {};
  float guess_ = 0, plain_guess_ = 0;  // the second leaves out what comes only once a week
};

}  // namespace tidemill
