#pragma once

#include <array>
#include <string>

#include "learn/incidents/anomaly/departures.h"
#include "learn/incidents/anomaly/envelopes.h"
#include "learn/incidents/ledger.h"
#include "learn/incidents/optional_part.h"

namespace tidemill {

// Opens and resolves one input's `anomaly` incidents, from its envelopes and from what is usual at this time.
//
// Either gives a strength. The threshold for that rises with each incident that barely passes it and sinks with time,
// which holds a healthy input to about `per_month` of them. A clear fault hardly moves it.
class AnomalyRule {
 public:
  struct Step {
    const std::string& name;
    double value;
    const Envelopes& envelopes;  // which have followed the value
    float excess;                // as much of it as is news
    bool frozen;                 // whether it may be stuck, which would explain a departure
    double per_month;
  };

  // Returns the excess that the anomaly score is to show: the envelopes', or more for a departure that is news.
  float Judge(const Step& step, const Moment& now, Ledger& ledger) {
    const bool idle = now.hour < 0 && !past_ && (step.excess <= 0 || Novelty(step, now) < Threshold(step.per_month));
    return idle ? step.excess : JudgeFully(step, now, ledger);
  }
  // Keeps the like of `incident`, which has been resolved, from opening another.
  void Excuse(const Incident& incident, bool was_open);

  double MeanIn(int64_t hour) const { return departures_ ? departures_->MeanIn(hour) : kMissing; }

  static size_t MostBytes();

  void Transfer(Archive& archive) { archive(departures_, past_); }

 private:
  // The incident in hand, or else the last one.
  struct Event {
    Nanos opened = kNoTime;
    double began = 0, last_seen = 0;  // ages
    float strength = 0, size = 0;     // the greatest; the second is its distance from what was expected
    bool above = false, creeps = false;
    // The envelopes as they were, since they soon grow around a fault.
    Envelopes::Range levels, quick_levels;
    float beyond = 0;  // the furthest excess over `levels`, with its sign
    uint8_t recurrences = 0;
    // If it has departed from what is usual at this time: its value then, and the hours since.
    bool seasonal = false;
    double value = 0;
    uint8_t calm_hours = 0, blind_hours = 0;

    void Transfer(Archive& archive) {
      archive(opened, began, last_seen, strength, size, above, creeps, levels, quick_levels, beyond, recurrences);
      archive(seasonal, value, calm_hours, blind_hours);
    }
  };

  // What false marks have excused, on one side: a departure that exceeds neither.
  struct Excused {
    float size = 0, strength = 0;

    void Cover(double other_size, double other_strength);
    void Transfer(Archive& archive) { archive(size, strength); }
  };

  // A run of clear incidents, to one side.
  struct Habit {
    double first = 0, last = 0;  // ages
    int count = 0;
    bool learnt = false;

    void Transfer(Archive& archive) {
      archive(first, last, learnt);
      archive.Within(count, 0, UINT8_MAX);
    }
  };

  struct Past {
    double reviewed = 0;  // the age up to which these have sunk
    float strictness = 0;
    std::array<Habit, 2> habits;
    std::array<Excused, 2> excused;  // below and above
    // For the score: the greatest strength of a departure, and the last excess over that.
    float record = 0, scored = 0;
    double scored_age = 0;
    bool open = false;
    bool dismissed = false;  // the event was marked false, and runs its course with no incident
    Event event;

    void Transfer(Archive& archive) {
      archive(reviewed, strictness, habits, excused, record, scored, scored_age, open, dismissed, event);
    }
  };

  float JudgeFully(const Step& step, const Moment& now, Ledger& ledger);
  double Threshold(double per_month) const;
  void FollowHabit(double per_month, const Moment& now);
  void ExcuseLatest();
  bool UsualNow(double value, double distances = 1) const;
  // The strength of the envelopes' excess.
  double Novelty(const Step& step, const Moment& now) const;
  float ExcessOf(double strength, const Moment& now);
  // The strength of `value` as a return of the last fault, or 0.
  double Recurrence(double value, const Moment& now) const;
  void Open(const Step& step, const Departures::Evidence& departure, double strength, bool recurs, const Moment& now,
            Ledger& ledger);
  void FollowEvent(const Step& step, const Departures::Evidence& departure, const Moment& now);
  void ResolveIfOver(const Step& step, const Moment& now, Ledger& ledger);

  OptionalPart<Departures> departures_;
  OptionalPart<Past> past_;
};

}  // namespace tidemill
