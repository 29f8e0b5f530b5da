#pragma once

#include <cstdint>
#include <vector>

#include "base/random.h"
#include "compute/backend.h"

namespace tidemill {

// Uniform in [-bound, bound].
std::vector<float> RandomNumbers(Random& random, size_t count, double bound = 1);

// A state from the middle of training, in which no part is zero or equal to another and so none can hide a mistake.
// Its second moments are far enough from 0 that Adam does not magnify rounding errors.
TrainingState RandomState(const Network& network, Random& random);

// Appends a row with random inputs, and returns its index.
int32_t AddRow(const Network& network, Random& random, PredictionRow row, StepPlan& plan);

// Appends a window with random inputs and targets. A fifth of the targets are missing, others lie beyond Huber's delta,
// and past its length it holds NaN, infinity and tokens outside the vocabulary.
void AddWindow(const BackendOptions& options, Random& random, int32_t start, int length, StepPlan& plan);

// Runs of all lengths, interleaved, some starting from nothing and some moving to another slot on the way; and windows
// of all lengths, which start anywhere. `slots` must be at least twice `rows`.
StepPlan RandomPlan(const BackendOptions& options, Random& random, int slots, int rows, int windows);

// For a sequence network: each appends a sequence with random inputs, and its next token or its targets.
void AddSequenceRow(const Network& network, Random& random, int length, StepPlan& plan);
void AddSequenceWindow(const Network& network, Random& random, int length, StepPlan& plan);

// Sequences of all lengths from 0 to options.window and, with Loss::kSampledSoftmax, `drawn` candidates and negatives.
StepPlan RandomSequencePlan(const BackendOptions& options, Random& random, int rows, int windows, int drawn = 5);

// `count` rows for Backend::WriteRows, in the manner of RandomState.
std::vector<float> RandomRows(Random& random, int count, int width);

}  // namespace tidemill
