#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "base/clock.h"

namespace tidemill {

inline constexpr double kMissing = std::numeric_limits<double>::quiet_NaN();
// Missing too, where the source says so itself: by a bad quality, a word such as "unavailable", or the device's death.
// It ends a held value, whereas kMissing only leaves the input out of this reading.
inline constexpr double kUnavailable = -std::numeric_limits<double>::infinity();

// One reading of one device, or a whole sequence. All text is valid UTF-8: whatever makes a sample sees to that.
struct Sample {
  std::string device;
  std::string id;           // empty if it states none
  Nanos time = kNoTime;     // as it states it
  Nanos arrival = kNoTime;  // when it reached the service; a file's row has none
  // One for each of Schema::inputs; any that is not finite is missing. A sequence has [steps, inputs], or beside text
  // or tokens one row that holds for all its steps.
  std::vector<double> values;
  std::vector<std::string> categories;  // one for each of Schema::categories; an empty one is missing
  std::vector<double> label;            // none, or as Label::values
  // Why it could not be read. Such a sample still takes its turn, so that it is counted and answered in order.
  std::string problem;
  std::string text;
  std::vector<int32_t> tokens;

  Nanos when() const { return time != kNoTime ? time : arrival; }

  void Clear() {
    device.clear();
    id.clear();
    time = arrival = kNoTime;
    values.clear();
    categories.clear();
    label.clear();
    problem.clear();
    text.clear();
    tokens.clear();
  }
};

// The truth about earlier samples. With an id it is for that sample. Without, it is an event, for the device's samples
// of the `label_within` up to `time`.
struct Label {
  std::string device;
  std::string id;
  Nanos time = kNoTime;
  // regress: one for each of Schema::labels, where any that is not finite is missing. classify: the class's index.
  // next_token, in a sample only: the token that follows it.
  std::vector<double> values;
  std::string problem;  // as Sample::problem

  void Clear() { *this = {}; }
};

// What is known, before that time comes, of the values at `time`. Each holds until the next that is given for its
// column.
struct KnownValues {
  std::string device;  // empty for the whole fleet; a device's own values come before the fleet's
  Nanos time = kNoTime;
  std::vector<double> values;  // one for each of Schema::known_ahead; any that is not finite is not given
  std::string problem;         // as Sample::problem

  void Clear() { *this = {}; }
};

enum class LabelOutcome {
  kMatched,   // it labelled at least one sample
  kExpired,   // its samples no longer wait
  kUnknown,   // there is no such device or sample
  kRejected,  // it could not be read
};
inline constexpr std::array kLabelOutcomeNames = {"matched", "expired", "unknown", "rejected"};
constexpr const char* Name(LabelOutcome outcome) { return kLabelOutcomeNames[static_cast<size_t>(outcome)]; }

struct LabelAnswer {
  LabelOutcome outcome = LabelOutcome::kUnknown;
  int samples = 0;     // that it labelled
  std::string reason;  // unless matched
};

}  // namespace tidemill
