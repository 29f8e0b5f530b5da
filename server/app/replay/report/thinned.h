#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace tidemill {

// Keeps evenly spaced items of a stream of any length: every `stride`th, where the stride doubles whenever it is full.
template <typename T, size_t kMost>
class Thinned {
  static_assert(kMost % 2 == 0);

 public:
  // Where to put the stream's next item, or null if that is not kept.
  T* Next() {
    if (offered_++ % stride_ != 0) return nullptr;
    if (items_.size() == kMost) {
      for (size_t i = 1; i < kMost / 2; ++i) items_[i] = std::move(items_[2 * i]);
      items_.resize(kMost / 2);
      stride_ *= 2;
    }
    return &items_.emplace_back();
  }

  std::vector<T>& items() { return items_; }
  const std::vector<T>& items() const { return items_; }
  uint64_t offered() const { return offered_; }
  uint64_t stride() const { return stride_; }

 private:
  std::vector<T> items_;
  uint64_t offered_ = 0, stride_ = 1;
};

}  // namespace tidemill
