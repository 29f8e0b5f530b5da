#include "learn/devices/resampler.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "base/utf8.h"
#include "learn/devices/sample_gate.h"

namespace tidemill {
namespace {

constexpr Nanos kHour = 3600 * kSecond;
// Empty rows of one gap that are stepped through, unless the horizon is longer. The network is told of the rest as a
// gap.
constexpr int kMostEmptyRows = 32;
constexpr Nanos kMonday = 4 * kDay;  // on which weeks begin

// Short rows go by one offset all year, since there are clocks that change by half an hour.
Nanos OffsetAt(const absl::TimeZone& zone, Nanos time, Nanos row_length) {
  constexpr Nanos kAnyRecentDay = 20'000 * kDay;
  return zone.At(absl::FromUnixNanos(row_length > kHour ? time : kAnyRecentDay)).offset * kSecond;
}

}  // namespace

bool RowGrid::Fits(Nanos length) {
  if (length < kMillisecond || length > 366 * kDay) return false;
  return kHour % length == 0 || (length % kHour == 0 && kDay % length == 0) || length % kDay == 0;
}

RowGrid::RowGrid(const LearnerOptions& options) : length_(options.resample) {
  absl::LoadTimeZone(options.time_zone, &zone_);
}

Nanos RowGrid::LocalStartOf(Nanos time) const {
  const Nanos local = Later(time, OffsetAt(zone_, time, length_));
  return Later(local, -((local % length_ - kMonday % length_ + 2 * length_) % length_));
}

Nanos RowGrid::FromLocal(Nanos local) const {
  const absl::CivilSecond civil = absl::ToCivilSecond(absl::FromUnixNanos(local), absl::UTCTimeZone());
  return std::max(absl::ToUnixNanos(absl::FromCivil(civil, zone_)), kNoTime + 1);
}

Nanos RowGrid::StartOf(Nanos time) const {
  if (length_ > kHour) return FromLocal(LocalStartOf(time));
  return Later(LocalStartOf(time), -OffsetAt(zone_, time, length_));
}

Nanos RowGrid::After(Nanos start) const {
  return length_ > kHour ? FromLocal(Later(LocalStartOf(start), length_)) : StartOf(Later(start, length_));
}

Resampler::Resampler(const LearnerOptions& options)
    : schema_(options.schema), grid_(options), length_(options.resample), grace_(options.grace) {
  for (const std::string& input : schema_.inputs) {
    const auto found = options.aggregate.find(input);
    aggregates_.push_back(found == options.aggregate.end() ? Aggregate::kMean : found->second);
  }
}

OpenRow Resampler::NewRow() const {
  return {.cells = std::vector<OpenRow::Cell>(schema_.inputs.size()),
          .rest = {.categories = std::vector<std::string>(schema_.categories.size())}};
}

Nanos Resampler::RowOf(const Sample& reading, const OpenRow& row) const {
  const Nanos time = reading.when();
  // One that states no time cannot be late: it goes into the first row that takes it.
  if (reading.time == kNoTime && time < row.end) return row.open ? row.start : row.end;
  return time >= row.start && time < row.end ? row.start : grid_.StartOf(time);
}

absl::Status Resampler::Join(const Sample& reading, const Result& result, Nanos start, OpenRow& row, Step step) {
  if (start != row.start) {
    TIDEMILL_RETURN_IF_ERROR(Close(row, step));
    made_ = row.rest;
    made_.id.clear();
    made_.label.clear();
    made_.values.assign(row.cells.size(), kMissing);
    made_.time = row.end;
    for (int left = std::max(kMostEmptyRows, schema_.horizon); left > 0 && row.end != kNoTime && made_.time < start;
         --left) {
      TIDEMILL_RETURN_IF_ERROR(step(made_, /*empty=*/true));
      made_.time = grid_.After(made_.time);
    }
    row.start = start;
    row.end = grid_.After(start);
  }
  row.open = true;
  for (size_t i = 0; i < row.cells.size(); ++i) {
    const double value = result.inputs[i];
    if (std::isnan(value)) continue;
    OpenRow::Cell& cell = row.cells[i];
    cell.total += value;
    if (cell.count++ > 0 && result.time < cell.last_time) continue;
    cell.last = value;
    cell.last_time = result.time;
  }
  for (size_t i = 0; i < reading.categories.size(); ++i) {
    if (!reading.categories[i].empty()) row.rest.categories[i] = reading.categories[i];
  }
  if (!reading.label.empty()) row.rest.label.resize(reading.label.size(), kMissing);
  for (size_t i = 0; i < reading.label.size(); ++i) {
    if (!std::isnan(reading.label[i])) row.rest.label[i] = reading.label[i];
  }
  row.rest.device = result.device;
  row.rest.id = result.id;
  row.rest.arrival = reading.arrival;
  return absl::OkStatus();
}

double Resampler::Gathered(size_t input, OpenRow& row) const {
  OpenRow::Cell& cell = row.cells[input];
  if (cell.count == 0) return kMissing;
  const OpenRow::Cell was = std::exchange(cell, {.previous = cell.last, .previous_row = row.start});
  if (aggregates_[input] == Aggregate::kMean) return was.total / was.count;
  if (aggregates_[input] == Aggregate::kSum) return was.total;
  if (aggregates_[input] == Aggregate::kLast) return was.last;
  // A meter that has gone back was reset. After a gap, this row gets its share.
  if (was.previous_row == kNoTime || was.last < was.previous) return kMissing;
  const double rows =
      std::round(static_cast<double>(Between(was.previous_row, row.start)) / static_cast<double>(length_));
  return (was.last - was.previous) / std::max(rows, 1.0);
}

absl::Status Resampler::Close(OpenRow& row, Step step) {
  if (!std::exchange(row.open, false)) return absl::OkStatus();
  made_ = row.rest;
  made_.time = row.start;
  for (size_t i = 0; i < row.cells.size(); ++i) made_.values.push_back(Gathered(i, row));
  row.rest.label.clear();
  return step(made_, /*empty=*/false);
}

Nanos Resampler::Due(const Sample& reading, const OpenRow& row) const {
  if (reading.arrival == kNoTime) return kNever;
  return Later(Later(reading.arrival, std::min(Between(reading.when(), row.end), length_ + kHour)), grace_);
}

void Resampler::Transfer(Archive& archive, const Renamings& names, OpenRow& row) const {
  archive(row.start, row.end, row.open, row.rest.device, row.rest.id, row.rest.arrival, row.rest.label);
  names.inputs.Transfer(archive, row.cells);
  names.categories.Transfer(archive, row.rest.categories);
  if (!archive.reading()) return;
  Sample probe = row.rest;
  probe.values.resize(row.cells.size());
  archive.Require(ProblemWithSample(schema_, probe).empty() && IsUtf8(probe.device) && IsUtf8(probe.id) &&
                  (!row.open || row.start != kNoTime));
}

}  // namespace tidemill
