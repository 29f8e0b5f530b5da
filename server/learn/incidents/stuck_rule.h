#pragma once

#include <array>
#include <string>

#include "learn/incidents/anomaly/envelopes.h"
#include "learn/incidents/ledger.h"
#include "learn/incidents/optional_part.h"

namespace tidemill {

// Opens one input's `stuck` incident when it has gone far quieter than it is at that time, and resolves it when the
// input moves.
//
// A step is quiet if it is a small part of the usual one. Each step of a quiet run adds the surprise of being quiet at
// that hour, which for a roof at night or a valve that is usually shut is nearly none.
class StuckRule {
 public:
  void Judge(const std::string& name, double value, const Envelopes& envelopes, const Moment& now, Ledger& ledger);
  // Whether it looks frozen, and not merely switched off.
  bool frozen() const { return run_ && run_->frozen; }
  void Excuse(const Incident& incident, bool was_open);

  static size_t MostBytes() { return sizeof(Run) + sizeof(Hours); }

  void Transfer(Archive& archive) { archive(last_, habit_, quiet_steps_, run_, hours_); }

 private:
  // How an input moves, at some time or at all times.
  struct Habit {
    float step = 0;   // the usual size of one that is not quiet
    float quiet = 0;  // the share of quiet ones
    float count = 0;  // of steps, up to a memory

    void Add(float size, bool is_quiet, float memory);
    float Surprise() const;
    void Transfer(Archive& archive) { archive(step, quiet, count); }
  };
  using Hours = std::array<Habit, 48>;  // of working days, and then of weekends

  // The quiet run in hand, and what earlier ones have taught.
  struct Run {
    double value = 0;
    Mark began;
    double ended = 0, resolved = 0;  // ages; the second is of the last incident
    Nanos opened = kNoTime;
    float surprise = 0;  // up to the step at which it opened
    uint32_t steps = 0, opened_at = 0;
    bool rests = false;  // at 0 or at its lowest, as what is switched off does
    bool frozen = false, open = false;
    std::array<float, 2> records = {};  // of runs that were no fault: frozen, and resting
    float last_surprise = 0;            // of the last incident
    bool last_rested = false;

    float& record() { return records[rests]; }
    float WholeSurprise() const {
      return surprise * static_cast<float>(steps) / static_cast<float>(std::max(opened_at, 1U));
    }
    void Transfer(Archive& archive) {
      archive(value, began, ended, resolved, opened, surprise, steps, opened_at, last_surprise);
      archive(rests, frozen, open, records, last_rested);
    }
  };

  float Threshold(const Moment& now) const;
  void Lengthen(const std::string& name, double value, bool rests, const Habit* hour, const Moment& now,
                Ledger& ledger);
  void EndRun(const std::string& name, double value, const Moment& now, Ledger& ledger);

  double last_ = kMissing;
  Habit habit_;
  uint8_t quiet_steps_ = 0;  // in a row, until it has a Run
  OptionalPart<Run> run_;
  OptionalPart<Hours> hours_;
};

}  // namespace tidemill
