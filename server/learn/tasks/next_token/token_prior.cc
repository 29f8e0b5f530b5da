#include "learn/tasks/next_token/token_prior.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace tidemill {

void TokenPrior::Count(int32_t token) {
  if (counts_[token] == kUnseen) seen_.push_back(token);
  counts_[token] = count(token) + 1;
  if (recent_.size() < kRemembered) return recent_.push_back(token);
  --counts_[std::exchange(recent_[oldest_], token)];
  oldest_ = (oldest_ + 1) % kRemembered;
}

// As Witten and Bell do, it sets aside for all tokens alike the share that has so far gone to new ones.
void TokenPrior::Settle(int32_t rows) {
  rows_ = std::max(rows, static_cast<int32_t>(seen_.size()));
  const auto kinds = static_cast<double>(seen_.size() + 1);
  per_count_ = 1 / (static_cast<double>(recent_.size()) + kinds);
  floor_ = kinds * per_count_ / rows_;
}

int32_t TokenPrior::Draw(Random& random) const {
  const bool counted = random.Uniform() * (1 - unseen_share()) < per_count_ * static_cast<double>(recent_.size());
  const std::vector<int32_t>& tokens = counted ? recent_ : seen_;
  return tokens[random.Below(tokens.size())];
}

void TokenPrior::Assign(std::span<const int32_t> seen, std::span<const double> counts) {
  const double kept = std::min(1.0, kRemembered / std::max(1.0, std::reduce(counts.begin(), counts.end())));
  for (const int32_t token : seen) {
    seen_.push_back(token);
    counts_[token] = static_cast<int32_t>(counts[token] * kept);
    recent_.insert(recent_.end(), counts_[token], token);
  }
  // Or the lowest tokens would be forgotten first.
  Random random(0);
  for (size_t left = recent_.size(); left > 1; --left) std::swap(recent_[left - 1], recent_[random.Below(left)]);
}

void TokenPrior::Transfer(Archive& archive) {
  archive(seen_, recent_);
  archive.Within(oldest_, 0, kRemembered - 1);
  archive.Within(rows_, 1, std::ssize(counts_));
  if (!archive.reading()) return;
  const auto in_range = [&](int32_t token) { return token >= 0 && token < std::ssize(counts_); };
  for (const int32_t token : seen_) {
    if (archive.Require(in_range(token) && counts_[token] == kUnseen)) counts_[token] = 0;
  }
  for (const int32_t token : recent_) {
    if (archive.Require(in_range(token) && counts_[token] != kUnseen)) ++counts_[token];
  }
  archive.Require(recent_.size() <= kRemembered);
  Settle(rows_);
}

}  // namespace tidemill
