#pragma once

#include <absl/status/status.h>
#include <absl/time/time.h>

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "app/config/config.h"
#include "app/replay/labels/failure_scores.h"
#include "app/replay/labels/label_schedule.h"
#include "app/replay/labels/label_truth.h"
#include "app/replay/labels/stopped_devices.h"
#include "app/replay/replay_command.h"
#include "app/replay/replay_output.h"
#include "learn/roles.h"

namespace tidemill {

// Stands between a replay's rows and its learner, gives the learner each label when production would have, and scores
// the first epoch's incidents against the labels. A model that takes no late labels just gets its rows.
class BacktestLabels {
 public:
  // All must outlive this.
  BacktestLabels(const ReplayArgs& args, const ModelConfig& model, std::optional<LabelDelay> delay, Streaming& learner,
                 Console& console);
  BacktestLabels(const BacktestLabels&) = delete;
  BacktestLabels& operator=(const BacktestLabels&) = delete;

  // Before the first row. It reads --labels.
  absl::Status Begin(const std::optional<Bookmark>& resumed);
  void Mark(Bookmark& bookmark);

  // Feeds the learner. It may take the label off `sample`.
  absl::Status Feed(Sample& sample, Result& result, int epoch);
  // The last word on that row's label, if a report needs it. It may be empty.
  const std::vector<double>& truth() const { return row_truth_; }
  void AddIncidents(std::span<const Incident> records);

  // An epoch ends with these two, in this order.
  absl::Status ApplyRest();
  absl::Status EndWaits() { return stopped_.Finish(); }
  // For each epoch after the first.
  void BeginEpoch(int epoch);

  // Once the first epoch has ended: lines for the summary, and HTML for the report. Either may be empty.
  std::string Summary() const;
  std::string ReportSection(const absl::TimeZone& zone) const;

 private:
  absl::Status ReadFile(bool resumed);
  absl::Status Apply(const Label& label);
  void NoteTruth(const Result& result, std::span<const double> brought);
  std::optional<FailureScores> Scores() const;

  const ReplayArgs& args_;
  const ModelConfig& model_;
  Streaming& learner_;
  Console& console_;
  const Nanos patience_;  // of a sample that waits for its label, or 0
  const bool delays_row_labels_, scheduled_, scores_failures_;
  LabelSchedule schedule_;
  StoppedDevices stopped_;
  LabelTruth truth_;
  FailureScorer scorer_;
  std::vector<Label> labels_;  // of --labels, for the epochs to come
  std::vector<double> withheld_, row_truth_;
  bool has_events_ = false;
  uint64_t answers_ = 0, unmatched_ = 0, applied_at_end_ = 0;
};

}  // namespace tidemill
