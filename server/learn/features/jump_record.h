#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "base/archive.h"

namespace tidemill {

// How many of an input's recent jumps have lasted, rather than come straight back, for each size of jump.
class JumpRecord {
 public:
  enum Size : uint8_t { kLarge, kHuge, kWild };

  // `changes` is the jump in units of the largest change of late.
  static Size SizeOf(double changes) { return changes < 12 ? kLarge : changes < 3000 ? kHuge : kWild; }
  // With no evidence at all. Most jumps in real series last, and most fault codes lie far out.
  static double UsualShare(Size size) { return size == kLarge ? 1 : 0; }

  void Add(Size size, bool lasted) {
    uint8_t& outcomes = outcomes_[size];
    outcomes = (outcomes >= kFull ? (outcomes % (kFull / 2)) + kFull / 2 : outcomes) << 1 | (lasted ? 1 : 0);
  }
  // The share that have lasted, with `prior` counted as one more jump.
  double Share(Size size, double prior) const {
    return (std::popcount(outcomes_[size]) - 1 + prior) / static_cast<double>(std::bit_width(outcomes_[size]));
  }

  void Transfer(Archive& archive) {
    for (uint8_t& outcomes : outcomes_) archive.Within(outcomes, 1, UINT8_MAX);
  }

 private:
  static constexpr int kFull = 128;

  std::array<uint8_t, 3> outcomes_ = {1, 1, 1};  // after the highest bit that is set, a bit for each of up to 7 jumps
};

}  // namespace tidemill
