#include "learn/training/history_runner.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <atomic>

#include "base/limits.h"
#include "base/status.h"

namespace tidemill {
namespace {

constexpr int kMostQuietRows = 100'000;  // each is a step, so this bounds the work of one query

}  // namespace

uint64_t HistoryRunner::NextNumber() {
  static std::atomic<uint64_t> made = 0;
  return ++made;
}

absl::StatusOr<std::optional<Result>> HistoryRunner::Continue(const std::string& name, std::span<const Sample> history,
                                                              int top_k, size_t count, HistoryProgress& progress) {
  if (progress.learner != number_) {
    if (history.size() > kMaxHistorySamples) {
      return absl::InvalidArgumentError(absl::StrCat("a history may have at most ", kMaxHistorySamples, " samples"));
    }
    TIDEMILL_RETURN_IF_ERROR(rules_.CheckEach(history, "history"));
    if (resampler_.MostQuietRows(history) > kMostQuietRows) {
      return absl::InvalidArgumentError(
          absl::StrCat("a history may span at most ", kMostQuietRows, " quiet rows: send only its newer samples"));
    }
    progress = {number_, 0, std::make_shared<DeviceState>(devices_.Blank())};
  }
  DeviceState& device = *progress.device;
  const auto some = history.subspan(progress.samples, std::min(count, history.size() - progress.samples));
  progress.samples += some.size();
  const bool last = progress.samples == history.size();
  TIDEMILL_RETURN_IF_ERROR(Read(name, some, last, device));
  if (!last) return std::optional<Result>();
  pool_.ReturnSlot(device.slot);
  TIDEMILL_RETURN_IF_ERROR(stager_.FindNextTokens(device, rules_.TopK(top_k), device.latest));
  task_.Recall(device, device.latest);
  return std::optional(std::move(device.latest));
}

absl::Status HistoryRunner::Read(const std::string& name, std::span<const Sample> samples, bool last,
                                 DeviceState& device) {
  const auto step = [&](const Sample& sample, RowKind /*kind*/) {
    stager_.Stage({sample, device, begin_result_(sample, name), Staging::Use::kQuery});
    return runner_.full() ? runner_.Drain() : absl::OkStatus();
  };
  Result reading;
  for (const Sample& sample : samples) {
    reading.time = sample.when();
    reading.id = sample.id;
    rules_.CopyInputs(sample, reading);
    TIDEMILL_RETURN_IF_ERROR(
        device.row == nullptr
            ? step(sample, RowKind::kRead)
            : resampler_.Join(sample, reading, resampler_.RowOf(sample, *device.row), *device.row, step));
  }
  if (last && device.row != nullptr) TIDEMILL_RETURN_IF_ERROR(resampler_.Close(*device.row, step));
  return runner_.Drain();
}

}  // namespace tidemill
