#include "learn/features/sample_rules.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "learn/devices/sample_gate.h"

namespace tidemill {

std::string SampleRules::ProblemWith(const Sample& sample) const {
  std::string problem = ProblemWithSample(options_.schema, sample);
  if (problem.empty() && options_.schema.kind().sequence_network()) return sequences_.ProblemWith(sample);
  const bool timeless = problem.empty() && options_.resample > 0 && sample.when() == kNoTime;
  return timeless ? "with `resample` a sample needs a time: set the source's `time`" : problem;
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
