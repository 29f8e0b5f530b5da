#pragma once

#include <cmath>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "learn/learner.h"

namespace tidemill {

inline constexpr Nanos kMinute = 60 * kSecond;
inline constexpr Nanos kStart = 1'750'000'000 * kSecond;

// Small models on the CPU, with inputs x0, x1 and so on.
LearnerOptions ForecastOptions(int inputs = 1, int horizon = 1);
LearnerOptions ClassifyOptions(int inputs = 1);
LearnerOptions RegressOptions(int inputs, int labels);

// Small models of whole sequences. `reads` is "text", "tokens", "events" or "values", which has x0 and x1.
LearnerOptions SequenceOptions(TaskKind task, const std::string& reads);
// Seeded samples of three devices that such a model can read, some without a label. A class or a number goes by whether
// the first of the sample's tokens or values is larger than its last.
std::vector<Sample> Sequences(const Schema& schema, int count, uint64_t seed = 0);

// A device's sample at minute `step`.
Sample At(int step, std::vector<double> values, std::string device = "d");
// A sine of amplitude 1 and about 19 steps a period, with noise of 0.03.
std::vector<Sample> Wave(int count, uint64_t seed = 0, const std::string& device = "d");
// Samples of several devices in turn.
std::vector<Sample> Interleave(const std::vector<std::vector<Sample>>& devices);

std::unique_ptr<Learner> Make(const LearnerOptions& options);
std::vector<Result> FeedAll(Learner& learner, std::span<const Sample> samples);
std::vector<Result> Replay(const LearnerOptions& options, std::span<const Sample> samples);
LearnerStats StatsOf(const Learner& learner);
std::vector<std::string> SnapshotOf(Learner& learner);
// A learner of `now`, from the snapshot of one of `stored`.
absl::StatusOr<std::unique_ptr<Learner>> Restored(const std::vector<std::string>& pieces, const LearnerOptions& stored,
                                                  const LearnerOptions& now);

// The squared error of the forecasts that `device` was given from result `from` on, `step` + 1 ahead, over the last
// value's.
double ErrorRatio(std::span<const Result> results, size_t from, const std::string& device = "d", size_t input = 0,
                  size_t step = 0);
// Every field, with numbers to the bit, so that NaN equals NaN.
std::vector<std::string> Exactly(std::span<const Result> results);

}  // namespace tidemill
