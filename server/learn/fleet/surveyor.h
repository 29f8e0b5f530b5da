#pragma once

#include "learn/devices/device_table.h"
#include "learn/fleet/survey.h"
#include "learn/roles.h"
#include "learn/tasks/task.h"

namespace tidemill {

// Goes through a learner's devices for a survey. It keeps no index, so samples pay nothing for it, and it takes memory
// only for the answer.
class Surveyor final : public Surveying {
 public:
  // All must outlive it.
  Surveyor(const Schema& schema, Streaming& learner, DeviceTable& devices, const Task& task, const IncidentWatch& watch)
      : schema_(schema), learner_(learner), devices_(devices), task_(task), watch_(watch) {}

  absl::StatusOr<bool> ContinueSurvey(Nanos until, SurveyProgress& progress) override;

 private:
  // Each does a little of its stage.
  absl::Status ScanSome(SurveyProgress& progress);
  absl::Status ReadName(SurveyProgress& progress);
  absl::Status ReadRow(SurveyProgress& progress);

  absl::Status Consider(const DeviceState& device, SurveyProgress& progress);
  int64_t RankOf(const DeviceState& device, const Survey& survey) const;
  absl::Status AddToSum(const DeviceState& device, SurveyProgress& progress);
  DeviceSummary SummaryOf(const DeviceState& device) const;
  DeviceHistory HistoryOf(const DeviceState& device) const;

  const Schema& schema_;
  Streaming& learner_;
  DeviceTable& devices_;
  const Task& task_;
  const IncidentWatch& watch_;
};

}  // namespace tidemill
