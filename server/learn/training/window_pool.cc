#include "learn/training/window_pool.h"

#include <utility>

#include "base/sample.h"

namespace tidemill {

WindowPool::WindowPool(const BackendOptions& options, size_t kept_size)
    : inputs_size_(options.network.sequences() ? 0 : options.window * kept_size),
      tokens_size_(options.network.sequences() ? 0 : static_cast<size_t>(options.window) * options.network.tokens) {}

Window& WindowPool::Open(int32_t start) {
  if (free_windows_.empty()) {
    free_windows_.push_back(&windows_.emplace_back(Window{.number = static_cast<uint32_t>(windows_.size())}));
  }
  Window& window = *free_windows_.back();
  free_windows_.pop_back();
  window.start = start;
  window.length = window.steps = window.untrained = window.awaited = 0;
  window.references = 1;
  window.epoch = epoch_;
  window.shelves = 0;
  window.inputs.resize(inputs_size_);
  window.tokens.resize(tokens_size_);
  window.truth.assign(truth_size_, static_cast<float>(kMissing));
  return window;
}

void WindowPool::Release(Window& window) {
  if (--window.references > 0) return;
  WillChange(window);
  ReturnSlot(window.start);
  // A whole sequence is written at once, and may be large.
  (inputs_size_ > 0 ? released_windows_ : free_windows_).push_back(&window);
}

int32_t WindowPool::TakeSlot() {
  if (free_slots_.empty()) return slots_++;
  const int32_t slot = free_slots_.back();
  free_slots_.pop_back();
  return slot;
}

void WindowPool::ReturnSlot(int32_t slot) {
  if (slot != kZeroState) returned_slots_.push_back(slot);
}

void WindowPool::PlanSubmitted() {
  free_slots_.insert(free_slots_.end(), returned_slots_.begin(), returned_slots_.end());
  returned_slots_.clear();
  free_windows_.insert(free_windows_.end(), released_windows_.begin(), released_windows_.end());
  released_windows_.clear();
}

void WindowPool::BeginSnapshot(std::function<void(Window&)> save) {
  save_ = std::move(save);
  ++epoch_;
  unsaved_ = windows_.size();
}

bool WindowPool::SaveNext() {
  if (unsaved_ == 0) return false;
  if (Window& window = windows_[--unsaved_]; window.references > 0) WillChange(window);
  return true;
}

void WindowPool::Link(Archive& archive, Window*& window) {
  uint32_t number = archive.reading() ? 0 : window->number;
  archive(number);
  if (linked_ != nullptr) linked_->push_back(window);
  if (!archive.reading()) return;
  window = &Restored(number);
  ++window->references;
}

void WindowPool::SkipLink(Archive& archive) {
  uint32_t number = 0;
  archive(number);
}

Window& WindowPool::Restored(uint32_t number) {
  Window*& window = restored_[number];
  if (window == nullptr) window = &Open(kZeroState);
  return *window;
}

bool WindowPool::EndRestore() {
  bool whole = true;
  for (const auto& [number, window] : std::exchange(restored_, {})) {
    whole &= window->length > 0;
    Release(*window);
  }
  return whole;
}

}  // namespace tidemill
