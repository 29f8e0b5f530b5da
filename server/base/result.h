#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "base/sample.h"

namespace tidemill {

enum class Outcome { kAccepted, kDuplicate, kLate, kRejected, kDropped };
inline constexpr std::array kOutcomeNames = {"accepted", "duplicate", "late", "rejected", "dropped"};
constexpr const char* Name(Outcome outcome) { return kOutcomeNames[static_cast<size_t>(outcome)]; }

// A token that may come next.
struct NextToken {
  std::string word;  // or event; empty for a model of Schema::tokens
  int32_t id = 0;    // only for such a model
  double probability = 0;
};

// The answer to one sample, in the device's own units. A number is finite or kMissing; a list that does not apply is
// empty.
struct Result {
  std::string device;
  std::string id;  // the sample's own, or "#" and its number in the model's stream
  Nanos time = kNoTime;
  Outcome outcome = Outcome::kAccepted;
  std::string reason;      // if rejected or dropped
  int64_t model_step = 0;  // how many updates the weights that answered had had
  std::vector<double> inputs;
  double loss = kMissing;     // of the earlier prediction that this sample, or its label, settled
  double anomaly = kMissing;  // from 0 to 1
  bool alert = false;
  bool stale = false;  // forecast: it rests on data that are overdue, so its interval has been widened

  // forecast: [targets, horizon], or none if `forecast_every` passed this sample over. regress: [labels]. classify: the
  // probabilities, [classes].
  std::vector<double> values;
  std::vector<double> lower, upper;    // forecast: the interval, shaped as `values`
  std::vector<double> quantiles;       // forecast: [targets, Schema::quantiles, horizon]
  std::vector<Nanos> forecast_times;   // forecast: [horizon], once the device's spacing is known
  int predicted_class = -1;            // classify
  std::vector<NextToken> next_tokens;  // next_token, if asked for: the likeliest first

  // With `resample`: the row that this closed, if any, which the loss, the anomaly score and the alert are about.
  Nanos row_time = kNoTime;
  std::vector<double> row_inputs;

  void Clear() {
    device.clear();
    id.clear();
    time = kNoTime;
    outcome = Outcome::kAccepted;
    reason.clear();
    model_step = 0;
    inputs.clear();
    loss = anomaly = kMissing;
    alert = stale = false;
    values.clear();
    lower.clear();
    upper.clear();
    quantiles.clear();
    forecast_times.clear();
    predicted_class = -1;
    next_tokens.clear();
    row_time = kNoTime;
    row_inputs.clear();
  }
};

}  // namespace tidemill
