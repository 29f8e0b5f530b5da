#pragma once

#include <absl/strings/str_cat.h>

#include <string>

#include "learn/incidents/ledger.h"
#include "learn/incidents/optional_part.h"
#include "learn/incidents/rhythm.h"

namespace tidemill {

// Opens one input's `missing` incident when it is overdue by its own rhythm while its device goes on reporting.
class MissingRule {
 public:
  void Present(const std::string& name, double value, const Moment& now, Ledger& ledger) {
    if (!gaps_) {
      if (values_ < kSteadyStart) ++values_;
      return;
    }
    Gaps& gaps = gaps_.Made();
    if (gaps.open) {
      gaps.last_length = static_cast<float>(now.age - gaps.seen.age);
      ledger.Resolve(IncidentKind::kMissing, name, value,
                     absl::StrCat(name, " has a value again, after ", now.Since(gaps.seen)));
    }
    if (now.age > gaps.seen.age) gaps.rhythm.Add(now.age - gaps.seen.age);
    gaps.seen = now;
    gaps.open = gaps.excused = false;
  }

  // `previous` is the device's last step.
  void Absent(const std::string& name, const Mark& previous, const Moment& now, Ledger& ledger) {
    if (values_ == 0) return;
    if (!gaps_) {
      gaps_.Made().seen = previous;
      for (int i = 1; i < values_; ++i) gaps_->rhythm.Add(now.spacing);
    }
    Gaps& gaps = gaps_.Made();
    if (gaps.open || gaps.excused || Overdue(now) == 0) return;
    gaps.open = true;
    gaps.opened = now.time;
    ledger.Open({.input = name,
                 .kind = IncidentKind::kMissing,
                 .started = gaps.seen.time,
                 .score = ScoreAgainst(now.age - gaps.seen.age, gaps.rhythm.patience()),
                 .summary = absl::StrCat(name, " has had no value for ", now.Since(gaps.seen),
                                         ", where it usually has one every ", now.Span(gaps.rhythm.usual()))});
  }

  // The device has had nothing to report for `seconds`, which do not count against the input.
  void Wait(double seconds) {
    if (gaps_) gaps_->seen.age += seconds;
  }

  // How many of the device's samples it has missed, if it is overdue, and otherwise 0.
  double Overdue(const Moment& now) const {
    const double patience = gaps_ ? gaps_->rhythm.patience() : 0;
    return patience > 0 && now.age - gaps_->seen.age > patience ? (now.age - gaps_->seen.age) / now.spacing : 0;
  }

  // For when its incident has been dropped, so that it opens another if it may.
  void Reconsider() {
    if (gaps_) gaps_->open = false;
  }

  void Excuse(const Incident& incident, bool was_open, double age) {
    if (!gaps_) return;
    gaps_->rhythm.Excuse(was_open                         ? age - gaps_->seen.age
                         : incident.time == gaps_->opened ? gaps_->last_length
                                                          : SecondsToOpen(incident));
    if (!was_open) return;
    gaps_->open = false;
    gaps_->excused = true;
  }

  static size_t MostBytes() { return sizeof(Gaps); }

  void Transfer(Archive& archive) { archive(values_, gaps_); }

 private:
  static constexpr uint8_t kSteadyStart = 128;

  // An input that has never missed a sample needs none of this.
  struct Gaps {
    Mark seen;  // its last value
    Rhythm rhythm;
    // Of the last incident.
    Nanos opened = kNoTime;
    float last_length = 0;
    bool open = false, excused = false;

    void Transfer(Archive& archive) { archive(seen, rhythm, opened, last_length, open, excused); }
  };

  OptionalPart<Gaps> gaps_;
  uint8_t values_ = 0;  // that it began with, without a gap
};

}  // namespace tidemill
