#pragma once

#include <absl/status/status.h>

#include <span>
#include <string>

#include "base/result.h"
#include "learn/features/sequence_inputs.h"

namespace tidemill {

// Which samples a model can read, and what its results repeat of them. The arguments must outlive it.
class SampleRules {
 public:
  SampleRules(const LearnerOptions& options, const SequenceInputs& sequences)
      : options_(options), sequences_(sequences) {}

  // Empty if there is none.
  std::string ProblemWith(const Sample& sample) const;
  std::string ProblemWith(const KnownValues& known) const;
  absl::Status CheckWhatIf(std::span<const KnownValues> rows) const;
  int64_t CountSteps(const Sample& sample) const { return sequences_.CountSteps(sample); }
  // InvalidArgument for the first that has a problem. `whole` is what the caller calls them together.
  absl::Status CheckEach(std::span<const Sample> samples, const char* whole) const;

  void CopyInputs(const Sample& sample, Result& result) const;
  // Clears `result`, and gives it what the sample states.
  void Begin(const Sample& sample, const std::string& device, Result& result) const;
  // How many next tokens a query gets that asks for `top_k`, where 0 leaves it open.
  int TopK(int top_k) const {
    constexpr int kFew = 5;
    return top_k > 0 ? top_k : options_.top_k > 0 ? options_.top_k : kFew;
  }

 private:
  const LearnerOptions& options_;
  const SequenceInputs& sequences_;
};

}  // namespace tidemill
