#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/archive.h"
#include "base/random.h"

namespace tidemill {

// How common each token has been among the last million that were trained on. A token's probability is its share of
// these times the exponential of its score, normalised. So a network that has learnt nothing is a unigram model, and a
// softmax over negatives that are drawn by their shares needs no correction.
class TokenPrior {
 public:
  static constexpr size_t kRemembered = 1 << 20;

  explicit TokenPrior(int32_t vocabulary) : counts_(vocabulary, kUnseen) { Settle(1); }

  void Count(int32_t token);
  // Must follow Count, before shares are read. `rows` is how many tokens there are to choose from.
  void Settle(int32_t rows);
  // Into a new one: the tokens `seen` have come in about the proportions of `counts`, which is by token.
  void Assign(std::span<const int32_t> seen, std::span<const double> counts);

  // Of all `rows` tokens together, it is 1. Even one that has never come has some.
  double Share(int32_t token) const { return floor_ + per_count_ * count(token); }
  int32_t count(int32_t token) const { return counts_[token] == kUnseen ? 0 : counts_[token]; }
  bool has_seen(int32_t token) const { return counts_[token] != kUnseen; }
  int32_t rows() const { return rows_; }
  // Those that have ever been counted. The others have never been trained, and score 0.
  std::span<const int32_t> seen() const { return seen_; }
  double unseen_share() const { return floor_ * static_cast<double>(rows_ - std::ssize(seen_)); }
  // One of those that have been seen, by their shares. There must be some.
  int32_t Draw(Random& random) const;

  void Transfer(Archive& archive);

 private:
  static constexpr int32_t kUnseen = -1;

  std::vector<int32_t> counts_;  // of `recent_`, by token
  std::vector<int32_t> seen_;
  std::vector<int32_t> recent_;  // a ring
  uint32_t oldest_ = 0;
  int32_t rows_ = 1;
  double floor_ = 0, per_count_ = 0;
};

}  // namespace tidemill
