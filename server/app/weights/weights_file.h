// A model's weights as safetensors, with its settings in the metadata. docs/how-to/weights.md has the layout.
#pragma once

#include <absl/status/statusor.h>

#include "app/weights/safetensors.h"
#include "learn/learner.h"

namespace tidemill {

absl::Status WriteWeightsFile(const LearnerOptions& options, const NamedWeights& weights, ByteSink write);

// DataLoss if the file is damaged, and InvalidArgument if it is not of such a model.
absl::StatusOr<NamedWeights> ReadWeightsFile(const Path& path, const LearnerOptions& options);

// If `weights` have no layer above the LSTM, gives them those of `untrained` and returns true.
absl::StatusOr<bool> AddMissingHead(Weights& untrained, NamedWeights& weights);

}  // namespace tidemill
