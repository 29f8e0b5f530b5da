#include "learn/features/scale.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

namespace tidemill {
namespace {

constexpr int kOddRun = 16;

constexpr uint32_t kKeptValues = 1024;
constexpr uint32_t kMomentsMemory = 1 << 20;  // in samples
constexpr double kGarbageDistances = 30;

// Moves a root mean square towards `value`, which counts as no more than `most` times it.
double Toward(double rms, double value, double rate, double most) {
  const double counted = rms > 0 ? std::min(std::abs(value), most * rms) : value;
  return std::sqrt(rms * rms + rate * (counted * counted - rms * rms));
}

}  // namespace

void DeviceScale::Add(double value, double change) {
  if (count_ < kMemory) ++count_;
  if (count_ == 1) {
    scale_.mean = value;
    return;
  }
  const double rate = 1.0 / count_;
  AddLevel(value, rate);
  AddChange(change, count_ == 2 ? 1 : rate);
  if (std::abs(odd_changes_) == kOddRun) {
    scale_ = {.mean = value, .spread = odd_change_, .step = odd_change_};
    count_ = kOddRun;
    odd_changes_ = 0;
  }
}

void DeviceScale::AddLevel(double value, double rate) {
  const double distance = value - scale_.mean;
  const double far = kFarSpreads * scale_.spread;
  const bool odd = far > 0 && std::abs(distance) > far;
  scale_.mean += rate * (odd ? std::copysign(far, distance) : distance);
  scale_.spread = Toward(scale_.spread, distance, rate, kFarSpreads);
  odd_levels_ = odd ? odd_levels_ + 1 : 0;
  if (odd_levels_ == kOddRun) {
    scale_.mean = value;
    odd_levels_ = 0;
  }
}

void DeviceScale::AddChange(double change, double rate) {
  const double size = std::abs(change);
  if (size > 0 && scale_.step > 0) {
    const int side = size > kJumpSteps * scale_.step ? 1 : size < kTinySteps * scale_.step ? -1 : 0;
    odd_changes_ = static_cast<int8_t>(side * odd_changes_ > 0 ? odd_changes_ + side : side);
    if (side != 0) odd_change_ += (static_cast<float>(size) - odd_change_) / static_cast<float>(std::abs(odd_changes_));
    if (side == 0) odd_change_ = 0;
  }
  scale_.step = Toward(scale_.step, size, rate, kJumpSteps);
}

void FleetMoments::Pin(double mean, double spread) {
  mean_ = mean;
  spread_ = spread;
  pinned_ = true;
}

void FleetMoments::Note(double value) {
  if (pinned_) return;
  ++added_;
  if (seen_ < kMomentsMemory) ++seen_;
  if (kept_.size() < kKeptValues) {
    kept_.push_back(value);
  } else if (const uint32_t place = random_.Below(seen_); place < kKeptValues) {
    kept_[place] = value;
  } else {
    return;
  }
  ++changed_;
}

void FleetMoments::Transfer(Archive& archive) {
  archive(kept_, seen_, changed_, random_.state(), mean_, spread_, votes_, added_, pinned_);
  archive.Require(
      std::ranges::all_of(votes_, [](const Ballot& vote) { return std::isfinite(vote.mean + vote.spread); }));
  archive.Require(kept_.size() <= kKeptValues &&
                  std::ranges::all_of(kept_, [](double value) { return std::isfinite(value); }));
}

void FleetMoments::Believe() {
  const auto median_of = [this](auto figure) {
    sorted_.clear();
    for (const Ballot& vote : votes_) {
      if (vote.spread >= 0 && added_ - vote.when < kMomentsMemory) sorted_.push_back(figure(vote));
    }
    std::ranges::sort(sorted_);
    return sorted_.size() < 3 ? 0 : sorted_[sorted_.size() / 2];
  };
  const double centre = median_of([](const Ballot& vote) { return vote.mean; });
  const double reach =
      median_of([&](const Ballot& vote) { return std::max(std::abs(vote.mean - centre), vote.spread); });
  believed_ = kept_;
  if (reach > 0)
    std::erase_if(believed_, [&](double value) { return std::abs(value - centre) > kGarbageDistances * reach; });
  if (believed_.empty()) believed_ = kept_;
}

void FleetMoments::Refit() {
  changed_ = 0;
  Believe();
  sorted_ = believed_;
  std::ranges::sort(sorted_);
  const double median = sorted_[sorted_.size() / 2];
  for (double& value : sorted_) value = std::abs(value - median);
  std::ranges::sort(sorted_);
  // An input that mostly rests at one value is judged by the times that it does not.
  const auto moving = std::ranges::upper_bound(sorted_, 0.0);
  const double usual = moving == sorted_.end() ? 0 : moving[(sorted_.end() - moving - 1) * 3 / 4];

  double count = 0, sum = 0, squares = 0;
  for (const double value : believed_) {
    const double distance = value - median;
    if (std::abs(distance) > kGarbageDistances * usual) continue;
    count += 1;
    sum += distance;
    squares += distance * distance;
  }
  mean_ = median + sum / count;
  spread_ = std::sqrt(std::max(0.0, squares / count - (sum / count) * (sum / count)));
}

}  // namespace tidemill
