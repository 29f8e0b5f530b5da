#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "base/result.h"
#include "learn/incidents/ledger.h"
#include "learn/options.h"

namespace tidemill {

// The incidents that the configuration asks for: `limit`, `forecast_limit` and `class`. It has no state of its own.
class LimitRules {
 public:
  // One device's standing against one limit.
  struct Latch {
    IncidentKind kind = IncidentKind::kLimit;
    std::string input;
    Mark since;                        // the limit was passed
    Nanos opened = kNoTime;            // its last incident
    uint32_t touches = 0;              // samples exactly at the limit, since one was beyond
    uint32_t passes = 0, calm = 0;     // samples in a row beyond it, and back inside
    double last = kMissing, step = 0;  // the usual one
    double worst = 0;                  // how far it was passed in the last incident
    // After a false mark: a passing that goes no further than `excused` must last for this many samples.
    double excused = 0, marked = 0;  // the second is an age
    uint32_t proof = 1;
    bool open = false, dismissed = false;

    void Transfer(Archive& archive);
  };
  using Latches = std::vector<Latch>;

  explicit LimitRules(const LearnerOptions& options);

  size_t size() const { return rules_.size(); }
  // One latch for each rule, in their order. It keeps those of `stored` that still have a rule.
  Latches Arrange(const Latches& stored) const;
  void Judge(const Result& result, uint64_t steps, const Moment& now, Latches& latches, Ledger& ledger) const;
  static void Excuse(const Incident& incident, bool was_open, double age, Latches& latches);

 private:
  struct Rule {
    IncidentKind kind;
    std::string input;
    bool predicted;  // whether `column` is of Result::values, and not of its inputs
    size_t column;
    double min, max;
    double hysteresis;  // kMissing for the default

    // Negative inside.
    double Beyond(double value) const { return std::max(min - value, value - max); }
    Incident Draft(double value) const;
  };

  // Whether an incident is to open now.
  bool Passes(double beyond, const Moment& now, Latch& latch) const;
  static double Hysteresis(const Rule& rule, double value, const Latch& latch);
  void JudgeValue(const Rule& rule, double value, const Moment& now, Latch& latch, Ledger& ledger) const;
  void JudgeForecast(const Rule& rule, const Result& result, double value, const Moment& now, Latch& latch,
                     Ledger& ledger) const;

  std::vector<Rule> rules_;  // a forecast's comes straight after that of its input
  size_t horizon_;
  double min_duration_, probability_;
  double deviations_;  // from the middle of a normal distribution to the end of an interval
};

}  // namespace tidemill
