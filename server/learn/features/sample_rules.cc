#include "learn/features/sample_rules.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "base/limits.h"
#include "base/utf8.h"
#include "learn/devices/sample_gate.h"

namespace tidemill {

std::string SampleRules::ProblemWith(const Sample& sample) const {
  std::string problem = ProblemWithSample(options_.schema, sample);
  if (problem.empty() && options_.schema.kind().sequence_network()) return sequences_.ProblemWith(sample);
  const bool timeless = problem.empty() && options_.resample > 0 && sample.when() == kNoTime;
  return timeless ? "with `resample` a sample needs a time: set the source's `time`" : problem;
}

std::string SampleRules::ProblemWith(const KnownValues& known) const {
  const size_t columns = options_.schema.known_ahead.size();
  if (columns == 0) return "this model has no `known_ahead`";
  if (!known.problem.empty()) return known.problem;
  if (known.device.size() > kMaxNameBytes || !IsUtf8(known.device)) {
    return absl::StrCat("a device's name must be UTF-8 text of at most ", kMaxNameBytes, " bytes");
  }
  if (known.time == kNoTime) return "values known ahead need the time that they are for";
  if (known.values.size() != columns)
    return absl::StrCat("it has ", known.values.size(), " values, and known_ahead has ", columns);
  const auto given = [](double value) { return !std::isnan(UsableOrMissing(value)); };
  return std::ranges::any_of(known.values, given)
             ? ""
             : "it has a value for none of known_ahead: " + absl::StrJoin(options_.schema.known_ahead, ", ");
}

absl::Status SampleRules::CheckWhatIf(std::span<const KnownValues> rows) const {
  if (rows.size() > kMaxKnownForDevice)
    return absl::InvalidArgumentError(absl::StrCat("a what-if may have at most ", kMaxKnownForDevice, " rows"));
  for (size_t i = 0; i < rows.size(); ++i) {
    const std::string problem = ProblemWith(rows[i]);
    if (!problem.empty()) return absl::InvalidArgumentError(absl::StrCat("row ", i + 1, " of the what-if: ", problem));
  }
  return absl::OkStatus();
}

void SampleRules::CopyInputs(const Sample& sample, Result& result) const {
  if (options_.schema.sequence) return;
  result.inputs.resize(sample.values.size());
  std::ranges::transform(sample.values, result.inputs.begin(), UsableOrMissing);
}

void SampleRules::Begin(const Sample& sample, const std::string& device, Result& result) const {
  result.Clear();
  result.device = device;
  result.id = sample.id;
  result.time = sample.when();
  CopyInputs(sample, result);
}

absl::Status SampleRules::CheckEach(std::span<const Sample> samples, const char* whole) const {
  for (size_t i = 0; i < samples.size(); ++i) {
    const std::string problem = ProblemWith(samples[i]);
    if (!problem.empty())
      return absl::InvalidArgumentError(absl::StrCat("sample ", i + 1, " of the ", whole, ": ", problem));
  }
  return absl::OkStatus();
}

}  // namespace tidemill
