#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/result.h"
#include "learn/features/scale.h"
#include "learn/options.h"
#include "learn/scoring/scoreboard.h"

namespace tidemill {

// What sets `regress` and `classify` apart: how labels become targets, and outputs become predictions and scores.
// A label has the shape of Label::values. `tokens` are those of a whole sequence, or none.
class LabelHead {
 public:
  virtual ~LabelHead() = default;

  // Notes a label that will be trained on. Returns its class, or kNoClass.
  virtual int Learn(std::span<const double> label, std::span<const int32_t> tokens) = 0;
  // Takes back what it can of a Learn.
  virtual void Unlearn(std::span<const double> /*label*/) {}
  // A window keeps a label as truth_size() floats, unscaled, so that it is rehearsed on the scale of the day.
  virtual size_t truth_size() const = 0;
  virtual void Store(std::span<const double> label, std::span<float> truth) const = 0;
  virtual void WriteTargets(std::span<const float> truth, std::span<float> targets) const = 0;

  // A prediction is kept as prediction_size() numbers. Begin writes what the labels so far say, the baseline's guess
  // included, and Finish adds the network's outputs and fills the result.
  virtual size_t prediction_size() const = 0;
  virtual void Begin(std::span<const int32_t> tokens, std::span<double> prediction) const = 0;
  virtual void Finish(std::span<const float> outputs, std::span<double> prediction, Result& result) const = 0;
  // Returns the loss, or kMissing if there was no prediction to score.
  virtual double Score(std::span<const double> prediction, std::span<const double> label,
                       Scoreboard& scoreboard) const = 0;
  // Learns how to mix the parts of a prediction, if it has any.
  virtual void Weigh(std::span<const double> /*prediction*/, std::span<const double> /*label*/) {}

  // As in Task.
  virtual std::vector<Scale> Scales() const { return {}; }
  virtual void PinScales(std::span<const Scale> /*scales*/) {}

  virtual void Transfer(Archive& archive) = 0;
};

std::unique_ptr<LabelHead> MakeLabelHead(const LearnerOptions& options);

}  // namespace tidemill
