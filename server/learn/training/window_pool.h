#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <vector>

#include "base/archive.h"
#include "compute/backend.h"

namespace tidemill {

// A stretch of one device's stream. It is filled in place as samples and their targets arrive, and can be trained on
// at any time. For a sequence network it is one whole sequence with one target, and its `length` is 1.
struct Window {
  int32_t start = kZeroState;  // the slot with the device's state before the first step, which the window owns
  int length = 0;
  int untrained = 0;  // samples whose target has arrived since it was last trained on
  int awaited = 0;    // reasons to expect more steps or targets
  int references = 0;
  uint32_t number = 0;   // its place in the pool
  uint32_t epoch = 0;    // of the last snapshot that has it, or does not need it
  uint64_t shelves = 0;  // a bit for each shelf of the rehearsal buffer that it has been offered to

  std::vector<int16_t> inputs;  // [window, InputEncoder::kept_size()]
  std::vector<int32_t> tokens;  // [window, tokens]
  std::vector<float> truth;     // what the task makes its targets from; NaN until known

  // Of a whole sequence, whose `tokens` are [steps, tokens], followed for next_token by the one to predict.
  int steps = 0;
  std::vector<float> features;  // [steps, inputs], scaled
};

// Hands out windows and the back end's state slots, and takes them back for reuse.
class WindowPool {
 public:
  WindowPool(const BackendOptions& options, size_t kept_size);

  // Of Window::truth. Call it once, before the first window is made.
  void SetTruthSize(size_t size) { truth_size_ = size; }

  // An empty window with one reference. It takes over the slot `start`.
  Window& Open(int32_t start);
  // An empty window for one whole sequence, which the caller awaits.
  Window& OpenSequence() {
    Window& window = Open(kZeroState);
    window.length = window.awaited = 1;
    return window;
  }
  // Drops one reference.
  void Release(Window& window);

  int32_t TakeSlot();
  void ReturnSlot(int32_t slot);
  // Slots and windows are reused only from the next plan on, since the runs of one plan may not share any slot, and its
  // steps have yet to be written to their windows.
  void PlanSubmitted();
  int32_t slots() const { return slots_; }

  size_t size() const { return windows_.size() - free_windows_.size() - released_windows_.size(); }

  // From now on, each window that is now in use goes to `save` once: before it changes, or at SaveNext.
  void BeginSnapshot(std::function<void(Window&)> save);
  // Must come before any change to a window, other than to `awaited` and `references`.
  void WillChange(Window& window) {
    if (window.epoch == epoch_) return;
    window.epoch = epoch_;
    save_(window);
  }
  // False once all are saved.
  bool SaveNext();

  // Stores which window is meant. Reading takes a reference to it, and makes it if this is its first mention.
  void Link(Archive& archive, Window*& window);
  // While `linked` is not null, Link adds to it each window that it writes.
  void NoteLinks(std::vector<Window*>* linked) { linked_ = linked; }
  // Reads past what Link wrote.
  static void SkipLink(Archive& archive);
  // The window that was stored under `number`, which is kept until EndRestore.
  Window& Restored(uint32_t number);
  // False if a window that was mentioned is still empty.
  bool EndRestore();

 private:
  size_t inputs_size_, tokens_size_, truth_size_ = 0;
  std::deque<Window> windows_;
  std::vector<Window*> free_windows_, released_windows_;
  int32_t slots_ = 0;
  std::vector<int32_t> free_slots_, returned_slots_;

  std::function<void(Window&)> save_;
  uint32_t epoch_ = 0;
  size_t unsaved_ = 0;  // windows from this number on have been saved
  absl::flat_hash_map<uint32_t, Window*> restored_;
  std::vector<Window*>* linked_ = nullptr;
};

}  // namespace tidemill
