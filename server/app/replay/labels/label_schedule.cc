#include "app/replay/labels/label_schedule.h"

#include <absl/strings/numbers.h>

#include "base/status.h"
#include "formats/text/time_text.h"

namespace tidemill {
namespace {

// One wild timestamp must not release the labels of a device's whole future.
constexpr Nanos kLeap = 30 * kDay;

// `labels` holds pairs of a key and a label, in order.
template <typename Labels>
void TransferLabels(Archive& archive, const std::string& device, Labels& labels) {
  const size_t count = archive.Count(labels.size());
  auto written = labels.begin();
  for (size_t i = 0; i < count && archive.ok(); ++i) {
    std::pair<std::remove_const_t<typename Labels::value_type::first_type>, Label> entry;
    if (!archive.reading()) entry = *written++;
    entry.second.device = device;
    archive(entry.first, entry.second.id, entry.second.time, entry.second.values);
    if (archive.reading()) labels.insert(labels.end(), std::move(entry));
  }
}

}  // namespace

absl::StatusOr<LabelDelay> LabelDelay::Parse(std::string_view text) {
  if (uint32_t count = 0; absl::SimpleAtoi(ToAbsl(text), &count)) return LabelDelay{.samples = count};
  const absl::StatusOr<Nanos> time = ParseDuration(text);
  if (time.ok()) return LabelDelay{.time = *time};
  return absl::InvalidArgumentError("--label-delay takes a number of samples or a length of time, and " +
                                    Message(time.status()));
}

bool LabelSchedule::Device::Believes(Nanos time) const {
  if (time == kNoTime) return false;
  return (clock != kNoTime && Between(clock, time) <= kLeap) || (leap != kNoTime && time >= leap);
}

LabelSchedule::Device& LabelSchedule::Find(const std::string& name) {
  Device*& device = by_name_[name];
  if (device == nullptr) device = &devices_.emplace_back(Device{.name = name});
  return *device;
}

void LabelSchedule::Add(Label label) {
  Device& device = Find(label.device);
  if (label.time == kNoTime) {
    std::string id = label.id;
    device.by_id.emplace(std::move(id), std::move(label));
  } else {
    const Nanos due = Later(label.time, delay_.time);
    device.by_time.emplace(due, std::move(label));
  }
}

void LabelSchedule::Start(Device& device, Nanos time, Label label) {
  if (delay_.time > 0) {
    device.by_time.emplace(time == kNoTime ? kNever : Later(time, delay_.time), std::move(label));
  } else {
    device.by_count.emplace_back(device.samples + delay_.samples, std::move(label));
  }
}

absl::Status LabelSchedule::ApplyDue(Device& device, Nanos time) {
  while (!device.by_time.empty() && device.by_time.begin()->first <= time) {
    auto due = device.by_time.extract(device.by_time.begin());
    device.by_count.emplace_back(device.samples + delay_.samples, std::move(due.mapped()));
  }
  for (; !device.by_count.empty() && device.by_count.front().first <= device.samples; device.by_count.pop_front()) {
    TIDEMILL_RETURN_IF_ERROR(apply_(device.by_count.front().second));
  }
  return absl::OkStatus();
}

absl::Status LabelSchedule::BeforeSample(const Sample& sample) {
  if (!sample.problem.empty()) return absl::OkStatus();
  Device& device = Find(sample.device);
  // A label that is due at the sample's very time may be about that sample.
  return device.Believes(sample.time) ? ApplyDue(device, Later(sample.time, -1)) : absl::OkStatus();
}

absl::Status LabelSchedule::AfterSample(const Sample& sample, const std::string& id, const std::vector<double>& label) {
  Device& device = Find(sample.device);
  ++device.samples;
  const bool believed = device.Believes(sample.time);
  if (believed) device.clock = sample.time;
  device.leap = believed ? kNoTime : sample.time;

  if (!label.empty()) Start(device, sample.time, {.device = sample.device, .id = id, .values = label});
  while (auto waiting = device.by_id.extract(id)) Start(device, sample.time, std::move(waiting.mapped()));
  return ApplyDue(device, device.clock);
}

absl::StatusOr<bool> LabelSchedule::Presume(const std::string& name, Nanos time, uint64_t missed) {
  Device& device = Find(name);
  device.samples += missed;
  TIDEMILL_RETURN_IF_ERROR(ApplyDue(device, time));
  return !device.by_count.empty() || (time != kNoTime && !device.by_time.empty());
}

void LabelSchedule::Transfer(Archive& archive) {
  const size_t count = archive.Count(devices_.size());
  for (size_t i = 0; i < count && archive.ok(); ++i) {
    std::string name = archive.reading() ? "" : devices_[i].name;
    archive(name);
    Device& device = Find(name);
    archive(device.clock, device.leap, device.samples);
    TransferLabels(archive, name, device.by_id);
    TransferLabels(archive, name, device.by_time);
    TransferLabels(archive, name, device.by_count);
  }
}

absl::Status LabelSchedule::Finish() {
  for (const Device& device : devices_) {
    for (const auto& [count, label] : device.by_count) TIDEMILL_RETURN_IF_ERROR(apply_(label));
    for (const auto& [time, label] : device.by_time) TIDEMILL_RETURN_IF_ERROR(apply_(label));
    for (const auto& [id, label] : device.by_id) TIDEMILL_RETURN_IF_ERROR(apply_(label));
  }
  by_name_.clear();
  devices_.clear();
  return absl::OkStatus();
}

}  // namespace tidemill
