#include "learn/tasks/forecast/parts/ridge.h"

#include <Eigen/Cholesky>
#include <Eigen/Core>
#include <algorithm>
#include <cmath>

#include "learn/features/fixed_point.h"

namespace tidemill {
namespace {

constexpr int kLags = Ridge::kLags;
constexpr int kFitEvery = 32;
constexpr double kRidgeMemory = 5000;
constexpr double kRidgePenalty = 100;

using Past = Eigen::Matrix<float, kLags, 1>;
using Gram = Eigen::Matrix<double, kLags, kLags>;
using Column = Eigen::Matrix<double, kLags, 1>;

Past PastOf(std::span<const int16_t> changes) {
  Past past;
  for (int lag = 0; lag < kLags; ++lag) past[lag] = FromFixed(changes[lag]);
  return past;
}

}  // namespace

Ridge::Ridge(int horizon)
    : horizon_(horizon),
      pasts_(kLags * kFitEvery),
      futures_(horizon * kFitEvery),
      gram_(kLags * kLags),
      cross_(kLags * horizon),
      weights_(kLags * horizon) {}

void Ridge::Learn(std::span<const int16_t> changes) {
  Eigen::Map<Past>{&pasts_[seen_ * kLags]} = PastOf(changes);
  float total = 0;
  for (int step = 0; step < horizon_; ++step) {
    total += FromFixed(changes[kLags + step]);
    futures_[step * kFitEvery + seen_] = total / std::sqrt(static_cast<float>(step + 1));
  }
  if (++seen_ == kFitEvery) Refit();
}

void Ridge::Refit() {
  seen_ = 0;
  const double kept = 1 - kFitEvery / kRidgeMemory;
  const Eigen::Map<const Eigen::Matrix<float, kLags, kFitEvery>> pasts(pasts_.data());
  Eigen::Map<Gram> gram(gram_.data());
  const Eigen::Matrix<float, kLags, kLags> added = pasts * pasts.transpose();
  gram = kept * gram + added.cast<double>();

  const Eigen::LLT<Gram> factors(gram + kRidgePenalty * Gram::Identity());
  for (int step = 0; step < horizon_; ++step) {
    const Past product = pasts * Eigen::Map<const Eigen::Matrix<float, kFitEvery, 1>>(&futures_[step * kFitEvery]);
    Eigen::Map<Column> cross(&cross_[step * kLags]);
    cross = kept * cross + product.cast<double>();
    if (factors.info() != Eigen::Success) continue;
    const Column solved = factors.solve(cross);
    Eigen::Map<Past>{&weights_[step * kLags]} = solved.cast<float>();
  }
}

void Ridge::SetHorizon(int horizon) {
  const auto stretch = [&](auto& values) {
    const size_t before = values.size(), width = before / horizon_;
    values.resize(width * horizon);
    for (size_t i = before; i < values.size(); ++i) values[i] = values[i - width];
  };
  stretch(futures_);
  stretch(cross_);
  stretch(weights_);
  horizon_ = horizon;
}

void Ridge::Transfer(Archive& archive) {
  archive.Within(seen_, 0, kFitEvery - 1);
  archive.Each(pasts_);
  archive.Each(futures_);
  archive.Each(gram_);
  archive.Each(cross_);
  archive.Each(weights_);
}

void Ridge::Predict(std::span<const int16_t> changes, std::span<float> forecast) const {
  const Past past = PastOf(changes);
  for (int step = 0; step < horizon_; ++step)
    forecast[step] = past.dot(Eigen::Map<const Past>(&weights_[step * kLags]));
}

}  // namespace tidemill
