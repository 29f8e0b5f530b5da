#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "base/archive.h"
#include "base/sample.h"

namespace tidemill {

// Stored state has these numbers.
enum class IncidentKind : uint8_t { kAnomaly, kStuck, kMissing, kSilent, kLimit, kForecastLimit, kClass };
inline constexpr std::array kIncidentKindNames = {"anomaly", "stuck",          "missing", "silent",
                                                  "limit",   "forecast_limit", "class"};
constexpr const char* Name(IncidentKind kind) { return kIncidentKindNames[static_cast<size_t>(kind)]; }

// The news that something is wrong, or that it is over. Each incident gives these two records, under one id. A number
// that does not apply is kMissing.
struct Incident {
  std::string id;      // unique in its model, and the same if a recovery opens it again
  std::string device;  // empty for an outage of the whole fleet
  std::string input;   // for kClass the class; empty for kSilent
  IncidentKind kind = IncidentKind::kAnomaly;
  bool open = true;
  Nanos time = kNoTime;     // when this record's state was decided
  Nanos started = kNoTime;  // when the trouble began
  double value = kMissing;
  double expected = kMissing, lower = kMissing, upper = kMissing;  // what is usual, or allowed
  double score = kMissing;                                         // from 0 to 1
  // kForecastLimit: when the limit will be crossed, and how likely that is.
  Nanos forecast_time = kNoTime;
  double probability = kMissing;
  std::string summary;  // one sentence

  // A learner has at most one incident open on each subject.
  bool SameSubject(const Incident& other) const {
    return kind == other.kind && device == other.device && input == other.input;
  }

  // Journal records have these fields, so they never change.
  void Transfer(Archive& archive) {
    auto number = static_cast<uint8_t>(kind);
    archive.Within(number, 0, kIncidentKindNames.size() - 1);
    kind = static_cast<IncidentKind>(number);
    archive(id, device, input, open, summary);
    archive(time, started, value, expected, lower, upper, score, forecast_time, probability);
  }
};

}  // namespace tidemill
