#include "learn/seasons/fleet_mixer.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace tidemill::seasons {
namespace {

constexpr size_t kFreshInBatch = 16, kLessonsInBatch = 64;
// Gradients that are taken at the same weights, so that threads can share them.
constexpr size_t kGradientsAtOnce = 4;
constexpr Nanos kTimeOfAGradient = 60'000;
constexpr float kMixerRate = 5e-4F, kMixerAveraging = 0.003F, kPull = 1e-4F;  // for each update
constexpr float kTrustLessons = 50'000;
// A few days' weather is one example however many devices saw it, so trust is earned no faster than this. In days.
constexpr float kTrustBegins = 7, kTrustGrows = 28;
constexpr std::array<int, 3> kTriedKnots = {2, kMedianKnot, 6};
constexpr float kLargestTrialError = 10;  // in scales

}  // namespace

FleetMixer::Trial FleetMixer::Try(Mixer& mixer, const MixerOrigin& origin, const MixerStep& step) const {
  const auto with = [&](const MixerWeights& weights) {
    MixerForecast forecast;
    mixer.Predict(weights, {&origin, 1}, {&step, 1}, {&forecast, 1});
    return std::array{forecast.knots[kTriedKnots[0]], forecast.knots[kTriedKnots[1]], forecast.knots[kTriedKnots[2]]};
  };
  if (updates() == 0) return {};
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
    // Many at random would land on each other before they are learnt.
    const size_t place = fresh_.size() < kFreshInBatch ? random_.Below(lessons_.size()) : fresh_.back() + 1;
    lessons_[fresh_.emplace_back(place % lessons_.size())] = lesson;
  }
}

void FleetMixer::Choose(size_t first, size_t count) {
  for (size_t i = 0; i < count * (kLessonsInBatch / kFreshInBatch); ++i)
    chosen_.push_back(i < count ? fresh_[first + i] : random_.Below(lessons_.size()));
}

void FleetMixer::Train(Shards& shards) {
  size_t learnt = 0;
  while (fresh_.size() - learnt >= kFreshInBatch) {
    const size_t due = (fresh_.size() - learnt) / kFreshInBatch;
    // A GPU takes many batches as one.
    const size_t joined = std::clamp<size_t>(shards.mixer(0).preferred_batch() / kLessonsInBatch, 1, due);
    const size_t count = std::min(due / joined, kGradientsAtOnce), size = joined * kLessonsInBatch;
    chosen_.clear();
    for (size_t i = 0; i < count; ++i, learnt += joined * kFreshInBatch) Choose(learnt, joined * kFreshInBatch);
    examples_.resize(std::max(examples_.size(), chosen_.size()));
    gradients_.resize(std::max(gradients_.size(), count));
    shards.Split(count, kTimeOfAGradient, [&](size_t shard, size_t begin, size_t end) {
      for (size_t i = begin; i < end; ++i) {
        for (size_t at = i * size; at < (i + 1) * size; ++at) lessons_[chosen_[at]].Unpack(examples_[at]);
        shards.mixer(shard).Gradient(learning_->training.weights, std::span(examples_).subspan(i * size, size),
                                     gradients_[i]);
      }
    });
    for (size_t i = 0; i < count; ++i) Update(shards.mixer(0), gradients_[i], joined);
  }
  fresh_.erase(fresh_.begin(), fresh_.begin() + static_cast<ptrdiff_t>(learnt));
}

void FleetMixer::Update(Mixer& mixer, const MixerWeights& gradient, size_t batches) {
  MixerTraining& training = learning_->training;
  // Adam's first steps are large whatever the gradient, and the first lessons are few and alike.
  const float warmth = std::min(1.0F, static_cast<float>(training.updates + 1) / 100);
  const auto many = static_cast<float>(batches);
  mixer.Update(
      gradient,
      {.learning_rate = warmth * kMixerRate * std::sqrt(many), .averaging = std::min(kMixerAveraging * many, 1.0F)},
      training);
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
