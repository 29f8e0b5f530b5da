#pragma once

#include <cstddef>
#include <vector>

#include "compute/cpu/kernels/aligned_floats.h"
#include "compute/cpu/kernels/packed_matrix.h"

namespace tidemill::cpu {

// An odd number of cache lines, so that a column of a matrix spreads over all the sets of a cache.
inline size_t SpreadStride(int floats) {
  return static_cast<size_t>((floats + kLineFloats - 1) / kLineFloats | 1) * kLineFloats;
}

// Plans of about one size then seldom cost a second allocation.
inline size_t WithHeadroom(size_t count) { return count + count / 4 + 1; }

template <typename T>
void ReserveFor(size_t count, std::vector<T>& list) {
  if (count > list.capacity()) list.reserve(WithHeadroom(count));
}

// Rows in memory of their own, which grows to the most that has been asked for.
class RowBuffer : public Rows {
 public:
  // Afterwards the rows hold anything at all.
  void Fit(size_t rows, size_t floats) {
    if ((rows + 1) * floats > capacity_) {
      capacity_ = WithHeadroom(rows) * floats;
      floats_ = {};
      floats_ = AlignedFloats(capacity_);
    }
    first = floats_.at(0);
    stride = floats;
  }

 private:
  AlignedFloats floats_;
  size_t capacity_ = 0;
};

}  // namespace tidemill::cpu
