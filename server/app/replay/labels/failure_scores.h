#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/archive.h"
#include "base/incident.h"
#include "learn/options.h"

namespace tidemill {

// How well `class` incidents warned of the failures that the labels tell of.
struct FailureScores {
  struct Failure {
    std::string device, name;  // of the class
    Nanos time = kNoTime;
    Nanos warned = kNoTime;  // when the incident opened that caught it
  };

  std::vector<Failure> failures;  // by device and time
  uint64_t without_rows = 0;      // further events, which cover no row
  uint64_t false_incidents = 0;
  double watched = 0, warned = 0;  // seconds, summed over devices: from first row to last, and with an incident open
};

// Holds a replay's `class` incidents against its failures. A failure is an event of a class in `alerts.classes`, or a
// run of rows that have such a class as their own label. Its span is the event's `label_within`, or the run.
//
// An incident of the class catches a failure if it is open at some time in the span, unless it had opened by the
// failure before. One that is open in no span is false.
class FailureScorer {
 public:
  // `options` must outlive this.
  explicit FailureScorer(const LearnerOptions& options) : options_(options) {}

  // Classes are given by their numbers. Events come before the rows.
  void AddEvent(const std::string& device, Nanos time, double label);
  // `label` is kMissing for a row that says nothing of its class.
  void AddRow(const std::string& device, Nanos time, double label);
  void AddIncident(const Incident& record);

  FailureScores Read() const;

  // Reading requires that it is empty.
  void Transfer(Archive& archive);

 private:
  struct Span {
    std::string name;  // of the class
    Nanos first = kNoTime, last = kNever;
    bool has_rows = false;

    void Transfer(Archive& archive) { archive(name, first, last, has_rows); }
  };
  struct Device {
    Nanos time = kNoTime;
    double watched = 0;
    bool in_run = false;
    std::vector<Span> events, runs, incidents;  // events are in the order of their times

    void Transfer(Archive& archive) { archive(time, watched, in_run, events, runs, incidents); }
  };

  // Null unless that class opens incidents.
  const std::string* FailureName(double label) const;
  static void Score(const std::string& name, const Device& device, FailureScores& scores);

  const LearnerOptions& options_;
  std::map<std::string, Device> devices_;
};

}  // namespace tidemill
