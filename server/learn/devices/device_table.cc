#include "learn/devices/device_table.h"

#include <algorithm>
#include <utility>

#include "base/limits.h"
#include "base/utf8.h"

namespace tidemill {

DeviceState* DeviceTable::Find(const std::string& name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : found->second;
}

DeviceState& DeviceTable::Make(uint64_t serial) {
  DeviceState& device = *devices_.emplace_back(std::make_unique<DeviceState>(make_()));
  device.watch->device = &device;
  device.serial = serial;
  device.place = times_.size();
  device.epoch = epoch_;
  times_.push_back({.last_seen = clock_});
  return device;
}

DeviceState& DeviceTable::Add(const std::string& name) {
  DeviceState& device = Make(next_serial_++);
  device.key = StableHash(name, device.serial);
  device.latest.device = name;
  by_name_.emplace(name, &device);
  return device;
}

void DeviceTable::Remove(DeviceState& device) {
  const uint32_t place = device.place;
  WillChange(*devices_.back());
  for (const std::weak_ptr<DeviceScan>& each : scans_) {
    const std::shared_ptr<DeviceScan> scan = each.lock();
    if (scan == nullptr) continue;
    if (place < scan->unvisited && size() > scan->unvisited) scan->moved.insert(devices_.back()->serial);
    scan->unvisited = std::min(scan->unvisited, size() - 1);
  }
  by_name_.erase(device.latest.device);
  std::swap(devices_[place], devices_.back());
  devices_[place]->place = place;
  times_[place] = times_.back();
  devices_.pop_back();
  times_.pop_back();
  unsearched_ = std::min<uint64_t>(unsearched_, size());
  unscanned_ = std::min<uint64_t>(unscanned_, size());
  unsaved_ = std::min(unsaved_, size());
}

// A device may have been seen just before the clock moves, so it is judged by the clock as it was.
void DeviceTable::Advance(Nanos elapsed, Nanos expiry) {
  idle_since_ = Later(clock_, -expiry);
  clock_ = Later(clock_, elapsed);
  unsearched_ = size();
}

DeviceState* DeviceTable::NextIdle() {
  while (unsearched_ > 0) {
    if (times_[--unsearched_].last_seen <= idle_since_) return devices_[unsearched_].get();
  }
  return nullptr;
}

void DeviceTable::SetDue(const DeviceState& device, Nanos time) {
  times_[device.place].due = time;
  earliest_due_ = std::min(earliest_due_, time);
}

DeviceState* DeviceTable::NextDue(Nanos now) {
  if (std::exchange(scan_time_, now) != now) {
    unscanned_ = size();
    earliest_due_ = kNever;
  }
  while (unscanned_ > 0) {
    const Nanos due = times_[--unscanned_].due;
    if (due <= now) return devices_[unscanned_].get();
    earliest_due_ = std::min(earliest_due_, due);
  }
  return nullptr;
}

std::shared_ptr<DeviceScan> DeviceTable::BeginScan() {
  std::erase_if(scans_, [](const std::weak_ptr<DeviceScan>& scan) { return scan.expired(); });
  auto scan = std::make_shared<DeviceScan>();
  scan->unvisited = size();
  scans_.push_back(scan);
  return scan;
}

bool DeviceTable::Began(const DeviceScan& scan) const {
  return std::ranges::any_of(scans_, [&](const std::weak_ptr<DeviceScan>& own) { return own.lock().get() == &scan; });
}

const DeviceState* DeviceTable::Next(DeviceScan& scan) const {
  constexpr size_t kAhead = 16;  // devices lie all over the heap, and a walk would do little but wait for them
  while (scan.unvisited > 0) {
    const size_t place = --scan.unvisited;
    if (place >= kAhead) {
      const DeviceState& coming = *devices_[place - kAhead];
      __builtin_prefetch(&coming.last_seen);
      __builtin_prefetch(&coming.task);
      __builtin_prefetch(&coming.latest.device);
    }
    if (scan.moved.empty() || scan.moved.erase(devices_[place]->serial) == 0) return devices_[place].get();
  }
  return nullptr;
}

void DeviceTable::BeginSnapshot(std::function<void(DeviceState&)> save) {
  save_ = std::move(save);
  ++epoch_;
  unsaved_ = size();
}

bool DeviceTable::SaveNext() {
  if (unsaved_ == 0) return false;
  WillChange(*devices_[--unsaved_]);
  return true;
}

void DeviceTable::Transfer(Archive& archive, DeviceState& device) {
  std::string& name = device.latest.device;
  uint32_t place = device.place;
  archive(name, place, times_[device.place].last_seen, times_[device.place].due);
  if (!archive.reading()) return;
  stored_places_.resize(size());
  stored_places_[device.place] = place;
  archive.Require(name.size() <= kMaxNameBytes && IsUtf8(name) && by_name_.emplace(name, &device).second);
}

DeviceState& DeviceTable::Restored(uint64_t serial) {
  DeviceState*& device = restored_[serial];
  if (device == nullptr) device = &Make(serial);
  return *device;
}

bool DeviceTable::EndRestore() {
  restored_ = {};
  const std::vector<uint32_t> places = std::exchange(stored_places_, {});
  if (by_name_.size() != size() || std::max(unsearched_, unscanned_) > size()) return false;
  std::vector<std::unique_ptr<DeviceState>> devices(size());
  std::vector<Times> times(size());
  for (size_t i = 0; i < size(); ++i) {
    if (Find(devices_[i]->latest.device) != devices_[i].get()) return false;
    const uint32_t place = devices_[i]->place = places[i];
    if (place >= size() || devices[place] != nullptr) return false;
    devices[place] = std::move(devices_[i]);
    times[place] = times_[i];
  }
  devices_ = std::move(devices);
  times_ = std::move(times);
  return true;
}

}  // namespace tidemill
