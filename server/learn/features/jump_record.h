#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>

#include "base/archive.h"

namespace tidemill {

// All nines, or the end of an integer's range.
inline bool IsFaultCode(double value) {
  constexpr std::array kCodes = {999.0,   999.9,   9999.0,  9999.9,     99999.0, 999999.0,
                                 32767.0, 32768.0, 65535.0, 0x1p31 - 1, 0x1p31,  0x1p32 - 1};
  return std::ranges::find(kCodes, std::abs(value)) != kCodes.end();
}

// How many of an input's recent jumps have lasted, rather than come straight back, for each size of jump.
class JumpRecord {
 public:
  enum Size : uint8_t { kLarge, kHuge, kWild };

  // Of a jump to `value`, by so many times the largest change of late.
  static Size SizeOf(double value, double changes) {
    return changes < 12 ? kLarge : changes < 1e5 && !IsFaultCode(value) ? kHuge : kWild;
  }
  // With no evidence at all. Most jumps in real series last.
  static double UsualShare(Size size) { return size == kWild ? 0 : 1; }

  void Add(Size size, bool lasted) {
    uint8_t& outcomes = outcomes_[size];
    outcomes = (outcomes >= kFull ? (outcomes % (kFull / 2)) + kFull / 2 : outcomes) << 1 | (lasted ? 1 : 0);
  }
  // The share that have lasted, with `prior` counted as one more jump.
  double Share(Size size, double prior) const {
    return (std::popcount(outcomes_[size]) - 1 + prior) / static_cast<double>(std::bit_width(outcomes_[size]));
  }

  bool operator==(const JumpRecord&) const = default;

  void Transfer(Archive& archive) {
    for (uint8_t& outcomes : outcomes_) archive.Within(outcomes, 1, UINT8_MAX);
  }

 private:
  static constexpr int kFull = 128;

  std::array<uint8_t, 3> outcomes_ = {1, 1, 1};  // after the highest bit that is set, a bit for each of up to 7 jumps
};

}  // namespace tidemill
