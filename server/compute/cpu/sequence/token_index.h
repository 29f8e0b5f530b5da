#pragma once

#include <bit>
#include <cstdint>
#include <span>
#include <vector>

#include "base/random.h"
#include "compute/cpu/kernels/row_buffer.h"

namespace tidemill::cpu {

// Numbers the distinct tokens of a batch from 0, in the order in which they come. Its size follows the batch and not
// the vocabulary, so it stays in cache.
class TokenIndex {
 public:
  // Forgets all tokens, and makes room for `most`.
  void Reset(size_t most) {
    tokens_.clear();
    ReserveFor(most, tokens_);
    places_.assign(std::bit_ceil(2 * most + 1), -1);
  }

  int32_t Add(int32_t token) {
    int32_t& place = places_[Search(token)];
    if (place < 0) {
      place = static_cast<int32_t>(tokens_.size());
      tokens_.push_back(token);
    }
    return place;
  }
  // Of a token that has been added.
  int32_t PlaceOf(int32_t token) const { return places_[Search(token)]; }
  std::span<const int32_t> tokens() const { return tokens_; }

 private:
  size_t Search(int32_t token) const {
    const size_t mask = places_.size() - 1;
    size_t at = Mix(token) & mask;
    while (places_[at] >= 0 && tokens_[places_[at]] != token) at = (at + 1) & mask;
    return at;
  }

  std::vector<int32_t> tokens_;
  std::vector<int32_t> places_;  // a hash table, at most half full
};

}  // namespace tidemill::cpu
