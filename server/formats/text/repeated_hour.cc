#include "formats/text/repeated_hour.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/random.h"

namespace tidemill {
namespace {

constexpr size_t kMaxDevices = size_t{1} << 20;
constexpr size_t kReadings = size_t{1} << 16;
// A reading that is no further than this behind its device's newest was overtaken on its way.
constexpr Nanos kOvertaken = 300 * kSecond;

// A reading with no value stands for a whole step.
uint64_t StatedInputs(const Sample& sample) {
  uint64_t stated = 0;
  for (size_t i = 0; i < sample.values.size(); ++i) stated |= uint64_t{!std::isnan(sample.values[i])} << (i % 64);
  for (size_t i = 0; i < sample.categories.size(); ++i)
    stated |= uint64_t{!sample.categories[i].empty()} << (63 - i % 64);
  return stated == 0 ? ~stated : stated;
}

}  // namespace

bool RepeatedHour::MetBefore(const Sample& sample, uint64_t device) {
  uint64_t print = Mix(device + static_cast<uint64_t>(sample.time));
  for (const double value : sample.values) print = Mix(print + std::bit_cast<uint64_t>(value));
  readings_.resize(kReadings);
  return std::exchange(readings_[print % kReadings], print) == print;
}

void RepeatedHour::Resolve(Nanos repeat, Sample& sample, const Unsorted& row) {
  const uint64_t name = StableHash(sample.device, sorting_ ? StableHash(row.series) : 0), stated = StatedInputs(sample);
  if (devices_.size() >= kMaxDevices && !devices_.contains(name)) devices_.clear();
  Device& device = devices_[name];
  // What is a day away belongs to another change of the clocks.
  if (device.newest != kNoTime && std::abs(Between(device.newest, sample.time)) > kDay) device = {};
  if (sorting_ && row.falling) {  // `newest` is then the last row's
    if (device.newest == kNoTime || Later(sample.time, repeat) < device.newest)
      sample.time = Later(sample.time, repeat);
    device.newest = sample.time;
    return;
  }

  const bool again = repeat > 0 && MetBefore(sample, name);
  if (repeat > 0 && device.newest >= sample.time) {
    const Nanos behind = device.newest - sample.time;
    const bool later_is_due = 2 * (behind + std::min(device.spacing, repeat)) > repeat;
    // Only a device that reports about hourly states the same time for both instants, and then for the same inputs.
    const bool later = behind == 0 ? later_is_due && device.spacing < 2 * repeat && (device.stated & stated) != 0
                                   : later_is_due || (behind > kOvertaken && !again);
    if (later) sample.time = Later(sample.time, repeat);
  }

  if (sample.time > device.newest) {
    device = {.newest = sample.time, .spacing = device.newest == kNoTime ? 0 : sample.time - device.newest};
  }
  if (sample.time == device.newest) device.stated |= stated;
}

}  // namespace tidemill
