#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

#include "compute/cpu/kernels/aligned_floats.h"
#include "compute/cpu/kernels/prefetch_floats.h"
#include "compute/step_plan.h"

namespace tidemill::cpu {

// The devices' LSTM states. It grows by chunks, so growing never copies and never holds two stores at once.
class SlotStore {
 public:
  explicit SlotStore(int state_size)
      : state_size_(state_size),
        chunk_bits_(std::bit_width(std::max<size_t>(kChunkFloats / state_size, 1)) - 1),
        zeros_(state_size) {}

  void Grow(size_t slots) {
    while (chunks_.size() << chunk_bits_ < slots) chunks_.emplace_back(state_size_ << chunk_bits_);
  }

  float* Writable(int32_t slot) { return chunks_[slot >> chunk_bits_].at(Offset(slot)); }
  const float* Read(int32_t slot) const {
    return slot == kZeroState ? zeros_.at(0) : chunks_[slot >> chunk_bits_].at(Offset(slot));
  }

  // With many devices a state has left the caches by its next sample.
  void Prefetch(int32_t slot) const { PrefetchFloats(Read(slot), state_size_); }

 private:
  static constexpr size_t kChunkFloats = 1 << 16;

  size_t Offset(int32_t slot) const { return (slot & ((1 << chunk_bits_) - 1)) * state_size_; }

  size_t state_size_;
  int chunk_bits_;
  AlignedFloats zeros_;
  std::vector<AlignedFloats> chunks_;
};

}  // namespace tidemill::cpu
