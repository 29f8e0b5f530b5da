#include "learn/training/rehearsal_buffer.h"

#include <algorithm>

namespace tidemill {
namespace {

constexpr int kMostClassShelves = 63;  // the bits of Window::shelves; further classes share
constexpr int kClassShare = 4;         // a quarter of the room and of the draws go to the classes' shelves

}  // namespace

RehearsalBuffer::RehearsalBuffer(WindowPool& pool, int capacity, int classes, uint64_t seed)
    : pool_(pool), random_(Mix(seed)) {
  const int class_shelves = std::min(classes, kMostClassShelves);
  const int for_classes = class_shelves > 0 ? capacity / kClassShare : 0;
  shelves_.push_back({static_cast<size_t>(capacity - for_classes)});
  for (int i = 0; i < class_shelves; ++i) {
    shelves_.push_back({static_cast<size_t>(std::max(1, for_classes / class_shelves))});
  }
}

void RehearsalBuffer::Offer(Window& window, int shown) {
  Put(window, 0);
  if (shown != kNoClass) Put(window, 1 + shown % kMostClassShelves);
}

void RehearsalBuffer::Put(Window& window, size_t shelf) {
  const uint64_t bit = uint64_t{1} << shelf;
  if ((window.shelves & bit) != 0) return;
  window.shelves |= bit;
  ++window.references;
  auto& [capacity, windows] = shelves_[shelf];
  if (windows.size() < capacity) {
    windows.push_back(&window);
    return;
  }
  Window*& place = windows[random_.Below(windows.size())];
  pool_.Release(*place);
  place = &window;
}

void RehearsalBuffer::Transfer(Archive& archive) {
  archive(random_.state());
  for (auto& [capacity, windows] : shelves_) {
    const size_t stored = archive.Count(windows.size(), sizeof(Window::number));
    windows.resize(std::min(stored, capacity));
    for (Window*& window : windows) pool_.Link(archive, window);
    for (size_t i = windows.size(); i < stored; ++i) WindowPool::SkipLink(archive);
  }
}

Window* RehearsalBuffer::Draw() {
  size_t shelf = 0;
  if (shelves_.size() > 1 && random_.Below(kClassShare) == 0) shelf = 1 + random_.Below(shelves_.size() - 1);
  const auto& windows = shelves_[shelves_[shelf].windows.empty() ? 0 : shelf].windows;
  return windows.empty() ? nullptr : windows[random_.Below(windows.size())];
}

}  // namespace tidemill
