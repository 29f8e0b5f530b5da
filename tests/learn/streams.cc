#include "tests/learn/streams.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <gtest/gtest.h>

#include <utility>

#include "base/random.h"
#include "compute/cpu/cpu_backend.h"

namespace tidemill {
namespace {

LearnerOptions Small(TaskKind task, int inputs) {
  LearnerOptions options{.schema = {.model = "m", .task = task}, .backend = "cpu", .threads = 1};
  for (int i = 0; i < inputs; ++i) options.schema.inputs.push_back(absl::StrCat("x", i));
  options.network.hidden = 16;
  return options;
}

}  // namespace

LearnerOptions ForecastOptions(int inputs, int horizon) {
  LearnerOptions options = Small(TaskKind::kForecast, inputs);
  options.schema.targets = options.schema.inputs;
  options.schema.horizon = horizon;
  return options;
}

LearnerOptions ClassifyOptions(int inputs) {
  LearnerOptions options = Small(TaskKind::kClassify, inputs);
  options.schema.labels = {"y"};
  options.schema.classes = {"ok", "fault"};
  return options;
}

LearnerOptions RegressOptions(int inputs, int labels) {
  LearnerOptions options = Small(TaskKind::kRegress, inputs);
  for (int i = 0; i < labels; ++i) options.schema.labels.push_back(absl::StrCat("y", i));
  return options;
}

LearnerOptions SequenceOptions(TaskKind task, const std::string& reads) {
  LearnerOptions options = Small(task, reads == "values" ? 2 : 0);
  Schema& schema = options.schema;
  schema.sequence = reads != "events";
  schema.max_steps = 64;
  if (reads == "text") schema.text = "note";
  if (reads == "tokens") schema.tokens = "ids";
  if (reads == "events") schema.categories = {"event"};
  if (task != TaskKind::kNextToken) schema.labels = {"y"};
  if (task == TaskKind::kClassify) schema.classes = {"rises", "falls"};
  SetDefaults(options);
  options.network.vocabulary = 600;
  options.network.embedding = 8;
  options.context = 3;
  options.training.windows_per_step = 8;
  options.training.learning_rate = 0.01;
  return options;
}

std::vector<Sample> Sequences(const Schema& schema, int count, uint64_t seed) {
  Random random(seed);
  std::vector<Sample> samples(count);
  for (int i = 0; i < count; ++i) {
    Sample& sample = samples[i];
    sample.device = absl::StrCat("d", random.Below(3));
    sample.id = absl::StrCat(seed, "-", i);
    std::vector<int32_t> numbers(2 + random.Below(5));
    for (int32_t& number : numbers) number = 1 + static_cast<int32_t>(random.Below(6));
    if (numbers.front() == numbers.back()) numbers.back() = numbers.back() % 6 + 1;
    for (const int32_t number : numbers) {
      if (!schema.text.empty()) absl::StrAppend(&sample.text, "w", number, " ");
      if (!schema.tokens.empty()) sample.tokens.push_back(number);
      if (!schema.inputs.empty()) sample.values.insert(sample.values.end(), {9e7 + 0.01 * number, random.Normal()});
    }
    sample.categories.assign(schema.categories.size(), absl::StrCat("e", numbers[0]));
    if (!schema.labels.empty() && i % 8 != 7) sample.label = {numbers.front() > numbers.back() ? 1.0 : 0.0};
  }
  return samples;
}

Sample At(int step, std::vector<double> values, std::string device) {
  return {.device = std::move(device), .time = kStart + step * kMinute, .values = std::move(values)};
}

std::vector<Sample> Wave(int count, uint64_t seed, const std::string& device) {
  Random random(seed);
  std::vector<Sample> samples;
  samples.reserve(count);
  for (int i = 0; i < count; ++i) samples.push_back(At(i, {std::sin(i / 3.0 + seed) + 0.03 * random.Normal()}, device));
  return samples;
}

std::vector<Sample> Interleave(const std::vector<std::vector<Sample>>& devices) {
  std::vector<Sample> samples;
  for (size_t i = 0; i < devices[0].size(); ++i) {
    for (const auto& device : devices) samples.push_back(device[i]);
  }
  return samples;
}

std::unique_ptr<Learner> Make(const LearnerOptions& options) {
  EXPECT_EQ(Check(options), absl::OkStatus());
  return Learner::Create(options, MakeCpuBackend(BackendOptionsFor(options)).value());
}

std::vector<Result> FeedAll(Learner& learner, std::span<const Sample> samples) {
  std::vector<Result> results(samples.size());
  for (size_t i = 0; i < samples.size(); ++i) EXPECT_EQ(learner.Feed(samples[i], results[i]), absl::OkStatus());
  EXPECT_EQ(learner.Drain(), absl::OkStatus());
  return results;
}

std::vector<Result> Replay(const LearnerOptions& options, std::span<const Sample> samples) {
  return FeedAll(*Make(options), samples);
}

LearnerStats StatsOf(const Learner& learner) {
  LearnerStats stats;
  learner.ReadStats(stats);
  return stats;
}

std::vector<std::string> SnapshotOf(Learner& learner) {
  EXPECT_EQ(learner.BeginSnapshot(), absl::OkStatus());
  std::vector<std::string> pieces;
  while (learner.ContinueSnapshot(1000, pieces.emplace_back()).value()) {
  }
  return pieces;
}

absl::StatusOr<std::unique_ptr<Learner>> Restored(const std::vector<std::string>& pieces, const LearnerOptions& stored,
                                                  const LearnerOptions& now) {
  std::unique_ptr<Learner> learner = Make(now);
  size_t next = 0;
  absl::Status status = learner->Restore(Compatibility::Of(stored), [&](std::string& piece) {
    if (next < pieces.size()) piece = pieces[next];
    return next++ < pieces.size();
  });
  if (!status.ok()) return status;
  return learner;
}

double ErrorRatio(std::span<const Result> results, size_t from, const std::string& device, size_t input, size_t step) {
  std::vector<const Result*> own;
  for (const Result& result : results.subspan(from)) {
    if (result.device == device && result.outcome == Outcome::kAccepted) own.push_back(&result);
  }
  double ours = 0, theirs = 0;
  for (size_t i = 0; i + step + 1 < own.size(); ++i) {
    const double actual = own[i + step + 1]->inputs[input], last = own[i]->inputs[input];
    if (std::isnan(actual) || std::isnan(last)) continue;
    const size_t horizon = own[i]->values.size() / own[i]->inputs.size();
    ours += std::pow(own[i]->values[input * horizon + step] - actual, 2);
    theirs += std::pow(last - actual, 2);
  }
  return ours / theirs;
}

std::vector<std::string> Exactly(std::span<const Result> results) {
  std::vector<std::string> lines;
  for (const Result& r : results) {
    std::string line = absl::StrFormat("%s %s %d %s %s %d %a %a %d %d", r.device, r.id, r.time, Name(r.outcome),
                                       r.reason, r.model_step, r.loss, r.anomaly, r.alert, r.predicted_class);
    for (const auto* list : {&r.inputs, &r.values, &r.lower, &r.upper, &r.quantiles}) {
      for (const double value : *list) absl::StrAppendFormat(&line, " %a", value);
    }
    for (const Nanos time : r.forecast_times) absl::StrAppend(&line, " ", time);
    for (const auto& [word, id, p] : r.next_tokens) absl::StrAppendFormat(&line, " %s %d %a", word, id, p);
    lines.push_back(std::move(line));
  }
  return lines;
}

}  // namespace tidemill
