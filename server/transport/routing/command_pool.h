#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <mutex>
#include <vector>

#include "base/limits.h"
#include "base/schema.h"

namespace tidemill {

// Roughly the memory that one sample and its result take, apart from a sequence and next tokens.
inline size_t FixedFootprint(const Schema& schema) {
  const size_t inputs = schema.kind().standalone ? 0 : schema.inputs.size();
  return 512 + sizeof(double) * (2 * inputs + 4 * schema.categories.size() + 2 * schema.outputs() +
                                 schema.predicted_numbers() + schema.horizon);
}

// Of `count` next tokens in a result.
inline size_t TokensFootprint(size_t count) { return 80 * count; }

// A result that goes back over gRPC is also held as a protobuf message, and as bytes.
inline constexpr size_t kCopiesOfAnAnswer = 3;

// Roughly the memory that `samples` samples and their results come to keep when they are used again and again, by
// which time each may have held the longest sequence.
inline size_t Footprint(const Schema& schema, size_t samples) {
  const size_t step = !schema.text.empty()       ? kMaxTextBytesPerStep
                      : !schema.tokens.empty()   ? sizeof(int32_t)
                      : schema.kind().standalone ? sizeof(double) * schema.inputs.size()
                                                 : 0;
  return samples * (FixedFootprint(schema) + step * schema.max_steps);
}

// Keeps commands that are done, with the memory that they have grown, for the next message. T has a member
// `footprint`, which the pool keeps. Thread-safe.
template <typename T>
class CommandPool {
 public:
  explicit CommandPool(size_t most_idle_bytes) : most_idle_bytes_(most_idle_bytes) {}

  std::unique_ptr<T> Take() {
    const std::lock_guard lock(mutex_);
    if (idle_.empty()) return std::make_unique<T>();
    std::unique_ptr<T> command = std::move(idle_.back());
    idle_.pop_back();
    idle_bytes_ -= command->footprint;
    return command;
  }

  // `bytes` is what its last use took. Past the bound it is freed, so one burst does not set the service's size.
  void Return(std::unique_ptr<T> command, size_t bytes) {
    command->footprint = std::max(command->footprint, bytes + sizeof(T));
    const std::lock_guard lock(mutex_);
    if (idle_bytes_ + command->footprint > most_idle_bytes_) return;
    idle_bytes_ += command->footprint;
    idle_.push_back(std::move(command));
  }

 private:
  const size_t most_idle_bytes_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<T>> idle_;
  size_t idle_bytes_ = 0;
};

}  // namespace tidemill
