#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "learn/devices/device_state.h"
#include "learn/shards/rounds.h"

namespace tidemill {

// What was known of a step when it was staged. By the time that it is answered, its device may have moved on.
struct StepFacts {
  Nanos spacing = 0, confirmed = kNoTime;  // as DeviceClock has them
  double spacings = 1;                     // since the device's last step
  bool query = true;                       // it must change nothing but its own device
  bool training = false, hurried = false;
  // Unless it is a query.
  uint32_t ordinal = 0;  // among the batch's steps of the stream
  Rounds::Place place;
};

// The samples of one plan, on their way from being staged to being answered.
class Batch {
 public:
  struct Entry {
    DeviceState* device = nullptr;  // null for a sample that was rejected
    Result* result = nullptr;
    int32_t row = kNoRow, rows = 0;  // of the plan
    bool counted = false;
    Result* closer = nullptr;  // gets the step's loss, anomaly score and alert too
    StepFacts facts;
  };

  // Empties it. No other batch of the learner has had this `number`.
  void Begin(uint64_t number) {
    number_ = number;
    entries_.clear();
    places_.clear();
    devices_ = counted = stream_steps = 0;
    ends_round = false;
  }

  Entry& Add(DeviceState* device, Result& result, bool is_counted) {
    if (device != nullptr && std::exchange(device->last_batch, number_) != number_) {
      device->place_in_batch = devices_++;
      device->last_row = kNoRow;
    }
    places_.push_back(device != nullptr ? device->place_in_batch : 0);
    counted += is_counted ? 1 : 0;
    Entry& entry = entries_.emplace_back();
    entry.device = device;
    entry.result = &result;
    entry.counted = is_counted;
    return entry;
  }

  const std::vector<Entry>& entries() const { return entries_; }
  // How many different ones its entries are of, and at least 1.
  size_t devices() const { return std::max<size_t>(devices_, 1); }
  // Of the entry's device, among those.
  uint32_t place(size_t entry) const { return places_[entry]; }

  // Lists the entries of one of so many shards, in order. All those of a device go to the same shard.
  void ListShard(size_t shard, size_t shards, std::vector<uint32_t>& list) const {
    const size_t begin = devices() * shard / shards, end = devices() * (shard + 1) / shards;
    list.clear();
    // A device's entries begin no earlier than its place, and with no repeats they end there too.
    for (size_t entry = begin; entry < (places_.size() == devices_ ? end : places_.size()); ++entry) {
      if (places_[entry] >= begin && places_[entry] < end) list.push_back(entry);
    }
  }

  void SizeReadings(size_t rows, size_t inputs) {
    inputs_ = inputs;
    doubles_.resize(std::max(doubles_.size(), 2 * rows * inputs));
    floats_.resize(doubles_.size());
  }
  Readings readings(size_t row) {
    double* const doubles = doubles_.data() + 2 * row * inputs_;
    float* const floats = floats_.data() + 2 * row * inputs_;
    return {doubles, doubles + inputs_, floats, floats + inputs_};
  }

  uint32_t counted = 0;  // entries
  uint32_t stream_steps = 0;
  bool ends_round = false;  // with its last step of the stream

 private:
  uint64_t number_ = 0;
  std::vector<Entry> entries_;
  std::vector<uint32_t> places_;
  uint32_t devices_ = 0;
  size_t inputs_ = 0;
  std::vector<double> doubles_;
  std::vector<float> floats_;
};

}  // namespace tidemill
