#include "learn/training/row_runner.h"

#include <algorithm>

#include "base/status.h"

namespace tidemill {

absl::Status RowRunner::Join(const Sample& sample, DeviceState& device, Result& result) {
  OpenRow& row = *device.row;
  const RowKind told = row.open ? RowKind::kRead : RowKind::kQuiet;
  const auto step = [&](const Sample& made, RowKind kind) {
    return step_(made, device, kind == told ? &result : nullptr);
  };
  TIDEMILL_RETURN_IF_ERROR(resampler_.Join(sample, result, resampler_.RowOf(sample, row), row, step));
  devices_.SetDue(device, resampler_.Due(row));
  return absl::OkStatus();
}

absl::Status RowRunner::CloseRow(DeviceState& device, Result& result) {
  result.Clear();
  TIDEMILL_RETURN_IF_ERROR(
      resampler_.CloseNext(*device.row, [&](const Sample& row, RowKind) { return step_(row, device, &result); }));
  result.device = device.latest.device;
  result.time = result.row_time;
  result.inputs = result.row_inputs;
  runner_.AddRepeat(&device, result, /*counted=*/false);
  return go_on_();
}

void RowRunner::HoldLate(const Sample& sample, DeviceState& device, const Result& result) {
  if (resampler_.HoldLate(sample, result, *device.row)) devices_.SetDue(device, resampler_.Due(*device.row));
}

absl::Status RowRunner::CloseDue(Nanos now, size_t most, Reusable<Result>& results) {
  results.Resize(most);  // at once, since they may not move
  size_t closed = 0;
  for (DeviceState* device = nullptr; closed < most && (device = devices_.NextDue(now)) != nullptr;) {
    devices_.WillChange(*device);
    if (device->row == nullptr || !resampler_.HasNext(*device->row)) {
      devices_.SetDue(*device, kNever);
      continue;
    }
    Nanos due = resampler_.Postponed(*device->row, devices_.due(*device), now);
    const auto is_due = [&] { return due <= now && due < kNever; };
    while (is_due() && closed < most) {
      TIDEMILL_RETURN_IF_ERROR(CloseRow(*device, results[closed++]));
      due = std::max(due, resampler_.Due(*device->row));
    }
    devices_.SetDue(*device, due);
    if (is_due()) devices_.FindAgain();
  }
  results.Resize(closed);
  return absl::OkStatus();
}

}  // namespace tidemill
