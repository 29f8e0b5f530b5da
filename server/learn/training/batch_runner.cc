#include "learn/training/batch_runner.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>

#include "base/limits.h"
#include "base/range.h"
#include "base/status.h"

namespace tidemill {

absl::Status BatchRunner::CheckQuery(std::span<const Sample> samples, int top_k) const {
  TIDEMILL_RETURN_IF_ERROR(CheckRange("top_k", top_k, 0, kMaxTopK));
  TIDEMILL_RETURN_IF_ERROR(CheckBatch(samples));
  return CheckRanking(samples.size());
}

absl::Status BatchRunner::PredictBatch(std::span<const Sample> samples, int top_k, Reusable<Result>& results) {
  TIDEMILL_RETURN_IF_ERROR(CheckQuery(samples, top_k));
  return AnswerEach(samples, Staging::Use::kQuery, top_k, results);
}

absl::StatusOr<double> BatchRunner::TrainBatch(std::span<const Sample> samples, bool training, LearnerStats& counts,
                                               Reusable<Result>& results) {
  const absl::Status usable = CheckUpdate(samples);
  counts.samples[static_cast<size_t>(usable.ok() ? Outcome::kAccepted : Outcome::kRejected)] += samples.size();
  TIDEMILL_RETURN_IF_ERROR(usable);
  TIDEMILL_RETURN_IF_ERROR(AnswerEach(samples, Staging::Use::kScore, options_.top_k, results));
  double sum = 0, scored = 0;
  for (const Result& result : results) {
    if (std::isnan(result.loss)) continue;
    sum += result.loss;
    scored += 1;
  }
  if (!training) return sum / scored;

  std::vector<Window*> windows;
  for (const Sample& sample : samples) counts.missing_values += stager_.MakeWindows(sample, windows);
  stager_.AddUpdate(windows, /*averaged=*/false);
  for (Window* window : windows) schedule_.StopAwaiting(*window);
  counts.samples_trained += windows.size();
  TIDEMILL_RETURN_IF_ERROR(runner_.Drain());
  return scored > 0 || windows.empty() ? sum / scored : runner_.output().loss;
}

absl::Status BatchRunner::CheckBatch(std::span<const Sample> samples) const {
  if (options_.schema.kind().sequence_network()) return rules_.CheckEach(samples, "batch");
  return absl::InvalidArgumentError(absl::StrCat(
      "model ", options_.schema.model, R"( follows devices step by step; a batch needs sample = "sequence")"));
}

// So that finding the next tokens of a batch takes a few seconds at most.
absl::Status BatchRunner::CheckRanking(size_t samples) const {
  constexpr size_t kMostScores = size_t{1} << 27;
  const size_t known = stager_.known_tokens();
  if (samples * known <= kMostScores) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("with ", known, " tokens to rank, a batch may have ", kMostScores / known, " samples"));
}

// Whether `samples` make one update.
absl::Status BatchRunner::CheckUpdate(std::span<const Sample> samples) const {
  TIDEMILL_RETURN_IF_ERROR(CheckBatch(samples));
  if (samples.empty()) return absl::InvalidArgumentError("the batch has no sample");
  if (options_.top_k > 0) TIDEMILL_RETURN_IF_ERROR(CheckRanking(samples.size()));
  const Schema& schema = options_.schema;
  const bool each_token = schema.kind().reads_context && schema.labels.empty();
  int64_t steps = 0;
  for (size_t i = 0; i < samples.size(); ++i) {
    const auto known = [](double value) { return !std::isnan(UsableOrMissing(value)); };
    if (!each_token && std::ranges::none_of(samples[i].label, known)) {
      return absl::InvalidArgumentError(absl::StrCat("sample ", i + 1, " of the batch has no label"));
    }
    steps += std::max<int64_t>(1, rules_.CountSteps(samples[i]));
  }
  const BackendOptions& shape = runner_.shape();
  const int64_t room = shape.network.most_steps() / 4;  // about 2 GiB
  const int64_t most = each_token ? std::min<int64_t>(shape.max_windows, room / options_.context) : room;
  if (steps <= most && std::ssize(samples) <= shape.max_windows) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the batch has ", steps, " steps in all, and one update has room for ", most));
}

absl::Status BatchRunner::AnswerEach(std::span<const Sample> samples, Staging::Use use, int top_k,
                                     Reusable<Result>& results) {
  TIDEMILL_RETURN_IF_ERROR(runner_.Drain());
  results.Resize(samples.size());
  std::vector<DeviceState> alone(samples.size());
  for (size_t i = 0; i < samples.size(); ++i) {
    alone[i] = devices_.Blank();
    rules_.Begin(samples[i], samples[i].device, results[i]);
    stager_.Stage({samples[i], alone[i], results[i], use});
    if (runner_.full()) TIDEMILL_RETURN_IF_ERROR(runner_.Submit());
  }
  TIDEMILL_RETURN_IF_ERROR(runner_.Drain());
  for (size_t i = 0; i < samples.size(); ++i) {
    // Before its first label `regress` has nothing to say, but a training loop expects numbers.
    std::ranges::replace_if(results[i].values, [](double value) { return std::isnan(value); }, 0.0);
    if (top_k > 0 || use == Staging::Use::kQuery)
      TIDEMILL_RETURN_IF_ERROR(stager_.FindNextTokens(alone[i], rules_.TopK(top_k), results[i]));
  }
  return absl::OkStatus();
}

}  // namespace tidemill
