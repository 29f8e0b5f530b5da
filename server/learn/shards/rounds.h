#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "base/archive.h"
#include "base/random.h"

namespace tidemill {

// Cuts a model's steps into rounds. Throughout a round, devices read what the fleet shares as the last round left it.
// Rounds end at counts of steps, so results depend neither on the threads nor on how batches were cut.
//
// A round is about one step of each device. It is shorter while the model is young, since that has most to learn.
class Rounds {
 public:
  static constexpr uint32_t kLongest = 4096;

  struct Place {
    uint32_t round_size = 1;
    // Where the fleet has room for only n more of something, the devices of a rank below n may take one. Ranks change
    // with each round, so all get their turn.
    uint32_t rank = 0;
  };

  // Counts a step. A round that it begins has at least `least` steps, unless the model is young.
  Place Step(size_t devices, size_t least) {
    if (left_ == 0) {
      const uint64_t grown = std::max<uint64_t>({std::bit_ceil(devices), std::bit_ceil(least), kShortest});
      left_ = size_ = std::clamp<uint64_t>(std::min(std::bit_floor(steps_ / kYouth), grown), 1, kLongest);
    }
    const uint32_t position = size_ - left_--;
    const uint64_t rank = (position + Mix(steps_++ - position)) & (size_ - 1);
    return {size_, static_cast<uint32_t>(std::min<uint64_t>(rank, devices - 1))};
  }
  // Whether the last step was the last of its round.
  bool ended() const { return left_ == 0; }

  // Older versions had no rounds. A model that they stored is as old as its `samples`.
  void Transfer(Archive& archive, uint64_t samples) {
    if (archive.version() < 3) {
      steps_ = samples;
      return;
    }
    archive(steps_);
    archive.Within(size_, 1, kLongest);
    archive.Within(left_, 0, size_);
  }

 private:
  static constexpr uint64_t kShortest = 32;
  static constexpr uint64_t kYouth = 8;  // a round is no more than one part in this of the steps before it

  uint64_t steps_ = 0;
  uint32_t size_ = 1, left_ = 0;
};

}  // namespace tidemill
