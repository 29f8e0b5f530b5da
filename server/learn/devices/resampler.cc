#include "learn/devices/resampler.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/status.h"
#include "base/utf8.h"
#include "learn/devices/gone.h"
#include "learn/devices/sample_gate.h"

namespace tidemill {
namespace {

constexpr Nanos kHour = 3600 * kSecond;
// Empty rows of one gap that are stepped through, unless the horizon is longer. The network is told of the rest as a
// gap.
constexpr int kMostEmptyRows = 32;
constexpr Nanos kMonday = 4 * kDay;  // on which weeks begin
// Rows that are overdue by this long mean that the service was down. Its backlog gets as long to come in.
constexpr Nanos kBacklogWait = 60 * kSecond;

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
    : schema_(options.schema),
      grid_(options),
      length_(options.resample),
      grace_(options.grace),
      hold_for_(options.hold_for) {
  for (const std::string& input : schema_.inputs) {
    if (AggregateOf(options, input) == Aggregate::kHold) held_.push_back(gatherings_.size());
    gatherings_.push_back({AggregateOf(options, input), TurnOf(options, input), length_});
  }
}

OpenRow Resampler::NewRow() const {
  return {.cells = std::vector<RowCell>(schema_.inputs.size()),
          .rest = {.categories = std::vector<std::string>(schema_.categories.size())}};
}

// A last will states no time, and is placed by the clock of the device's readings.
Nanos Resampler::TimeOf(const Sample& reading, const OpenRow& row) const {
  if (reading.time != kNoTime || row.rest.time == kNoTime || row.rest.arrival == kNoTime || !SaysGone(reading))
    return reading.when();
  return Later(row.rest.time, Between(row.rest.arrival, reading.arrival));
}

Nanos Resampler::RowOf(const Sample& reading, const OpenRow& row) const {
  const Nanos time = TimeOf(reading, row);
  // One that states no time cannot be late: it goes into the first row that takes it.
  if (reading.time == kNoTime && time < row.end) return row.open ? row.start : row.end;
  return time >= row.start && time < row.end ? row.start : grid_.StartOf(time);
}

// It goes by whole rows, so that neither the order within a row nor the moment at which it closes matters.
bool Resampler::Lapsed(const OpenRow& row, Nanos start) const {
  return row.rest.time == kNoTime || start >= Later(grid_.After(grid_.StartOf(row.rest.time)), hold_for_);
}

bool Resampler::HoldsOn(const OpenRow& row) const {
  const auto holds = [&](size_t input) {
    return row.cells[input].held() != nullptr && row.cells[input].held()->holds();
  };
  return std::ranges::any_of(held_, holds) && !Lapsed(row, row.end) && grid_.After(row.end) > row.end;
}

absl::Status Resampler::MoveTo(Nanos start, OpenRow& row, Step step) {
  TIDEMILL_RETURN_IF_ERROR(Close(row, step));
  while (row.end < start && HoldsOn(row)) TIDEMILL_RETURN_IF_ERROR(StepQuiet(row, step));
  made_ = row.rest;
  made_.id.clear();
  made_.label.clear();
  made_.values.assign(row.cells.size(), kMissing);
  made_.time = row.end;
  for (int left = std::max(kMostEmptyRows, schema_.horizon); left > 0 && row.end != kNoTime && made_.time < start;
       --left) {
    TIDEMILL_RETURN_IF_ERROR(step(made_, RowKind::kEmpty));
    made_.time = grid_.After(made_.time);
  }
  const bool lapsed = !held_.empty() && Lapsed(row, start);
  for (const size_t input : held_) {
    HeldValue* const held = row.cells[input].held();
    if (held != nullptr && lapsed) held->Lapse();
    if (held != nullptr && start < row.start) held->Rewind();
  }
  row.start = start;
  row.end = grid_.After(start);
  return absl::OkStatus();
}

void Resampler::Hold(const Sample& reading, const Result& result, Nanos time, Nanos start, OpenRow& row) const {
  for (const size_t i : held_) {
    if (std::isnan(result.inputs[i]) && reading.values[i] != kUnavailable) continue;
    row.cells[i].Hold({time, result.inputs[i]}, /*guessed=*/reading.time == kNoTime, start, gatherings_[i]);
  }
}

bool Resampler::HoldLate(const Sample& reading, const Result& result, OpenRow& row) const {
  const Nanos start = row.open ? row.start : row.end;
  if (held_.empty() || reading.time >= start || Later(reading.time, hold_for_) < start) return false;
  Hold(reading, result, reading.time, start, row);
  if (reading.time <= row.rest.time) return false;
  // The clock has run ahead of the device, and now waits for it.
  row.rest.time = reading.time;
  row.rest.arrival = reading.arrival;
  return true;
}

absl::Status Resampler::Join(const Sample& reading, const Result& result, Nanos start, OpenRow& row, Step step) {
  const Nanos time = TimeOf(reading, row);
  if (start != row.start) TIDEMILL_RETURN_IF_ERROR(MoveTo(start, row, step));
  row.open = true;
  for (size_t i = 0; i < row.cells.size(); ++i) {
    if (!std::isnan(result.inputs[i]) && gatherings_[i].how != Aggregate::kHold)
      row.cells[i].Add(result.inputs[i], time, gatherings_[i]);
  }
  Hold(reading, result, std::max(time, start), start, row);
  for (size_t i = 0; i < reading.categories.size(); ++i) {
    if (!reading.categories[i].empty()) row.rest.categories[i] = reading.categories[i];
  }
  if (!reading.label.empty()) row.rest.label.resize(reading.label.size(), kMissing);
  for (size_t i = 0; i < reading.label.size(); ++i) {
    if (std::isfinite(reading.label[i])) row.rest.label[i] = reading.label[i];
  }
  row.rest.device = result.device;
  row.rest.id = result.id;
  row.rest.time = time;
  row.rest.arrival = reading.arrival;
  return absl::OkStatus();
}

void Resampler::Gather(OpenRow& row) {
  made_ = row.rest;
  made_.time = row.start;
  for (size_t i = 0; i < row.cells.size(); ++i)
    made_.values.push_back(row.cells[i].Close(row.start, row.end, gatherings_[i]));
  row.rest.label.clear();
}

absl::Status Resampler::Close(OpenRow& row, Step step) {
  if (!std::exchange(row.open, false)) return absl::OkStatus();
  Gather(row);
  return step(made_, RowKind::kRead);
}

absl::Status Resampler::StepQuiet(OpenRow& row, Step step) {
  row.start = row.end;
  row.end = grid_.After(row.start);
  Gather(row);
  made_.id.clear();
  return step(made_, RowKind::kQuiet);
}

absl::Status Resampler::CloseNext(OpenRow& row, Step step) {
  return row.open ? Close(row, step) : StepQuiet(row, step);
}

Nanos Resampler::Due(const OpenRow& row) const {
  if (row.rest.arrival == kNoTime || row.rest.time == kNoTime || !HasNext(row)) return kNever;
  const Nanos wait = Between(row.rest.time, row.open ? row.end : grid_.After(row.end));
  return Later(Later(row.rest.arrival, held_.empty() ? std::min(wait, length_ + kHour) : wait), grace_);
}

// To close all the rows of a downtime at once would make late whatever a broker has kept of it.
Nanos Resampler::Postponed(const OpenRow& row, Nanos due, Nanos now) const {
  const bool waits = !held_.empty() && now > Later(due, kBacklogWait) && due == Due(row);
  return waits ? Later(now, kBacklogWait) : due;
}

double Resampler::MostQuietRows(std::span<const Sample> readings) const {
  double rows = 0;
  for (size_t i = 1; i < readings.size() && !held_.empty(); ++i) {
    const Nanos held = std::clamp<Nanos>(Between(readings[i - 1].when(), readings[i].when()), 0, hold_for_);
    rows += std::max(ToSeconds(held) / ToSeconds(length_) - 1, 0.0);
  }
  return rows;
}

void Resampler::Transfer(Archive& archive, const Renamings& names, OpenRow& row) const {
  archive(row.start, row.end, row.open, row.rest.device, row.rest.id, row.rest.arrival, row.rest.label);
  if (archive.version() >= 3) archive(row.rest.time);
  names.inputs.Transfer(archive, row.cells);
  names.categories.Transfer(archive, row.rest.categories);
  if (!archive.reading()) return;
  for (size_t i = 0; i < row.cells.size(); ++i) row.cells[i].Fit(row.start, gatherings_[i]);
  // Only a time that lies by the row bounds how many quiet ones can follow.
  if (row.rest.time >= row.end) row.rest.time = kNoTime;
  Sample probe = row.rest;
  probe.values.resize(row.cells.size());
  archive.Require(ProblemWithSample(schema_, probe).empty() && IsUtf8(probe.device) && IsUtf8(probe.id) &&
                  (!row.open || row.start != kNoTime));
}

}  // namespace tidemill
