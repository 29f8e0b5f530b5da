#pragma once

#include <vector>

#include "base/random.h"
#include "learn/training/window_pool.h"

namespace tidemill {

inline constexpr int kNoClass = -1;

// Old windows to train on again. A new one replaces one at random, so ages fall off gradually. Each class also has a
// shelf of its own, from which only that class's windows can push it: that is what keeps a rare class.
class RehearsalBuffer {
 public:
  RehearsalBuffer(WindowPool& pool, int capacity, int classes, uint64_t seed);

  // Keeps `window`, which has a target of class `shown`, unless it has been offered as such before.
  void Offer(Window& window, int shown);
  // Null while it is empty.
  Window* Draw();

  // What a smaller buffer has no room for is left out.
  void Transfer(Archive& archive);

 private:
  struct Shelf {
    size_t capacity = 0;
    std::vector<Window*> windows;
  };

  void Put(Window& window, size_t shelf);

  WindowPool& pool_;
  std::vector<Shelf> shelves_;  // the first is for all windows
  Random random_;
};

}  // namespace tidemill
