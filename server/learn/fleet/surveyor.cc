#include "learn/fleet/surveyor.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "base/device_pattern.h"
#include "base/status.h"

namespace tidemill {
namespace {

// Between two looks at the clock. A forecast may have to be made again, which takes far longer than a summary.
constexpr int kScannedAtOnce = 256, kSummedAtOnce = 1;
// Times of a sum, times its targets, unless a few horizons are more.
constexpr size_t kMostSums = 16384, kHorizonsInASum = 4;
constexpr int64_t kUnranked = INT64_MAX;

// State from before version 3 has only the time of its latest step.
Nanos LastSeen(const DeviceState& device) {
  return device.last_seen != kNoTime ? device.last_seen : device.latest.time;
}

bool ContainsInAnyCase(const std::string& name, const std::string& part) {
  const auto lower = [](char letter) { return absl::ascii_tolower(static_cast<unsigned char>(letter)); };
  return !std::ranges::search(name, part, {}, lower, lower).empty();
}

bool Selects(const DeviceSelection& selection, const DeviceState& device) {
  if (selection.with_incidents && device.watch->open.empty()) return false;
  if (selection.seen_since != kNoTime && LastSeen(device) < selection.seen_since) return false;
  if (selection.not_seen_since != kNoTime && LastSeen(device) >= selection.not_seen_since) return false;
  const std::string& name = device.latest.device;
  return (selection.search.empty() || ContainsInAnyCase(name, selection.search)) &&
         (selection.pattern.empty() || NameMatches(selection.pattern, name));
}

// The bits of numbers that are not negative rise as they do.
int64_t AsRank(double figure) { return figure >= 0 ? std::bit_cast<int64_t>(figure + 0.0) : kUnranked; }

// Leaves the first `limit` of the leading devices, with the last of them at the end.
void KeepLeading(SurveyProgress& progress) {
  const Survey& survey = progress.survey;
  std::vector<OrderKey>& leading = progress.leading;
  if (leading.size() <= survey.limit) return;
  std::ranges::nth_element(leading, leading.begin() + survey.limit - 1,
                           [&](const OrderKey& a, const OrderKey& b) { return survey.Precedes(a.rank, a.device, b); });
  leading.resize(survey.limit);
  progress.cutoff = leading.back();
}

void EndScan(SurveyProgress& progress) {
  progress.scanned = true;
  KeepLeading(progress);
  std::ranges::sort(progress.leading, [&](const OrderKey& a, const OrderKey& b) {
    return progress.survey.Precedes(a.rank, a.device, b);
  });
  for (OrderKey& key : progress.leading) progress.findings.rows.push_back({.key = std::move(key)});
}

Nanos StartOfPeriod(Nanos time, Nanos length) {
  if (length == 0) return time;
  const Nanos past = time % length;
  return Later(time, past < 0 ? -(past + length) : -past);
}

// One device's part in a sum: the mean of the numbers from `first` to before `end`.
FleetFindings::Sum MeanOfSteps(const Result& result, size_t first, size_t end) {
  double count = 0, value = 0, below = 0, above = 0;
  for (size_t at = first; at < end; ++at) {
    if (!std::isfinite(result.values[at] + result.lower[at] + result.upper[at])) continue;
    count += 1;
    value += result.values[at];
    below += result.values[at] - result.lower[at];
    above += result.upper[at] - result.values[at];
  }
  if (count == 0) return {};
  below /= count;
  above /= count;
  return {1, value / count, below, above, below * below, above * above};
}

// Returns whether any of it counted.
bool AddForecast(const Result& result, size_t targets, Nanos period, FleetFindings& findings) {
  const std::vector<Nanos>& times = result.forecast_times;
  bool counted = false;
  for (size_t first = 0, end = 0; first < times.size(); first = end) {
    const Nanos time = StartOfPeriod(times[first], period);
    while (end < times.size() && StartOfPeriod(times[end], period) == time) ++end;
    std::vector<FleetFindings::Sum>* sums = nullptr;
    for (size_t target = 0; target < targets; ++target) {
      const FleetFindings::Sum own = MeanOfSteps(result, target * times.size() + first, target * times.size() + end);
      if (own.count == 0) continue;
      if (sums == nullptr) sums = &findings.sums.try_emplace(time, targets).first->second;
      (*sums)[target].Add(own);
      counted = true;
    }
  }
  return counted;
}

// Drops the times before the first value.
void TrimHistory(DeviceHistory& history) {
  const size_t length = history.times.size();
  size_t first = length;
  for (size_t at = 0; at < history.values.size(); ++at) {
    if (!std::isnan(history.values[at])) first = std::min(first, at % length);
  }
  std::vector<double> kept;
  for (size_t at = 0; at < history.values.size(); ++at) {
    if (at % length >= first) kept.push_back(history.values[at]);
  }
  history.values = std::move(kept);
  history.times.erase(history.times.begin(), history.times.begin() + first);
}

}  // namespace

absl::StatusOr<bool> Surveyor::ContinueSurvey(Nanos until, SurveyProgress& progress) {
  TIDEMILL_RETURN_IF_ERROR(learner_.Drain());
  if (progress.scan == nullptr || !devices_.Began(*progress.scan)) {
    progress = {.survey = std::move(progress.survey), .own = std::move(progress.own), .scan = devices_.BeginScan()};
  }
  do {
    if (!progress.scanned) {
      TIDEMILL_RETURN_IF_ERROR(progress.survey.selection.names.empty() ? ScanSome(progress) : ReadName(progress));
    } else if (progress.rows_read < progress.findings.rows.size()) {
      TIDEMILL_RETURN_IF_ERROR(ReadRow(progress));
    } else {
      return true;
    }
  } while (SteadyTime() < until);
  return false;
}

absl::Status Surveyor::ScanSome(SurveyProgress& progress) {
  for (int left = progress.survey.kind == Survey::Kind::kSum ? kSummedAtOnce : kScannedAtOnce; left > 0; --left) {
    const DeviceState* const device = devices_.Next(*progress.scan);
    if (device == nullptr) {
      EndScan(progress);
      break;
    }
    if (!progress.own || progress.own(device->latest.device)) TIDEMILL_RETURN_IF_ERROR(Consider(*device, progress));
  }
  return absl::OkStatus();
}

absl::Status Surveyor::ReadName(SurveyProgress& progress) {
  const std::vector<std::string>& names = progress.survey.selection.names;
  const std::string& name = names[progress.names_read++];
  if (!progress.own || progress.own(name)) {
    const DeviceState* const device = devices_.Find(name);
    if (device != nullptr) TIDEMILL_RETURN_IF_ERROR(Consider(*device, progress));
    if (device == nullptr && progress.survey.kind == Survey::Kind::kSum) {
      progress.findings.LeaveOut(name, "there is no such device");
    } else if (device == nullptr || (progress.survey.kind == Survey::Kind::kResults && !device->stepped())) {
      progress.findings.unknown.push_back(name);
    }
  }
  if (progress.names_read == names.size()) EndScan(progress);
  return absl::OkStatus();
}

absl::Status Surveyor::Consider(const DeviceState& device, SurveyProgress& progress) {
  const Survey& survey = progress.survey;
  if (!Selects(survey.selection, device) || (survey.kind == Survey::Kind::kResults && !device.stepped()))
    return absl::OkStatus();
  ++progress.findings.selected;
  if (survey.kind == Survey::Kind::kSum) return AddToSum(device, progress);

  const int64_t rank = RankOf(device, survey);
  const std::string& name = device.latest.device;
  const std::optional<OrderKey>& after = survey.after;
  if (after && (survey.Precedes(rank, name, *after) || name == after->device)) return absl::OkStatus();
  ++progress.findings.following;
  if (progress.cutoff && !survey.Precedes(rank, name, *progress.cutoff)) return absl::OkStatus();
  progress.leading.push_back({rank, name});
  if (progress.leading.size() >= size_t{2} * survey.limit) KeepLeading(progress);
  return absl::OkStatus();
}

int64_t Surveyor::RankOf(const DeviceState& device, const Survey& survey) const {
  int64_t rank = 0;
  switch (survey.order) {
    case DeviceOrder::kName:
      return 0;
    case DeviceOrder::kLastSeen:
      rank = LastSeen(device) == kNoTime ? kUnranked : std::clamp(LastSeen(device), -kUnranked + 1, kUnranked - 1);
      break;
    case DeviceOrder::kError:
      rank = AsRank(task_.ErrorAgainstUsual(device));
      break;
    case DeviceOrder::kMaeRatio:
      rank = AsRank(task_.ErrorAgainstBaseline(device));
      break;
    case DeviceOrder::kOpenIncidents:
      rank = std::ssize(device.watch->open);
      break;
  }
  return rank == kUnranked || survey.reverse ? rank : -rank;
}

absl::Status Surveyor::AddToSum(const DeviceState& device, SurveyProgress& progress) {
  FleetFindings& findings = progress.findings;
  const std::string& name = device.latest.device;
  Result result;
  if (device.stepped()) {
    TIDEMILL_ASSIGN_OR_RETURN(result, learner_.Predict(name, {}));
  }
  const size_t outputs = schema_.outputs(), targets = schema_.targets.size();
  const bool whole =
      result.values.size() == outputs && result.lower.size() == outputs && result.upper.size() == outputs;
  if (whole && std::ssize(result.forecast_times) != schema_.horizon) {
    findings.LeaveOut(name, "its forecast has no times yet");
  } else if (!whole || !AddForecast(result, targets, progress.survey.step, findings)) {
    findings.LeaveOut(name, "it has no forecast yet");
  } else {
    ++findings.summed;
    if (result.stale) ++findings.stale;
  }
  const size_t most = std::max(kMostSums, kHorizonsInASum * outputs) / targets;
  if (findings.sums.size() <= most) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the forecasts are for more than ", most,
                   " different times; give the sum a longer step, or take only the devices seen since some time"));
}

absl::Status Surveyor::ReadRow(SurveyProgress& progress) {
  FleetFindings::Row& row = progress.findings.rows[progress.rows_read++];
  const Survey::Kind kind = progress.survey.kind;
  const DeviceState* const device = devices_.Find(row.key.device);
  if (device == nullptr || (kind == Survey::Kind::kResults && !device->stepped())) return absl::OkStatus();
  row.present = true;
  row.detail.summary = SummaryOf(*device);
  if (kind == Survey::Kind::kSummaries || !device->stepped()) return absl::OkStatus();
  TIDEMILL_ASSIGN_OR_RETURN(row.detail.latest, learner_.Predict(row.key.device, {}));
  if (kind == Survey::Kind::kDetails && schema_.kind().forecasts()) row.detail.history = HistoryOf(*device);
  return absl::OkStatus();
}

DeviceSummary Surveyor::SummaryOf(const DeviceState& device) const {
  return {.device = device.latest.device,
          .last_seen = LastSeen(device),
          .spacing = device.clock.spacing(),
          .error = task_.ErrorAgainstUsual(device),
          .mae_ratio = task_.ErrorAgainstBaseline(device),
          .anomaly = device.latest.anomaly,
          .open_incidents = static_cast<uint32_t>(device.watch->open.size())};
}

// The seasons' past is the finer. The watch's hours serve where that is lacking, or has only just begun.
DeviceHistory Surveyor::HistoryOf(const DeviceState& device) const {
  const std::vector<size_t> columns = schema_.target_columns();
  DeviceHistory seasonal = task_.Past(device), hourly = watch_.PastHours(*device.watch, columns);
  TrimHistory(seasonal);
  TrimHistory(hourly);
  if (!seasonal.times.empty() && (hourly.times.empty() || seasonal.times.front() <= Later(hourly.times.front(), kDay)))
    return seasonal;
  if (!hourly.times.empty() || device.latest.time == kNoTime) return hourly;
  DeviceHistory latest{.times = {device.latest.time}};
  for (const size_t column : columns) latest.values.push_back(device.latest.inputs[column]);
  return latest;
}

}  // namespace tidemill
