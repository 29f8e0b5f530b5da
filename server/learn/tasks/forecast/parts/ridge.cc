#include "learn/tasks/forecast/parts/ridge.h"

#include <Eigen/Cholesky>
#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <utility>

#include "learn/features/fixed_point.h"

namespace tidemill {
namespace {

constexpr int kLags = Ridge::kLags;
constexpr int kFitEvery = kRidgeExamples;
constexpr double kRidgeMemory = 5000;
constexpr double kRidgePenalty = 100;

using Past = Eigen::Matrix<float, kLags, 1>;
using Gram = Eigen::Matrix<double, kLags, kLags>;
using Column = Eigen::Matrix<double, kLags, 1>;

}  // namespace

Ridge::Ridge(int horizon)
    : horizon_(horizon),
      pasts_(kLags * kFitEvery),
      futures_(horizon * kFitEvery),
      gram_(kLags * kLags),
      cross_(kLags * horizon),
      weights_(kLags * horizon) {}

void Ridge::Learn(std::span<const int16_t> changes) {
  kernels_->from_fixed(changes.data(), kLags, &pasts_[seen_ * kLags]);
  float total = 0;
  for (int step = 0; step < horizon_; ++step) {
    total += FromFixed(changes[kLags + step]);
    futures_[step * kFitEvery + seen_] = total / std::sqrt(static_cast<float>(step + 1));
  }
  if (++seen_ == kFitEvery) AddExamples();
}

void Ridge::AddExamples() {
  seen_ = 0;
  stale_ = true;
  const double kept = 1 - kFitEvery / kRidgeMemory;
  for (int lag = 0; lag < kLags; ++lag)
    kernels_->ridge_add(pasts_.data(), &pasts_[lag], kLags, kept, &gram_[lag * kLags]);
  for (int step = 0; step < horizon_; ++step)
    kernels_->ridge_add(pasts_.data(), &futures_[step * kFitEvery], 1, kept, &cross_[step * kLags]);
}

void Ridge::RefitIfDue() {
  if (!std::exchange(stale_, false)) return;
  const Eigen::LLT<Gram> factors(Eigen::Map<Gram>(gram_.data()) + kRidgePenalty * Gram::Identity());
  for (int step = 0; step < horizon_ && factors.info() == Eigen::Success; ++step) {
    const Column solved = factors.solve(Eigen::Map<Column>(&cross_[step * kLags]));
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
  if (archive.version() >= 3) archive(stale_);
}

}  // namespace tidemill
