#include "compute/reference/reference_mixer.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "compute/network.h"

namespace tidemill {
namespace {

// One step's way through the network, forwards and then back.
class MixerPass {
  using W = MixerWeights;
  using Values = std::vector<double>;

 public:
  MixerPass(const W& weights, const MixerOrigin& origin, const MixerStep& step)
      : weights_(weights), origin_(origin), step_(step) {
    // The two matrices of the first layer lie together, and so serve as one.
    inputs_.assign(origin.inputs.begin(), origin.inputs.end());
    inputs_.insert(inputs_.end(), step.inputs.begin(), step.inputs.end());
    first_ = Layer(W::kOfOrigin, inputs_, kMixerHidden);
    for (double& unit : first_) unit = std::max(unit, 0.0);
    second_ = Layer(W::kSecond, first_, kMixerHidden);
    for (int i = 0; i < kMixerHidden; ++i) second_[i] = first_[i] + std::max(second_[i], 0.0);
    outputs_ = Layer(W::kOut, second_, kMixerOutputs);

    double all_odds = 0;
    for (int expert = 0; expert < kExperts; ++expert) {
      all_odds += shares_[expert] = std::exp(std::clamp<double>(outputs_[expert], -kLargestLogit, kLargestLogit));
      experts_[expert] = step.experts[expert];
      for (int kind = 0; kind < kOffsetKinds; ++kind)
        experts_[expert] += outputs_[kGateOutputs + kind] * origin.offsets[kind][expert];
    }
    for (int expert = 0; expert < kExperts; ++expert) mixed_ += (shares_[expert] /= all_odds) * experts_[expert];
    knots_[kMedianKnot] = mixed_ + step.unit * outputs_[kMedianOutput];
    mean_ = knots_[kMedianKnot] + step.unit * outputs_[kMeanOutput];
    for (int gap = kMedianKnot; gap < kKnots - 1; ++gap) knots_[gap + 1] = knots_[gap] + Width(gap);
    for (int gap = kMedianKnot; gap-- > 0;) knots_[gap] = knots_[gap + 1] - Width(gap);
  }

  MixerForecast forecast() const {
    const auto narrowed = [](double value) { return static_cast<float>(value); };
    MixerForecast forecast{.mean = narrowed(mean_), .mixed = narrowed(mixed_)};
    std::ranges::transform(knots_, forecast.knots.begin(), narrowed);
    std::ranges::transform(shares_, forecast.shares.begin(), narrowed);
    std::transform(&outputs_[kGateOutputs], &outputs_[kMedianOutput], forecast.gates.begin(), narrowed);
    return forecast;
  }

  // Returns `weight` times the loss, and adds its gradient to `gradient`.
  double Learn(double actual, double weight, Values& gradient) const {
    Values slopes(kMixerOutputs);
    const double error = (mean_ - actual) / step_.unit, limited = std::clamp<double>(error, -kMeanDelta, kMeanDelta);
    double loss = kMeanShare * step_.unit * limited * (error - limited / 2), of_median = kMeanShare * limited;
    slopes[kMeanOutput] = of_median * step_.unit;
    for (int knot = 0; knot < kKnots; ++knot) {
      const double slope = kKnotShares[knot] * ((knots_[knot] > actual ? 1.0 : 0.0) - kKnotLevels[knot]);
      loss += slope * (knots_[knot] - actual);
      of_median += slope;
      for (int gap = std::min(knot, kMedianKnot); gap < std::max(knot, kMedianKnot); ++gap) {
        slopes[kWidthOutputs + gap] += (knot > kMedianKnot ? slope : -slope) * Width(gap);
      }
    }
    slopes[kMedianOutput] = of_median * step_.unit;
    for (int expert = 0; expert < kExperts; ++expert) {
      slopes[expert] = of_median * shares_[expert] * (experts_[expert] - mixed_);
      for (int kind = 0; kind < kOffsetKinds; ++kind)
        slopes[kGateOutputs + kind] += of_median * shares_[expert] * origin_.offsets[kind][expert];
    }
    for (double& slope : slopes) slope *= weight;

    const Values of_second = Back(W::kOut, second_, slopes, gradient);
    Values of_sums = of_second;
    for (int i = 0; i < kMixerHidden; ++i) of_sums[i] = second_[i] > first_[i] ? of_second[i] : 0;
    Values of_first = Back(W::kSecond, first_, of_sums, gradient);
    for (int i = 0; i < kMixerHidden; ++i) of_first[i] = first_[i] > 0 ? of_first[i] + of_second[i] : 0;
    Back(W::kOfOrigin, inputs_, of_first, gradient);
    return weight * loss;
  }

 private:
  double Width(int gap) const {
    return step_.unit * kUsualWidths[gap] *
           std::exp(std::clamp<double>(outputs_[kWidthOutputs + gap], -kLargestLogWidth, kLargestLogWidth));
  }

  // The matrix begins at `at`, and the bias follows it.
  Values Layer(size_t at, const Values& inputs, size_t width) const {
    Values sums(width);
    for (size_t row = 0; row <= inputs.size(); ++row) {
      for (double& sum : sums) sum += (row < inputs.size() ? inputs[row] : 1) * weights_.values[at++];
    }
    return sums;
  }

  // Returns the slopes of the layer's inputs.
  Values Back(size_t at, const Values& inputs, const Values& slopes, Values& gradient) const {
    Values of_inputs(inputs.size() + 1);
    for (size_t row = 0; row <= inputs.size(); ++row) {
      for (const double slope : slopes) {
        of_inputs[row] += slope * weights_.values[at];
        gradient[at++] += slope * (row < inputs.size() ? inputs[row] : 1);
      }
    }
    of_inputs.pop_back();
    return of_inputs;
  }

  const W& weights_;
  const MixerOrigin& origin_;
  const MixerStep& step_;
  Values inputs_, first_, second_, outputs_;
  std::array<double, kExperts> shares_{}, experts_{};
  std::array<double, kKnots> knots_{};
  double mixed_ = 0, mean_ = 0;
};

class ReferenceMixer final : public Mixer {
 public:
  void Predict(const MixerWeights& weights, std::span<const MixerOrigin> origins, std::span<const MixerStep> steps,
               std::span<MixerForecast> forecasts) override {
    for (size_t row = 0; row < steps.size(); ++row)
      forecasts[row] = MixerPass(weights, origins[row / (steps.size() / origins.size())], steps[row]).forecast();
  }

  double Gradient(const MixerWeights& weights, std::span<const MixerExample> examples,
                  MixerWeights& gradient) override {
    std::vector<double> sums(MixerWeights::kSize);
    double loss = 0;
    for (const MixerExample& example : examples) {
      loss += MixerPass(weights, example.origin, example.step)
                  .Learn(example.actual, example.weight / static_cast<double>(examples.size()), sums);
    }
    std::ranges::transform(sums, gradient.values.begin(), [](double sum) { return static_cast<float>(sum); });
    return loss;
  }

  void Update(const MixerWeights& gradient, const MixerUpdate& update, MixerTraining& training) override {
    double squares = 0;
    for (const double slope : gradient.values) squares += slope * slope;
    if (!std::isfinite(squares)) return;
    const Optimizer adam;
    const auto updates = static_cast<double>(++training.updates);
    const double first_share = 1 - std::pow(adam.beta1, updates), second_share = 1 - std::pow(adam.beta2, updates);
    for (size_t i = 0; i < MixerWeights::kSize; ++i) {
      const double slope = gradient.values[i] / std::max(std::sqrt(squares), 1.0);
      const double first = std::lerp(slope, training.first_moment.values[i], adam.beta1);
      const double second = std::lerp(slope * slope, training.second_moment.values[i], adam.beta2);
      const double step = first / first_share / (std::sqrt(second / second_share) + adam.epsilon);
      const double weight =
          training.weights.values[i] * (1.0 - update.learning_rate * update.weight_decay) - update.learning_rate * step;
      training.first_moment.values[i] = static_cast<float>(first);
      training.second_moment.values[i] = static_cast<float>(second);
      training.weights.values[i] = static_cast<float>(weight);
      training.averaged.values[i] =
          static_cast<float>(std::lerp(training.averaged.values[i], weight, update.averaging));
    }
  }
};

}  // namespace

std::unique_ptr<Mixer> MakeReferenceMixer() { return std::make_unique<ReferenceMixer>(); }

}  // namespace tidemill
