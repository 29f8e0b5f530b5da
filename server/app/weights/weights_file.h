// A model's weights as safetensors, with its settings in the metadata. docs/weights.md has the layout.
#pragma once

#include <absl/status/statusor.h>

#include <memory>

#include "app/weights/safetensors.h"
#include "learn/learner.h"

namespace tidemill {

absl::Status WriteWeightsFile(const LearnerOptions& options, const NamedWeights& weights, ByteSink write);

struct ImportedModel {
  std::unique_ptr<Learner> learner;
  bool new_head = false;  // the file had no layer above the LSTM
};
// DataLoss if the file is damaged, and InvalidArgument if it is not of such a model.
absl::StatusOr<ImportedModel> ReadWeightsFile(const Path& path, const LearnerOptions& options);

}  // namespace tidemill
