#include "app/replay/labels/stopped_devices.h"

#include <algorithm>

#include "base/status.h"

namespace tidemill {
namespace {

// A step counts for at most this many of the one before, so that a wild time moves nobody else's clock far.
constexpr Nanos kMostGrowth = 4;
// A device has stopped once it has missed this many samples.
constexpr Nanos kMissedWhenStopped = 4;
constexpr Nanos kLongestStep = 1000 * kDay;

}  // namespace

void StoppedDevices::Note(const std::string& name, Nanos time) {
  const auto [found, is_new] = places_.try_emplace(name, devices_.size());
  if (is_new) devices_.push_back({.name = name, .seen = elapsed_});
  Device& device = devices_[found->second];
  if (time != kNoTime && time < device.presumed) takes_turns_ = true;

  // Rows without times count as a second each.
  const Nanos step = time == kNoTime ? kSecond : device.time == kNoTime ? 0 : Between(device.time, time);
  if (step > 0 && !is_new) {
    const Nanos believed = std::min(step, kMostGrowth * device.step);
    elapsed_ = std::max(elapsed_, Later(device.seen, believed));
    device.step = std::min(believed > 0 ? believed : step, kLongestStep);
    device.gap = std::max(elapsed_ - device.seen, device.gap - device.gap / 8);
  }
  time_ = device.time = time;
  step_ = device.step;
  device.seen = elapsed_;
  device.presumed = kNoTime;
  device.missed = 0;
  device.waits = patience_ > 0 && time != kNoTime;
  if (!std::exchange(device.watched, true)) watched_.push_back(found->second);
}

absl::Status StoppedDevices::LookAtNext() {
  if (watched_.empty()) return absl::OkStatus();
  Device& device = devices_[watched_.front()];
  TIDEMILL_ASSIGN_OR_RETURN(device.watched, LookAt(device));
  if (device.watched) watched_.push_back(watched_.front());
  watched_.pop_front();
  return absl::OkStatus();
}

absl::StatusOr<bool> StoppedDevices::LookAt(Device& device) {
  // Less a step, since `seen` may have been that far behind.
  Nanos silence = Later(elapsed_ - device.seen, -step_);
  if (takes_turns_ && device.time != kNoTime && time_ != kNoTime) {
    silence = std::min(silence, Between(device.time, time_));
  }
  const Nanos gap = device.gap > 0 ? device.gap : step_;
  if (gap == 0 || silence / gap < kMissedWhenStopped) return true;

  const uint64_t missed = std::max<uint64_t>(device.missed, silence / gap);
  const uint64_t newly_missed = missed - std::exchange(device.missed, missed);
  if (device.time != kNoTime) device.presumed = Later(device.time, silence);
  TIDEMILL_ASSIGN_OR_RETURN(const bool held, schedule_.Presume(device.name, device.presumed, newly_missed));
  if (device.waits && silence > patience_) {
    device.waits = false;
    TIDEMILL_RETURN_IF_ERROR(end_waits_(device.name));
  }
  return held || device.waits;
}

absl::Status StoppedDevices::Finish() {
  for (const Device& device : devices_) TIDEMILL_RETURN_IF_ERROR(end_waits_(device.name));
  devices_.clear();
  places_.clear();
  watched_.clear();
  return absl::OkStatus();
}

void StoppedDevices::Transfer(Archive& archive) {
  archive(elapsed_, time_, step_, takes_turns_);
  devices_.resize(archive.Count(devices_.size()));
  for (size_t place = 0; place < devices_.size(); ++place) {
    archive(devices_[place]);
    places_[devices_[place].name] = place;
  }
  watched_.resize(archive.Count(watched_.size()));
  for (uint32_t& place : watched_) archive.Within(place, 0, std::ssize(devices_) - 1);
}

}  // namespace tidemill
