#pragma once

#include <array>
#include <optional>

#include "learn/incidents/anomaly/usual_hours.h"
#include "learn/incidents/ledger.h"

namespace tidemill {

// Weighs how far one input has departed from what is usual at this time: in one sample, in an hour, in each of three
// hours, on average over most of a day, and over weeks.
class Departures {
 public:
  // A sample has not departed until it is this many times as far from the hour's mean as they usually reach.
  static constexpr double kSlack = 2;

  static constexpr int kWeek = 7 * 24;

  struct Evidence {
    double strength = 0;  // 1 is enough for an incident by default
    bool above = false;
    int hours = 0;  // that it rests on
    double value = 0;
    UsualHours::Usual usual;
    // If an hour has just ended: how many usual distances its mean lay above the usual one.
    std::optional<double> hour_departure;
    double creep = 0;  // likewise: the strength of its week's departure from its months
  };

  // `now` must have an hour.
  Evidence Add(double value, const Moment& now, bool troubled);
  // Drops the evidence of hours that have ended.
  void Clear() { latest_ = {}, mean_ = 0; }

  const UsualHours::Creep& creep() const { return hours_.creep(); }
  void AcceptLevel() { hours_.AcceptLevel(); }
  void AcceptNextCalmLevel() { hours_.AcceptNextCalmLevel(); }
  // As UsualHours's, and of the hour in hand too.
  double MeanIn(int64_t hour) const { return hour == hour_ && count_ > 0 ? sum_ / count_ : hours_.MeanIn(hour); }
  // Of the hour in hand.
  const std::optional<UsualHours::Usual>& usual() const { return usual_; }

  void Transfer(Archive& archive);

 private:
  void EndHour(bool troubled, Evidence& evidence);
  // A short past's spreads are uncertain, so departures from it count for less.
  double Trust() const;

  int64_t hour_ = -1;
  uint32_t count_ = 0;  // of its samples; 0 once it has ended
  double sum_ = 0, low_ = 0, high_ = 0;
  std::optional<UsualHours::Usual> usual_;
  std::array<float, 3> latest_ = {};  // the departures of the last hours, the newest first
  float mean_ = 0;                    // a moving mean of them
  UsualHours hours_;
};

}  // namespace tidemill
