#include "formats/files/row_audit.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <utility>

#include "base/log.h"
#include "base/random.h"
#include "base/status.h"
#include "formats/files/file_reader.h"
#include "formats/files/record_file.h"
#include "formats/mapping/record_mapper.h"

namespace tidemill {
namespace {

constexpr size_t kMostAuditedTimes = size_t{1} << 20;
// One fewer than the late samples that a device takes for its clock being set back.
constexpr uint64_t kSurelyDisplaced = 7;
constexpr uint64_t kSurelyFalling = 20;
constexpr char kSortAdvice[] = "give --sort, which takes the rows in the order of their times";

}  // namespace

RowAudit::RowAudit(const Schema& schema, const SourceOptions& source)
    : inputs_(schema.kind().windows() ? std::vector<std::string>() : schema.inputs),
      targets_(schema.target_columns()),
      ordered_(!schema.sequence),
      long_(!source.field.empty()),
      needs_number_(schema.kind().forecasts()),
      series_(inputs_.size()) {}

void RowAudit::Observe(const Sample& sample) {
  ++rows_;
  if (!sample.problem.empty()) return;
  ++readable_;
  for (size_t i = 0; without_value_ > 0 && i < series_.size() && i < sample.values.size(); ++i) {
    if (std::isfinite(sample.values[i]) && !std::exchange(series_[i].has_value, true)) --without_value_;
  }
  if (!has_value_) {
    const bool words = !sample.text.empty() || !sample.tokens.empty() ||
                       std::ranges::any_of(sample.categories, [](const std::string& name) { return !name.empty(); });
    has_value_ = (words && !needs_number_) ||
                 std::ranges::any_of(sample.values, [](double value) { return std::isfinite(value); });
  }
  if (ordered_ && sample.time != kNoTime) ObserveTime(sample);
}

void RowAudit::ObserveTime(const Sample& sample) {
  if (times_.size() >= kMostAuditedTimes) times_.clear();
  const uint64_t device = StableHash(sample.device, 0);
  Times& times = times_[device];
  if (times.last != kNoTime) {
    rises_ += sample.time > times.last;
    falls_ += sample.time < times.last;
  }
  const bool behind = sample.time < times.newest;
  behind_ += behind;
  times = {std::max(times.newest, sample.time), sample.time};
  if (long_) ObserveSeries(sample, device, behind);
}

void RowAudit::ObserveSeries(const Sample& sample, uint64_t device, bool behind) {
  for (size_t i = 0; i < series_.size() && i < sample.values.size(); ++i) {
    if (std::isnan(sample.values[i])) continue;
    Nanos& newest = times_[Mix(device + i + 1)].newest;
    ++series_[i].rows;
    if (behind && sample.time > newest) {
      ++series_[i].displaced;
      displaced_ = true;
    }
    newest = std::max(newest, sample.time);
  }
}

absl::Status RowAudit::CheckSeries(bool ended) const {
  for (size_t i = 0; displaced_ && i < series_.size(); ++i) {
    const Series& series = series_[i];
    // One alone may be a tag's first value, with the time when it last changed.
    if (series.displaced < (ended ? 2 : kSurelyDisplaced) || series.displaced * 2 <= series.rows) continue;
    return absl::FailedPreconditionError(absl::StrCat("the rows are grouped by series, and those of ",
                                                      Quoted(inputs_[i]),
                                                      " come after later ones of the same device: ", kSortAdvice));
  }
  return absl::OkStatus();
}

absl::Status RowAudit::CheckDirection() const {
  if (falls_ < kSurelyFalling || falls_ < 9 * rises_) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("the newest rows come first, so nearly all would be late: ", kSortAdvice));
}

absl::Status RowAudit::CheckLate(uint64_t late) const {
  if (std::min(late, behind_) * 2 <= readable_) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat(late, " of the ", rows_, " rows were late, and were not learnt: ", kSortAdvice));
}

bool RowAudit::lacks_targets() const {
  return needs_number_ && std::ranges::none_of(targets_, [&](size_t input) { return series_[input].has_value; });
}

absl::Status RowAudit::CheckValues(const absl::Status& numbers) const {
  if (readable_ == 0 || (has_value_ && (numbers.ok() || !lacks_targets()))) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "no value ", has_value_ ? "of a target " : "", "could be read from any row",
      numbers.ok() ? ": `tidemill decode` shows what is read"
                   : absl::StrCat(": ", numbers.message(), ". A cell must hold a number alone, without a unit")));
}

absl::Status RowAudit::Verdict(uint64_t late, const absl::Status& numbers) const {
  TIDEMILL_RETURN_IF_ERROR(CheckValues(numbers));
  TIDEMILL_RETURN_IF_ERROR(CheckSeries(/*ended=*/true));
  return CheckLate(late);
}

std::string RowAudit::Warnings() const {
  std::string lines;
  std::vector<std::string> unread;
  for (size_t i = 0; i < series_.size(); ++i) {
    if (!series_[i].has_value) unread.push_back(inputs_[i]);
  }
  if (has_value_ && !unread.empty()) absl::StrAppend(&lines, "No row has a value for ", QuotedList(unread), ".\n");
  if (behind_ * 4 > readable_) {
    absl::StrAppend(&lines, behind_, " of the ", rows_, " rows come after a later one of their device. Unless a clock ",
                    "was set back or rows were repeated, ", kSortAdvice, ".\n");
  }
  return lines;
}

absl::Status AuditAhead(const std::vector<std::string>& paths, const Schema& schema, const SourceOptions& source,
                        bool sorted) {
  RowAudit audit(schema, source);
  SampleFiles files(schema, source);
  absl::Status numbers;
  const bool whole = !sorted && !source.field.empty();
  const auto check_order = [&](bool ended) {
    absl::Status status = audit.CheckDirection();
    status.Update(audit.CheckSeries(ended));
    return sorted ? absl::OkStatus() : status;
  };
  Sample sample;
  for (const std::string& path : paths) {
    if (std::error_code absent; path == "-" || !std::filesystem::is_regular_file(path, absent))
      return check_order(false);
    const auto reader = files.Open(path);
    if (!reader.ok()) return absl::OkStatus();
    for (;;) {
      const absl::StatusOr<bool> more = (*reader)->Next(sample);
      if (!more.ok()) return check_order(false);
      if (!*more) break;
      audit.Observe(sample);
      // A sequence's values are never judged one by one, and a thousand of them may be gigabytes.
      if (audit.has_value() && schema.sequence) return absl::OkStatus();
      if (audit.rows() % kSurveyRows != 0) continue;
      TIDEMILL_RETURN_IF_ERROR(check_order(false));
      if (audit.has_value() && !audit.lacks_targets() && !whole) return absl::OkStatus();
    }
    numbers.Update((*reader)->CheckNumbers());
  }
  TIDEMILL_RETURN_IF_ERROR(audit.CheckValues(numbers));
  return check_order(true);
}

}  // namespace tidemill
