#pragma once

#include <absl/container/flat_hash_set.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <span>
#include <vector>

#include "base/clock.h"
#include "learn/training/training_schedule.h"

namespace tidemill {

// The last `max_waiting` samples that a label may yet come for, in order of arrival. One waits for its first label, and
// is then settled: kept so that the label can be corrected. Each has a number, counted from 1, and is found by its id
// or along its device's list. It holds on to its window until it is removed.
class WaitingSamples {
 public:
  static constexpr uint64_t kNone = 0;
  // Where a label came from. Stored state has these numbers. Any higher one stands for the time of an event.
  static constexpr uint16_t kWaiting = 0, kDefault = 1, kOwn = 2;
  static constexpr uint32_t kUnscored = UINT32_MAX;

  // One device's, from old to new.
  struct List {
    uint64_t oldest = kNone, newest = kNone, oldest_waiting = kNone;
    uint64_t device = 0;      // its serial
    uint32_t steps_back = 0;  // entries whose time is before that of the one before
    bool stopped = false;     // the device is known to have sent its last; not stored
  };
  struct Entry {
    uint64_t key = 0;  // from its device and id
    Nanos time = kNoTime, arrival = kNoTime;
    Window* window = nullptr;
    List* list = nullptr;  // null once removed
    uint16_t step = 0;
    uint16_t source = kWaiting;
    uint32_t scored = kUnscored;    // the scoreboard's age at the time
    uint32_t older = 0, newer = 0;  // how many numbers away its list's neighbours are; 0 for none
  };

  // `options` and `schedule` must outlive it.
  WaitingSamples(const LearnerOptions& options, size_t prediction_size, TrainingSchedule& schedule);
  WaitingSamples(const WaitingSamples&) = delete;
  WaitingSamples& operator=(const WaitingSamples&) = delete;

  // The sample that must be removed before the next Add, or kNone.
  uint64_t InTheWay() const { return entries_.size() == capacity_ ? oldest_ : kNone; }
  // `entry.list` must stay where it is while it has entries.
  uint64_t Add(const Entry& entry);
  // Ends its wait if it has not ended, and notes its label.
  void Settle(uint64_t number, uint16_t source, std::span<const double> label);
  // Does nothing to one that has been removed.
  void NoteScored(uint64_t number, uint32_t age);
  void Remove(uint64_t number);

  uint64_t Find(uint64_t key) const;
  // Those of `list` with times from `first` to `last`, the newest first.
  std::vector<uint64_t> During(const List& list, Nanos first, Nanos last) const;
  uint64_t oldest() const { return entries_.empty() ? kNone : oldest_; }
  uint64_t oldest_waiting() const { return waiting_ > 0 ? oldest_waiting_ : kNone; }
  size_t waiting() const { return waiting_; }
  size_t settled() const { return settled_; }
  const Entry& operator[](uint64_t number) const { return entries_[number - oldest_]; }

  // These outlast their sample, whose answer may still be on its way, until FreeBefore is given a horizon() from after
  // its removal.
  std::span<double> PredictionOf(uint64_t number) { return NumbersOf(number).first(prediction_size_); }
  std::span<double> LabelOf(uint64_t number) { return NumbersOf(number).subspan(prediction_size_); }
  uint64_t horizon() const { return oldest_; }
  void FreeBefore(uint64_t horizon);

  // Once read, each is as many samples old as it was. Those too old for a smaller max_waiting are left out.
  void Transfer(Archive& archive, const std::function<List&(uint64_t device)>& list_of);
  // One device's, to or from another learner. Reading pushes out the oldest if it must.
  void Move(Archive& archive, List& list);

 private:
  struct Key {
    uint64_t value;
  };
  // The index holds only the low half of each number, and reads its key from the entry.
  struct ByKey {
    using is_transparent = void;
    const WaitingSamples* samples;

    static size_t Of(Key key) { return key.value; }
    size_t Of(uint32_t low) const { return (*samples)[samples->Whole(low)].key; }
    size_t operator()(auto either) const { return Of(either); }
    bool operator()(auto one, auto other) const { return Of(one) == Of(other); }
  };

  Entry& At(uint64_t number) { return entries_[number - oldest_]; }
  uint64_t next() const { return oldest_ + entries_.size(); }
  uint64_t Whole(uint32_t low) const { return oldest_ + static_cast<uint32_t>(low - oldest_); }
  uint64_t Older(uint64_t number) const { return (*this)[number].older == 0 ? kNone : number - (*this)[number].older; }
  uint64_t Newer(uint64_t number) const { return (*this)[number].newer == 0 ? kNone : number + (*this)[number].newer; }
  uint32_t StepsBack(uint64_t older, uint64_t newer) const;
  std::span<double> NumbersOf(uint64_t number);
  // The caller has taken hold of its window.
  uint64_t Insert(const Entry& entry);
  void EndWait(uint64_t number);
  void TransferLabel(Archive& archive, Entry& entry, std::span<double> label) const;
  void LinkWindow(Archive& archive, Entry& entry);
  void Read(Archive& archive, size_t count, const std::function<List&(uint64_t device)>& list_of);

  const LearnerOptions& options_;
  TrainingSchedule& schedule_;
  const size_t capacity_, prediction_size_, numbers_size_;
  std::deque<Entry> entries_;  // by number from `oldest_` on, which has not been removed
  uint64_t oldest_ = 1, oldest_waiting_ = kNone;
  size_t waiting_ = 0, settled_ = 0;
  absl::flat_hash_set<uint32_t, ByKey, ByKey> index_{0, ByKey{this}, ByKey{this}};
  std::deque<std::vector<double>> pages_;  // of predictions and labels, from `first_page_` on
  uint64_t first_page_ = 0;
};

}  // namespace tidemill
