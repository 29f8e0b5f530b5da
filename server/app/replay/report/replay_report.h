#pragma once

#include <absl/status/status.h>

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "app/replay/report/forecast_recorder.h"
#include "app/replay/report/learning_curve.h"
#include "app/replay/report/report_plan.h"
#include "app/replay/report/step_trace.h"
#include "app/replay/report/worst_devices.h"
#include "learn/stats.h"

namespace tidemill {

// Gathers a replay's results, in bounded memory, into a page of charts that needs no other file and no script.
class ReplayReport {
 public:
  explicit ReplayReport(ReportPlan plan) : plan_(std::move(plan)) {}
  ReplayReport(const ReplayReport&) = delete;
  ReplayReport& operator=(const ReplayReport&) = delete;

  // For each row with its true label, if it has one, and later for its result, in the same order.
  void Expect(const std::vector<double>& label) { labels_.push_back(label); }
  void Add(const Result& result);
  // Now and then, and after the last result.
  void Score(const LearnerStats& stats);
  // HTML on how well failures were foreseen, which heads the page unless it is empty.
  void SetFailures(std::string section) { failures_ = std::move(section); }
  const absl::TimeZone& zone() const { return plan_.zone; }

  std::string Page(const std::vector<std::string>& files, const std::string& summary) const;
  // FailedPrecondition if the page lacks a device or a time that the plan chose. It is written all the same.
  absl::Status Write(const std::string& path, const std::vector<std::string>& files, const std::string& summary) const;

 private:
  struct Device {
    std::string name;
    std::optional<StepTrace> trace;
    std::optional<ForecastRecorder> forecasts;
  };

  bool forecasts() const { return plan_.schema.kind().forecasts(); }
  // Null for a device that is not drawn.
  Device* Drawn(const std::string& name);
  std::string ForecastsOf(const Device& device) const;
  std::string SectionOf(const Device& device) const;
  std::string DeviceSections() const;
  // What the plan chose and the run did not have, or nothing.
  std::string Lacking() const;

  const ReportPlan plan_;
  std::deque<std::vector<double>> labels_;
  std::vector<Device> devices_;
  bool more_devices_ = false;
  Nanos earliest_ = kNever, latest_ = kNoTime;  // of the drawn devices' steps
  LearningCurve curve_;
  WorstDevices worst_{plan_};
  Scores lifetime_;
  Skill recent_;
  uint64_t fleet_size_ = 0;
  std::string failures_;
};

}  // namespace tidemill
