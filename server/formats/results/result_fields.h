#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <span>
#include <string>

#include "base/schema.h"

namespace tidemill {

// The keys of a result's JSON that may be left out.
enum class ResultField {
  kId,
  kTime,
  kModelStep,
  kInputs,
  kRow,
  kLoss,
  kAnomaly,
  kAlert,
  kValue,
  kLower,
  kUpper,
  kQuantiles,
  kForecastTimes,
  kPrediction,
  kClass,
  kProbabilities,
  kNextTokens,
};

// Which of them are written; by default all. "model", "device", "outcome" and "reason" always are, so that a result
// cannot pass for another's, nor a rejection for an answer.
class ResultFields {
 public:
  // Only those of `names`, which are keys joined with dots but without a target's name, as in "forecast.value"; with no
  // names, all. InvalidArgument for a name that the model's results never have.
  static absl::StatusOr<ResultFields> Parse(std::span<const std::string> names, const Schema& schema, bool resampled);

  template <typename... Fields>
  bool has_any(Fields... fields) const {
    return (chosen_ & BitsOf(fields...)) != 0;
  }
  bool has(ResultField field) const { return has_any(field); }

 private:
  template <typename... Fields>
  static constexpr uint32_t BitsOf(Fields... fields) {
    return (0U | ... | (1U << static_cast<int>(fields)));
  }

  uint32_t chosen_ = UINT32_MAX;
};

}  // namespace tidemill
