#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <new>

namespace tidemill::cpu {

inline constexpr int kLineFloats = 16;  // in a cache line, and in the widest vector

// A fixed number of floats that start as zeros, on a cache line's boundary.
class AlignedFloats {
 public:
  AlignedFloats() = default;
  explicit AlignedFloats(size_t count)
      : floats_(static_cast<float*>(::operator new(count * sizeof(float), kAlignment))) {
    std::fill_n(floats_.get(), count, 0.0F);
  }

  float* at(size_t index) { return floats_.get() + index; }
  const float* at(size_t index) const { return floats_.get() + index; }

 private:
  static constexpr std::align_val_t kAlignment{kLineFloats * sizeof(float)};
  struct Free {
    void operator()(float* floats) const { ::operator delete(floats, kAlignment); }
  };

  std::unique_ptr<float, Free> floats_;
};

}  // namespace tidemill::cpu
