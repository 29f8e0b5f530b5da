#include "learn/seasons/fleet_mixer.h"

#include <algorithm>
#include <cmath>

namespace tidemill::seasons {
namespace {

constexpr size_t kFreshInBatch = 16, kLessonsInBatch = 64;
constexpr float kMixerRate = 5e-4F, kMixerAveraging = 0.003F, kPull = 1e-4F;  // for each update
constexpr float kTrustLessons = 50'000;
// A few days' weather is one example however many devices saw it, so trust is earned no faster than this. In days.
constexpr float kTrustBegins = 7, kTrustGrows = 28;
constexpr std::array<int, 3> kTriedKnots = {2, kMedianKnot, 6};
constexpr float kLargestTrialError = 10;  // in scales

}  // namespace

FleetMixer::Trial FleetMixer::Try(const MixerOrigin& origin, const MixerStep& step) const {
  const auto with = [&](const MixerWeights& weights) {
    MixerForecast forecast;
    mixer_.Predict(weights, {&origin, 1}, {&step, 1}, {&forecast, 1});
    return std::array{forecast.knots[kTriedKnots[0]], forecast.knots[kTriedKnots[1]], forecast.knots[kTriedKnots[2]]};
  };
  if (learning_ == nullptr) return {};
  return {with(learning_->start), with(learning_->training.averaged)};
}

float FleetMixer::trust() const {
  const float earned = static_cast<float>(std::ranges::min_element(losses_) - losses_.begin()) / (kTrusts - 1);
  return std::min(earned, std::max(days_ - kTrustBegins, 0.0F) / kTrustGrows);
}

void FleetMixer::Learn(const Lesson& lesson, const Trial& trial, float days, size_t room) {
  days_ = std::max(days_, days);
  // Only the differences between the degrees count, so that those stay exact in floats.
  std::array<float, kTrusts> losses = {};
  for (int degree = 0; degree < kTrusts; ++degree) {
    for (size_t i = 0; i < kTriedKnots.size(); ++i) {
      const float said = std::lerp(trial.pretrained[i], trial.learnt[i], static_cast<float>(degree) / (kTrusts - 1));
      const float over = std::clamp(said - lesson.actual(), -kLargestTrialError, kLargestTrialError);
      losses[degree] += lesson.weight() * over * ((over > 0 ? 1.0F : 0.0F) - kKnotLevels[kTriedKnots[i]]);
    }
    if (std::isfinite(losses[degree])) losses_[degree] += losses[degree] - losses[0] - losses_[degree] / kTrustLessons;
  }

  if (learning_ == nullptr) {
    learning_ = std::make_unique<Learning>();
    learning_->start = learning_->serving = learning_->training.weights = learning_->training.averaged =
        PretrainedWeights();
  }
  if (lessons_.size() < room) {
    fresh_.push_back(lessons_.size());
    lessons_.push_back(lesson);
  } else {
    lessons_[fresh_.emplace_back(random_.Below(lessons_.size()))] = lesson;
  }
  if (fresh_.size() >= kFreshInBatch) Train();
}

void FleetMixer::Train() {
  batch_.resize(kLessonsInBatch);
  for (size_t i = 0; i < batch_.size(); ++i)
    lessons_[i < fresh_.size() ? fresh_[i] : random_.Below(lessons_.size())].Unpack(batch_[i]);
  fresh_.clear();
  MixerTraining& training = learning_->training;
  mixer_.Gradient(training.weights, batch_, learning_->gradient);
  // Adam's first steps are large whatever the gradient, and the first lessons are few and alike.
  const float warmth = std::min(1.0F, static_cast<float>(training.updates + 1) / 100);
  mixer_.Update(learning_->gradient, {.learning_rate = warmth * kMixerRate, .averaging = kMixerAveraging}, training);
  if (training.updates % 4 == 0) Serve();
}

void FleetMixer::Serve() {
  const float toward = trust();
  for (size_t i = 0; i < MixerWeights::kSize; ++i) {
    const float start = learning_->start.values[i];
    // What the fleet no longer bears out fades, back to the pretrained weights.
    learning_->training.weights.values[i] += 4 * kPull * (start - learning_->training.weights.values[i]);
    learning_->serving.values[i] = start + toward * (learning_->training.averaged.values[i] - start);
  }
}

void FleetMixer::Transfer(Archive& archive) {
  bool learning = learning_ != nullptr;
  archive(random_.state(), losses_, days_, learning);
  if (!learning) return;
  if (archive.reading()) learning_ = std::make_unique<Learning>();
  MixerTraining& training = learning_->training;
  for (MixerWeights* each : {&training.weights, &training.first_moment, &training.second_moment, &training.averaged,
                             &learning_->start, &learning_->serving}) {
    archive(each->values);
  }
  archive(training.updates);
  lessons_.resize(archive.Count(lessons_.size(), sizeof(Lesson)));
  archive.Each(lessons_);
  archive(fresh_);
  archive.Require(lessons_.size() <= kMostKept &&
                  std::ranges::all_of(fresh_, [&](uint32_t place) { return place < lessons_.size(); }));
}

}  // namespace tidemill::seasons
