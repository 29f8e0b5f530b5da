#include "app/replay/replay_ahead.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <span>
#include <tuple>

#include "base/limits.h"
#include "base/log.h"
#include "base/status.h"
#include "formats/files/file_reader.h"
#include "formats/mapping/record_mapper.h"
#include "learn/features/input_encoder.h"

namespace tidemill {
namespace {

constexpr uint64_t kShownAheadProblems = 5;  // of each file
// Times that are given together, since each gift ends the learner's batch. As many are left room behind a sample.
constexpr size_t kAheadStride = 1024;

bool IsGiven(double value) { return !std::isnan(UsableOrMissing(value)); }

}  // namespace

absl::Status AheadSchedule::Read(const std::vector<std::string>& paths, const SourceOptions& source) {
  if (paths.empty() && !schema_.known_ahead.empty()) {
    warnings_ =
        "The model has `known_ahead`, and there is no --ahead to give it " + QuotedList(schema_.known_ahead) + ".\n";
  }
  for (const std::string& path : paths) TIDEMILL_RETURN_IF_ERROR(ReadFile(path, source));
  Arrange(fleet_, kMaxKnownForFleet);
  for (auto& [device, series] : devices_) Arrange(series, kMaxKnownForDevice);
  if (conflicts_ > 0) {
    absl::StrAppend(&warnings_, "In --ahead, ", conflicts_,
                    " rows give other values for a time that an earlier row has, and replace them. If they are for "
                    "different devices, or were issued at different times, name that column \"device\" or "
                    "\"issued\".\n");
  }
  return absl::OkStatus();
}

absl::Status AheadSchedule::ReadFile(const std::string& path, const SourceOptions& source) {
  TIDEMILL_ASSIGN_OR_RETURN(const auto reader, OpenKnownFile(path, schema_, source));
  const size_t before = values_.size();
  uint64_t rejected = 0, usable = 0, late = 0;
  std::string first_problem;
  for (IssuedValues row;;) {
    TIDEMILL_ASSIGN_OR_RETURN(const bool more, reader->Next(row));
    if (!more) break;
    if (!row.problem.empty()) {
      if (rejected == 0) first_problem = row.problem;
      if (rejected++ < kShownAheadProblems) {
        absl::StrAppend(&warnings_, "A row of ", path, " is rejected: ", row.problem, "\n");
      }
    } else if (std::ranges::any_of(row.values, IsGiven)) {
      ++usable;
      late += row.issued > row.time;
      Series& series = row.device.empty() ? fleet_ : devices_[row.device];
      series.rows.push_back({row.time, row.issued, row.issued, values_.size()});
      values_.insert(values_.end(), row.values.begin(), row.values.end());
    }
  }
  if (values_.size() == before) {
    return InFile(path, absl::FailedPreconditionError(rejected > 0 ? "no row could be read: " + first_problem
                                                                   : "no row has a number for " +
                                                                         QuotedList(schema_.known_ahead)));
  }
  if (rejected > kShownAheadProblems) absl::StrAppend(&warnings_, path, ": ", rejected, " rows are rejected in all\n");
  if (2 * late > usable) {
    absl::StrAppend(&warnings_, path, ": ", late, " of ", usable,
                    " rows were issued after the time that they are for, too late for its forecasts. If \"issued\" is "
                    "only the date of a download, remove that column.\n");
  }
  for (const std::string& warning : reader->warnings()) warnings_ += warning + "\n";
  return absl::OkStatus();
}

void AheadSchedule::Arrange(Series& series, size_t capacity) {
  std::vector<Row>& rows = series.rows;
  if (rows.empty()) return;
  std::ranges::sort(rows, {}, [](const Row& row) { return std::tuple(row.time, row.issued, row.first); });
  series.earliest = rows.front().time;
  series.latest = rows.back().time;
  for (size_t i = 1; i < rows.size(); ++i) {
    if (rows[i].time != rows[i - 1].time || rows[i].issued != rows[i - 1].issued) continue;
    const double* const own = &values_[rows[i].first];
    conflicts_ += !std::equal(own, own + schema_.known_ahead.size(), &values_[rows[i - 1].first],
                              [](double a, double b) { return a == b || !IsGiven(a) || !IsGiven(b); });
  }

  const size_t reach = capacity - 2 * kAheadStride;
  std::vector<Nanos> times;
  for (Row& row : rows) {
    if (times.empty() || times.back() != row.time) times.push_back(row.time);
    if (times.size() <= reach) continue;
    series.outgrows = true;
    row.due = std::max(row.due, times[(times.size() - 1 - reach) / kAheadStride * kAheadStride]);
  }
  std::ranges::stable_sort(rows, {}, &Row::due);
}

void AheadSchedule::Restart() {
  restarted_ = true;
  fleet_.met = false;
  for (auto& [device, series] : devices_) series.met = false;
}

absl::Status AheadSchedule::BeforeSample(const Sample& sample) {
  if (!sample.problem.empty() || sample.time == kNoTime) return absl::OkStatus();
  const auto covers = [&](const Series& series) {
    return series.earliest <= sample.time && sample.time <= series.latest;
  };
  const auto own = devices_.find(sample.device);
  const bool has_own = own != devices_.end();
  ++samples_;
  with_series_ += has_own || !fleet_.rows.empty();
  covered_ += covers(fleet_) || (has_own && covers(own->second));
  NoteGoingBack(sample.time);
  if (!fleet_.rows.empty()) TIDEMILL_RETURN_IF_ERROR(Advance("", fleet_, sample.time));
  return has_own ? Advance(sample.device, own->second, sample.time) : absl::OkStatus();
}

// A learner cannot be made to forget the fleet's values, so only those that an earlier issue replaces are taken back.
void AheadSchedule::NoteGoingBack(Nanos now) {
  if (restarted_ || fleet_issued_ <= Later(now, kDay) || std::exchange(saw_later_issues_, true)) return;
  warnings_ +=
      "The samples go back in time, so their forecasts may use the fleet's values from a later issue of --ahead, for "
      "times that no earlier issue has. For a fair test, sort the samples by time.\n";
}

absl::Status AheadSchedule::Advance(const std::string& device, Series& series, Nanos now) {
  const std::vector<Row>& rows = series.rows;
  if (series.met && (series.given == 0 || rows[series.given - 1].due <= now)) {
    for (; series.given < rows.size() && rows[series.given].due <= now; ++series.given) {
      TIDEMILL_ASSIGN_OR_RETURN(const bool given, Give(device, series, rows[series.given], now));
      if (!given) break;
    }
    return absl::OkStatus();
  }
  // The first sample, or one from before rows that the learner has were due.
  series.given = std::ranges::upper_bound(rows, now, {}, &Row::due) - rows.begin();
  series.met = true;
  return GiveAfresh(device, series, now);
}

// Leaves out the rows that had ceased to hold a day before the last was due.
absl::Status AheadSchedule::GiveAfresh(const std::string& device, Series& series, Nanos now) {
  const std::span<const Row> rows = std::span(series.rows).first(series.given);
  if (rows.empty()) return absl::OkStatus();
  const Nanos past = Later(rows.back().due, -kDay);
  std::vector<Nanos> holding(schema_.known_ahead.size(), kNoTime);  // the time of each column's value at `past`
  for (const Row& row : rows) {
    for (size_t column = 0; column < holding.size() && row.time <= past; ++column) {
      if (IsGiven(values_[row.first + column])) holding[column] = std::max(holding[column], row.time);
    }
  }
  for (const Row& row : rows) {
    bool needed = false;
    for (size_t column = 0; column < holding.size(); ++column) {
      needed |= row.time >= holding[column] && IsGiven(values_[row.first + column]);
    }
    if (!needed) continue;
    TIDEMILL_ASSIGN_OR_RETURN(const bool given, Give(device, series, row, now));
    if (given) continue;
    series.given = &row - rows.data();
    break;
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> AheadSchedule::Give(const std::string& device, const Series& series, const Row& row, Nanos now) {
  ++offered_;
  scratch_.device = device;
  scratch_.time = row.time;
  scratch_.values.assign(&values_[row.first], &values_[row.first] + schema_.known_ahead.size());
  TIDEMILL_ASSIGN_OR_RETURN(const std::string reason, learner_.SetKnownAhead(scratch_));
  if (device.empty()) fleet_issued_ = std::max(fleet_issued_, row.issued);
  if (reason.empty()) return true;
  // After a gap, there is room only once the learner has seen the samples that follow it. By then the past is of no
  // use.
  if (series.outgrows) return row.time <= now;
  if (refused_++ < kShownAheadProblems) {
    absl::StrAppend(&warnings_, "A row of --ahead for ", device.empty() ? "the fleet" : Quoted(device),
                    " is rejected: ", reason, "\n");
  }
  return true;
}

std::string AheadSchedule::Mismatches() const {
  if (samples_ == 0) return "";
  std::vector<std::string> strangers;
  for (const auto& [device, series] : devices_) {
    if (!series.met) strangers.push_back(device);
  }
  std::string lines;
  // A replay that goes on after a stop has passed over some devices' samples.
  if (!strangers.empty() && (!restarted_ || with_series_ == 0)) {
    absl::StrAppend(&lines, "No sample is of ",
                    strangers.size() == devices_.size() ? "any" : absl::StrCat(strangers.size()),
                    " of the devices in --ahead, such as ", Quoted(std::ranges::min(strangers)),
                    ", so their values are not used.\n");
  }
  if (with_series_ > 0 && covered_ == 0) {
    lines += "No sample is within the times of --ahead: check their years, `time_unit` and `time_zone`.\n";
  } else if (with_series_ > 0 && offered_ == 0) {
    lines += "No row of --ahead was used, since each was issued after the last sample that it could serve.\n";
  } else if (with_series_ > 0 && covered_ < samples_ - samples_ / 10) {
    absl::StrAppend(&lines, "Only ", covered_, " of ", samples_,
                    " samples are within the times that --ahead has for their device.\n");
  }
  return lines;
}

}  // namespace tidemill
