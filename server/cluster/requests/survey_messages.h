// What workers tell each other for a survey of the whole fleet.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "cluster/messages.h"
#include "learn/fleet/survey.h"

namespace tidemill::cluster {

template <typename Enum>
void TransferChoice(Archive& archive, Enum& choice, Enum last) {
  auto number = static_cast<uint8_t>(choice);
  archive.Within(number, 0, static_cast<int64_t>(last));
  choice = static_cast<Enum>(number);
}

// Whether there is one.
template <typename T>
bool TransferPresence(Archive& archive, std::optional<T>& value) {
  bool present = value.has_value();
  archive(present);
  if (present && archive.reading()) value.emplace();
  return present;
}

// For the devices of some partitions.
struct SurveyQuestion {
  void Transfer(Archive& archive) {
    archive(session, number, partitions);
    TransferChoice(archive, survey.kind, Survey::Kind::kSum);
    TransferChoice(archive, survey.order, DeviceOrder::kOpenIncidents);
    auto& [names, pattern, search, with_incidents, seen_since, not_seen_since] = survey.selection;
    archive(names, pattern, search, with_incidents, seen_since, not_seen_since, survey.reverse);
    archive.Within(survey.limit, 1, DeviceQuery::kLargestPage);
    archive.Within(survey.step, 0, kNever);
    if (TransferPresence(archive, survey.after)) archive(survey.after->rank, survey.after->device);
  }

  uint64_t session = 0, number = 0;
  std::vector<int32_t> partitions;
  Survey survey;
};

inline void Transfer(Archive& archive, FleetFindings::Row& row) {
  auto& [summary, latest, history] = row.detail;
  archive(row.key.rank, row.key.device, row.present, summary.device, summary.last_seen, summary.spacing, summary.error,
          summary.mae_ratio, summary.anomaly, summary.open_incidents, history.step, history.times, history.values);
  if (TransferPresence(archive, latest)) Transfer(archive, *latest);
}

inline void Transfer(Archive& archive, FleetFindings& findings) {
  archive(findings.selected, findings.following, findings.summed, findings.stale, findings.left_out_count,
          findings.unknown);
  findings.rows.resize(archive.Count(findings.rows.size(), 64));
  for (FleetFindings::Row& row : findings.rows) Transfer(archive, row);
  findings.left_out.resize(archive.Count(findings.left_out.size(), 8));
  for (auto& [device, reason] : findings.left_out) archive(device, reason);

  std::vector<Nanos> times;
  times.reserve(findings.sums.size());
  for (const auto& [time, targets] : findings.sums) times.push_back(time);
  archive(times);
  for (const Nanos time : times) {
    std::vector<FleetFindings::Sum>& targets = findings.sums[time];
    targets.resize(archive.Count(targets.size(), sizeof(FleetFindings::Sum)));
    for (FleetFindings::Sum& sum : targets)
      archive(sum.count, sum.value, sum.below, sum.above, sum.squares_below, sum.squares_above);
  }
}

struct SurveyAnswer {
  void Transfer(Archive& archive) {
    auto code = static_cast<uint8_t>(status.code());
    std::string text = Message(status);
    archive(shape, whole, code, text);
    status = {static_cast<absl::StatusCode>(code), text};
    cluster::Transfer(archive, findings);
  }

  uint64_t shape = 0;
  bool whole = false;  // whether the worker served all of the partitions, from start to end
  absl::Status status;
  FleetFindings findings;
};

// An answer may be larger than a message. With no pieces, this says that the worker is still at it.
struct SurveyPiece {
  void Transfer(Archive& archive) { archive(number, worker, index, pieces, bytes); }

  uint64_t number = 0;
  int32_t worker = 0;
  uint32_t index = 0, pieces = 0;
  std::string bytes;
};

}  // namespace tidemill::cluster
