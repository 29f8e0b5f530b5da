#include "learn/training/weight_guard.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "learn/state/stored_weights.h"

namespace tidemill {
namespace {

constexpr int kCopyEvery = 256;  // steps
// The loss of a model that has learnt nothing is the trivial one. A change in the data can lift it past that for a few
// steps; only broken weights keep it several times as high.
constexpr double kLossMargin = 0.25;
constexpr double kDivergedRatio = 3;
constexpr double kMostRatio = 12;  // of one step, so that it takes several
constexpr double kRatioRate = 0.1;
constexpr double kRecovery = 1.05;  // for each good copy
// Tables are not rolled back, so only training can mend them.
constexpr double kLeastCautionWithTables = 1.0 / 16;

}  // namespace

WeightGuard::WeightGuard(std::string model, const BackendOptions& options)
    : model_(std::move(model)),
      good_(InitialState(options.network, options.seed)),
      candidate_(good_),
      least_caution_(options.network.sequences() ? kLeastCautionWithTables : 0) {}

void WeightGuard::Record(const StepOutput& output, double trivial_loss) {
  if (!output.updated) ++steps_skipped_;
  const double ratio = output.updated ? std::min(output.loss / (trivial_loss + kLossMargin), kMostRatio) : kMostRatio;
  loss_ratio_ += kRatioRate * (ratio - loss_ratio_);
  ++steps_since_copy_;
}

bool WeightGuard::diverged() const { return loss_ratio_ > kDivergedRatio; }

bool WeightGuard::wants_to_act() const { return diverged() || (steps_since_copy_ >= kCopyEvery && loss_ratio_ < 1); }

absl::Status WeightGuard::Act(Backend& backend) {
  steps_since_copy_ = 0;
  if (!diverged()) {
    caution_ = std::min(1.0, caution_ * kRecovery);
    std::swap(good_, candidate_);
    return backend.Snapshot(candidate_);
  }
  ++divergences_;
  caution_ = std::max(caution_ / 2, least_caution_);
  loss_ratio_ = 0;
  candidate_ = good_;
  log_(Severity::kWarning, [&] {
    return absl::StrCat("model ", model_,
                        ": the loss diverged; went back to the last good weights and cut the learning ", "rate to ",
                        caution_, " of training.learning_rate");
  });
  return backend.Load(good_);
}

void WeightGuard::Transfer(Archive& archive, const Renamings& names, const LearnerOptions& options) {
  TransferWeights(archive, names, options, good_);
  TransferWeights(archive, names, options, candidate_);
  archive(steps_since_copy_, loss_ratio_, caution_, divergences_, steps_skipped_);
  archive.Require(caution_ >= 0 && caution_ <= 1);
}

}  // namespace tidemill
