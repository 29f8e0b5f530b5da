#include "learn/tasks/label/label_head.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "learn/tasks/label/word_blend.h"
#include "learn/training/rehearsal_buffer.h"

namespace tidemill {
namespace {

double FiniteOrZero(float output) { return std::isfinite(output) ? output : 0; }

// The network gives each label in spreads from the fleet's mean. A prediction is [labels, {mean, spread, value}],
// and is missing until there has been a label.
class RegressionHead final : public LabelHead {
 public:
  explicit RegressionHead(const LearnerOptions& options)
      : loss_(BackendOptionsFor(options).network.loss), columns_(options.schema.labels.size()) {
    if (!options.schema.sequence || ScalingOf(options) != Scaling::kNone) return;
    for (FleetMoments& column : columns_) column.Pin(0, 1);
  }

  int Learn(std::span<const double> label, std::span<const int32_t> /*tokens*/) override {
    for (size_t i = 0; i < label.size(); ++i) {
      if (!std::isnan(label[i])) columns_[i].Add(label[i]);
    }
    return kNoClass;
  }

  // A float alone would lose the digits of a label with a large offset, so it is kept as a float and the remainder.
  size_t truth_size() const override { return 2 * columns_.size(); }

  void Store(std::span<const double> label, std::span<float> truth) const override {
    for (size_t i = 0; i < label.size(); ++i) {
      truth[2 * i] = static_cast<float>(label[i]);
      truth[2 * i + 1] = static_cast<float>(label[i] - truth[2 * i]);
    }
  }

  void WriteTargets(std::span<const float> truth, std::span<float> targets) const override {
    for (size_t i = 0; i < targets.size(); ++i) {
      if (std::isnan(truth[2 * i])) continue;
      const double label = static_cast<double>(truth[2 * i]) + truth[2 * i + 1];
      const double distance = label - columns_[i].mean(), spread = columns_[i].spread();
      // A scale that was given need not fit the labels, so it tells nothing of which are garbage.
      targets[i] =
          static_cast<float>(columns_[i].pinned() && spread > 0 ? distance / spread : Scaled(distance, spread));
    }
  }

  size_t prediction_size() const override { return 3 * columns_.size(); }

  void Begin(std::span<const int32_t> /*tokens*/, std::span<double> prediction) const override {
    for (size_t i = 0; i < columns_.size(); ++i) {
      prediction[3 * i] = columns_[i].empty() ? kMissing : columns_[i].mean();
      prediction[3 * i + 1] = columns_[i].spread();
    }
  }

  void Finish(std::span<const float> outputs, std::span<double> prediction, Result& result) const override {
    for (size_t i = 0; i < outputs.size(); ++i) {
      prediction[3 * i + 2] = prediction[3 * i] + prediction[3 * i + 1] * FiniteOrZero(outputs[i]);
      result.values.push_back(prediction[3 * i + 2]);
    }
  }

  double Score(std::span<const double> prediction, std::span<const double> label,
               Scoreboard& scoreboard) const override {
    double loss = 0, count = 0;
    for (size_t i = 0; i < label.size(); ++i) {
      if (std::isnan(label[i]) || std::isnan(prediction[3 * i])) continue;
      const double error = label[i] - prediction[3 * i + 2], baseline = label[i] - prediction[3 * i];
      const double scaled = Scaled(error, prediction[3 * i + 1]);
      const double scaled_baseline = Scaled(baseline, prediction[3 * i + 1]);
      scoreboard.AddErrors(i, {.count = 1,
                               .ours = error * error,
                               .baseline = baseline * baseline,
                               .scaled = scaled * scaled,
                               .scaled_baseline = scaled_baseline * scaled_baseline});
      loss += LossOf(loss_, scaled);
      count += 1;
    }
    return count > 0 ? loss / count : kMissing;
  }

  std::vector<Scale> Scales() const override {
    std::vector<Scale> scales(columns_.size());
    std::ranges::transform(columns_, scales.begin(),
                           [](const FleetMoments& each) { return Scale{each.mean(), each.spread()}; });
    return scales;
  }

  void PinScales(std::span<const Scale> scales) override {
    for (size_t i = 0; i < columns_.size(); ++i) columns_[i].Pin(scales[i].mean, scales[i].spread);
  }

  void Transfer(Archive& archive) override { archive.Each(columns_); }

 private:
  static double Scaled(double distance, double spread) {
    constexpr double kMostSpreads = 100;
    return spread > 0 ? std::clamp(distance / spread, -kMostSpreads, kMostSpreads) : 0;
  }

  Loss loss_;
  std::vector<FleetMoments> columns_;
};

// The network gives logits, or for two classes of sequences only the second's. A prediction is the probabilities, with
// a blend the logits of the network and of the words, and then the commonest class so far.
class ClassificationHead final : public LabelHead {
 public:
  explicit ClassificationHead(const LearnerOptions& options) : counts_(options.schema.classes.size()) {
    if (BlendsWords(options)) words_.emplace(counts_.size(), BackendOptionsFor(options).network.tokens);
  }

  int Learn(std::span<const double> label, std::span<const int32_t> tokens) override {
    const auto shown = static_cast<int>(label[0]);
    if (words_) words_->Learn(tokens, shown);
    if (++counts_[shown] > counts_[commonest_]) commonest_ = shown;
    return shown;
  }

  void Unlearn(std::span<const double> label) override {
    uint64_t& count = counts_[static_cast<size_t>(label[0])];
    if (count > 0) --count;  // another learner may have learnt it
    const auto most = std::ranges::max_element(counts_);
    if (*most > counts_[commonest_]) commonest_ = static_cast<int>(most - counts_.begin());
  }

  size_t truth_size() const override { return 1; }

  void Store(std::span<const double> label, std::span<float> truth) const override {
    truth[0] = static_cast<float>(label[0]);
  }

  void WriteTargets(std::span<const float> truth, std::span<float> targets) const override {
    if (std::isnan(truth[0])) return;
    const size_t first = counts_.size() - targets.size();
    for (size_t i = 0; i < targets.size(); ++i) targets[i] = truth[0] == static_cast<float>(first + i) ? 1 : 0;
  }

  size_t prediction_size() const override { return (words_ ? 3 : 1) * counts_.size() + 1; }

  void Begin(std::span<const int32_t> tokens, std::span<double> prediction) const override {
    if (words_) words_->Predict(tokens, Part(prediction, 2));
    prediction.back() = commonest_;
  }

  void Finish(std::span<const float> outputs, std::span<double> prediction, Result& result) const override {
    const std::span<double> probabilities = Part(prediction, 0);
    probabilities[0] = 0;
    std::ranges::transform(outputs, probabilities.last(outputs.size()).begin(), FiniteOrZero);
    for (size_t i = 0; words_ && i < counts_.size(); ++i) {
      Part(prediction, 1)[i] = probabilities[i];
      probabilities[i] = words_->Mix(probabilities[i], Part(prediction, 2)[i]);
    }
    result.predicted_class = Likeliest(probabilities);
    Softmax(probabilities);
    result.values.assign(probabilities.begin(), probabilities.end());
  }

  double Score(std::span<const double> prediction, std::span<const double> label,
               Scoreboard& scoreboard) const override {
    const auto actual = static_cast<int>(label[0]);
    scoreboard.AddClass(actual, Likeliest(prediction.first(counts_.size())), static_cast<int>(prediction.back()));
    return -std::log(std::max(prediction[actual], 1e-12));
  }

  void Weigh(std::span<const double> prediction, std::span<const double> label) override {
    if (words_)
      words_->Weigh(Part(prediction, 1), Part(prediction, 2), Part(prediction, 0), static_cast<int>(label[0]));
  }

  void Transfer(Archive& archive) override {
    if (words_) archive(*words_);
    archive.Each(counts_);
    archive.Within(commonest_, 0, std::ssize(counts_) - 1);
  }

 private:
  static int Likeliest(std::span<const double> values) {
    return static_cast<int>(std::ranges::max_element(values) - values.begin());
  }

  template <typename T>
  std::span<T> Part(std::span<T> prediction, size_t part) const {
    return prediction.subspan(part * counts_.size(), counts_.size());
  }

  std::vector<uint64_t> counts_;
  int commonest_ = 0;
  std::optional<WordBlend> words_;
};

}  // namespace

std::unique_ptr<LabelHead> MakeLabelHead(const LearnerOptions& options) {
  if (options.schema.kind().label == LabelForm::kNumbers) return std::make_unique<RegressionHead>(options);
  return std::make_unique<ClassificationHead>(options);
}

}  // namespace tidemill
