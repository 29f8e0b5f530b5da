#include "transport/databases/recorded.h"

#include <algorithm>
#include <cmath>

namespace tidemill {
namespace {

constexpr int64_t kMostRecordedSteps = 1 << 16;

// Times that are evenly spaced, as nearly all are, take the room of two.
void TransferTimes(Archive& archive, std::vector<Nanos>& times) {
  auto count = static_cast<uint32_t>(times.size());
  Nanos spacing = count > 1 ? Between(times[0], times[1]) : 0;
  bool even = count > 2 && std::ranges::adjacent_find(times, [&](Nanos before, Nanos after) {
                             return Later(before, spacing) != after;
                           }) == times.end();
  archive(even);
  if (!even) return archive(times);
  archive.Within(count, 1, kMostRecordedSteps);
  times.resize(count);
  archive(times[0], spacing);
  for (size_t i = 1; i < count; ++i) times[i] = Later(times[i - 1], spacing);
}

void WriteForecastRows(const RecordedNames& names, const RecordedResult& result, RowWriter& writer) {
  const size_t steps = result.times.size(), levels = result.quantiles.empty() ? 0 : names.levels.size();
  std::vector<double> quantiles(levels);
  for (size_t i = 0; i < result.values.size(); ++i) {
    if (!std::isfinite(result.values[i])) continue;
    const size_t target = i / steps, step = i % steps;
    for (size_t level = 0; level < levels; ++level) {
      quantiles[level] = result.quantiles[(target * levels + level) * steps + step];
    }
    writer.Add(ForecastRow{names.model, result.device, names.outputs[target], result.issued, result.times[step],
                           static_cast<int>(step + 1), result.values[i], result.lower[i], result.upper[i],
                           std::span(names.levels).first(levels), quantiles});
  }
}

}  // namespace

void RecordedResult::Transfer(Archive& archive) {
  archive(device, time, inputs, anomaly, values, predictions);
  if (!values.empty()) {
    archive(issued, lower, upper, quantiles);
    TransferTimes(archive, times);
  }
  if (!predictions.empty()) archive(id, tokens, chosen);
}

bool RecordedResult::Fits(const RecordedNames& names) const {
  const size_t size = values.size();
  return (inputs.empty() || inputs.size() == names.inputs.size()) &&
         (predictions.empty() || predictions.size() == (tokens.empty() ? names.outputs : tokens).size()) &&
         (size == 0 || (size == names.outputs.size() * times.size() && lower.size() == size && upper.size() == size &&
                        (quantiles.empty() || quantiles.size() == size * names.levels.size())));
}

uint64_t RecordedResult::rows() const {
  uint64_t count = 0;
  for (const std::vector<double>* numbers : {&inputs, &values, &predictions}) {
    count += std::ranges::count_if(*numbers, [](double number) { return std::isfinite(number); });
  }
  return count;
}

void WriteRows(const RecordedNames& names, const RecordedResult& result, RowWriter& writer) {
  for (size_t i = 0; i < result.inputs.size(); ++i) {
    if (!std::isfinite(result.inputs[i])) continue;
    writer.Add(ActualRow{names.model, result.device, names.inputs[i], result.time, result.inputs[i], result.anomaly});
  }
  WriteForecastRows(names, result, writer);
  for (size_t i = 0; i < result.predictions.size(); ++i) {
    if (!std::isfinite(result.predictions[i])) continue;
    using enum OutputRow::Choice;
    const auto choice = result.chosen < 0 ? kDoesNotApply : i == result.chosen ? kChosen : kNotChosen;
    writer.Add(OutputRow{names.model, result.device, (result.tokens.empty() ? names.outputs : result.tokens)[i],
                         result.id, result.time, result.predictions[i], choice});
  }
}

}  // namespace tidemill
