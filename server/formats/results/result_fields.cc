#include "formats/results/result_fields.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <string_view>
#include <vector>

#include "base/log.h"
#include "formats/mapping/record_mapper.h"

namespace tidemill {

absl::StatusOr<ResultFields> ResultFields::Parse(std::span<const std::string> names, const Schema& schema,
                                                 bool resampled) {
  using enum ResultField;
  struct Entry {
    std::string_view name;
    uint32_t bits;
    bool exists = true;
  };
  const ModelKind kind = schema.kind();
  std::vector<Entry> entries = {
      {"model", 0},
      {"device", 0},
      {"id", BitsOf(kId)},
      {"time", BitsOf(kTime)},
      {"outcome", 0},
      {"reason", 0},
      {"model_step", BitsOf(kModelStep)},
      {"inputs", BitsOf(kInputs), !kind.sequence_network()},
      {"row", BitsOf(kRow), resampled},
      {"loss", BitsOf(kLoss)},
      {"anomaly", BitsOf(kAnomaly), kind.scores_anomalies()},
      {"alert", BitsOf(kAlert), kind.scores_anomalies()},
      {"forecast", BitsOf(kValue, kLower, kUpper, kQuantiles), kind.forecasts()},
      {"forecast.value", BitsOf(kValue), kind.forecasts()},
      {"forecast.lower", BitsOf(kLower), kind.forecasts()},
      {"forecast.upper", BitsOf(kUpper), kind.forecasts()},
      {"forecast.quantiles", BitsOf(kQuantiles), !schema.quantiles.empty()},
      {"forecast_times", BitsOf(kForecastTimes), kind.forecasts()},
      {"prediction", BitsOf(kPrediction), kind.answer == AnswerForm::kNumbers},
      {"class", BitsOf(kClass), kind.answer == AnswerForm::kClass},
      {"probabilities", BitsOf(kProbabilities), kind.answer == AnswerForm::kClass},
      {"next_tokens", BitsOf(kNextTokens), kind.answer == AnswerForm::kNextTokens},
  };
  std::erase_if(entries, [](const Entry& entry) { return !entry.exists; });

  ResultFields fields;
  if (!names.empty()) fields.chosen_ = 0;
  for (const std::string& name : names) {
    const auto found = std::ranges::find(entries, name, &Entry::name);
    if (found == entries.end()) {
      std::vector<std::string> known;
      known.reserve(entries.size());
      for (const Entry& entry : entries) known.emplace_back(entry.name);
      return absl::InvalidArgumentError(
          absl::StrCat("this model's results have no ", Quoted(name), "; they have ", QuotedList(known)));
    }
    fields.chosen_ |= found->bits;
  }
  return fields;
}

}  // namespace tidemill
