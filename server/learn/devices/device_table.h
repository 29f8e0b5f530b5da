#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/archive.h"
#include "learn/devices/device_state.h"
#include "learn/devices/prefetch.h"

namespace tidemill {

// How far a walk through a table has got. Only the table changes it.
struct DeviceScan {
  size_t unvisited = 0;
  absl::flat_hash_set<uint64_t> moved;  // the serials of those that a removal has put in its way again
};

// A model's devices, which stay where they are until they are removed.
//
// How long one has been idle is told by a clock of the table's own, which only Advance moves. So nothing expires
// because the service was down, the wall clock was set, or an old checkpoint was loaded.
class DeviceTable {
 public:
  explicit DeviceTable(std::function<DeviceState()> make) : make_(std::move(make)) {}

  size_t size() const { return devices_.size(); }
  DeviceState& operator[](size_t place) { return *devices_[place]; }
  // One that has had no sample, and is in no table.
  DeviceState Blank() const { return make_(); }
  DeviceState* Find(const std::string& name) const;
  [[gnu::flatten]] void PrefetchToFind(const std::string& name) const {
    by_name_.prefetch(name);
    KeepPrefetches();
  }
  DeviceState& Add(const std::string& name);
  void Remove(DeviceState& device);

  void NoteSample(const DeviceState& device) { times_[device.place].last_seen = clock_; }
  void PrefetchToNote(const DeviceState& device) const { PrefetchOne(&times_[device.place]); }
  // Begins a search for the devices that have been idle for `expiry`, and moves the clock.
  void Advance(Nanos elapsed, Nanos expiry);
  // The next of them, or null.
  DeviceState* NextIdle();

  // When its next row is to be closed, or kNever.
  void SetDue(const DeviceState& device, Nanos time);
  Nanos due(const DeviceState& device) const { return times_[device.place].due; }
  // The next device whose row is due by `now`, or null. Calls with the same `now` go on with one search.
  DeviceState* NextDue(Nanos now);
  // Makes the search come to the device that it last gave once more.
  void FindAgain() { ++unscanned_; }
  Nanos earliest_due() const { return unscanned_ > 0 ? scan_time_ : earliest_due_; }

  // A walk that comes once to each device that is there throughout, whatever is added and removed between its steps.
  std::shared_ptr<DeviceScan> BeginScan();
  bool Began(const DeviceScan& scan) const;
  // Null at the end.
  const DeviceState* Next(DeviceScan& scan) const;

  // As in WindowPool.
  void BeginSnapshot(std::function<void(DeviceState&)> save);
  void WillChange(DeviceState& device) {
    if (device.epoch == epoch_) return;
    device.epoch = epoch_;
    save_(device);
  }
  bool SaveNext();

  void Transfer(Archive& archive) {
    archive(next_serial_, clock_, idle_since_, unsearched_, earliest_due_, scan_time_, unscanned_);
  }
  // Its name, its place and its times.
  void Transfer(Archive& archive, DeviceState& device);
  // The device that was stored under `serial`, made if this is its first mention.
  DeviceState& Restored(uint64_t serial);
  // Puts each back in its place, since that is the order in which they expire. False if they do not fit together.
  bool EndRestore();

 private:
  // Apart from the devices, so that a search is quick.
  struct Times {
    Nanos last_seen = 0, due = kNever;
  };

  DeviceState& Make(uint64_t serial);

  std::function<DeviceState()> make_;
  // Searches run from the end, since the last takes the place of one that is removed.
  std::vector<std::unique_ptr<DeviceState>> devices_;
  std::vector<Times> times_;
  absl::flat_hash_map<std::string, DeviceState*> by_name_;
  uint64_t next_serial_ = 0;

  Nanos clock_ = 0, idle_since_ = 0;
  uint64_t unsearched_ = 0;
  Nanos earliest_due_ = kNever, scan_time_ = 0;
  uint64_t unscanned_ = 0;

  std::vector<std::weak_ptr<DeviceScan>> scans_;

  std::function<void(DeviceState&)> save_;
  uint32_t epoch_ = 0;
  size_t unsaved_ = 0;
  absl::flat_hash_map<uint64_t, DeviceState*> restored_;
  std::vector<uint32_t> stored_places_;  // by place
};

}  // namespace tidemill
