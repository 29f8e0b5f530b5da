// `ahead`, which sends files of values known ahead, and the what-if of `predict`.
#include "app/remote/ahead_command.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <span>
#include <tuple>

#include "base/limits.h"
#include "base/log.h"
#include "base/status.h"
#include "formats/files/file_reader.h"
#include "formats/mapping/record_mapper.h"
#include "formats/proto/known_ahead.h"
#include "formats/text/time_text.h"

namespace tidemill {
namespace {

constexpr size_t kBatchKnownRows = 4096;

// The rows that have a value, each after those that it replaces. One that cannot be read is an error.
absl::StatusOr<std::vector<IssuedValues>> ReadKnownFiles(std::span<const std::string> paths, const Schema& schema,
                                                         const SourceOptions& source) {
  TIDEMILL_RETURN_IF_ERROR(CheckTakesKnownAhead(schema));
  std::vector<IssuedValues> rows;
  for (const std::string& path : paths) {
    TIDEMILL_ASSIGN_OR_RETURN(const auto reader, OpenKnownFile(path, schema, source));
    const size_t before = rows.size();
    for (IssuedValues row;;) {
      TIDEMILL_ASSIGN_OR_RETURN(const bool more, reader->Next(row));
      if (!more) break;
      if (!row.problem.empty()) return InFile(path, absl::FailedPreconditionError(row.problem + "; nothing was sent"));
      if (std::ranges::any_of(row.values, [](double value) { return std::isfinite(value); })) rows.push_back(row);
    }
    if (const absl::Status numbers = reader->CheckNumbers(); !numbers.ok()) {
      return InFile(path, absl::FailedPreconditionError(Message(numbers) + "; nothing was sent"));
    }
    for (const std::string& warning : reader->warnings()) std::cerr << warning << "\n";
    if (rows.size() == before) {
      return InFile(path, absl::FailedPreconditionError("no row has a number for " + QuotedList(schema.known_ahead)));
    }
  }
  std::ranges::stable_sort(rows, {}, &IssuedValues::issued);
  return rows;
}

// Two values for one device, time and issue are most often those of two devices, under a column that is not read.
absl::Status CheckKnownAgree(const std::vector<IssuedValues>& rows, const Schema& schema) {
  for (size_t column = 0; column < schema.known_ahead.size(); ++column) {
    absl::flat_hash_map<std::tuple<std::string, Nanos, Nanos>, double> stated;
    for (const IssuedValues& row : rows) {
      const double value = row.values[column];
      if (!std::isfinite(value)) continue;
      const double earlier = stated.try_emplace(std::tuple(row.device, row.time, row.issued), value).first->second;
      if (earlier == value) continue;
      std::string time;
      AppendTime(row.time, time);
      return absl::FailedPreconditionError(absl::StrCat(
          "two rows ", row.device.empty() ? "with no device" : "of " + Quoted(row.device), " give ",
          Quoted(schema.known_ahead[column]), " as ", earlier, " and ", value, " for ", time,
          ", so nothing was sent. If they are for different devices, or were issued at different times, name that "
          "column \"device\" or \"issued\""));
    }
  }
  return absl::OkStatus();
}

// Leaves the rows with no device, and then those of `device`, which so replace them.
void KeepRowsFor(const std::string& device, std::vector<IssuedValues>& rows) {
  std::erase_if(rows, [&](const IssuedValues& row) { return !row.device.empty() && row.device != device; });
  std::ranges::stable_partition(rows, [](const IssuedValues& row) { return row.device.empty(); });
}

// A model would take some of the rows and reject the rest.
absl::Status CheckKnownRoom(const std::vector<IssuedValues>& rows, const Schema& schema) {
  for (size_t column = 0; column < schema.known_ahead.size(); ++column) {
    absl::flat_hash_map<std::string, absl::flat_hash_set<Nanos>> times;
    for (const IssuedValues& row : rows) {
      if (!std::isfinite(row.values[column])) continue;
      absl::flat_hash_set<Nanos>& own = times[row.device];
      own.insert(row.time);
      const size_t most = row.device.empty() ? kMaxKnownForFleet : kMaxKnownForDevice;
      if (own.size() <= most) continue;
      return absl::FailedPreconditionError(
          absl::StrCat(row.device.empty() ? "the fleet" : "device " + Quoted(row.device), " has ",
                       Quoted(schema.known_ahead[column]), " at more than the ", Grouped(static_cast<double>(most)),
                       " times that a model keeps, so nothing was sent; send the later ones nearer their time"));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status RunAhead(const AheadArgs& args) {
  TIDEMILL_ASSIGN_OR_RETURN(const Remote remote, Remote::Open(args));
  TIDEMILL_ASSIGN_OR_RETURN(const Schema schema, remote.FetchSchema());
  TIDEMILL_ASSIGN_OR_RETURN(std::vector<IssuedValues> rows, ReadKnownFiles(args.files, schema, remote.files));
  if (!args.device.empty()) KeepRowsFor(args.device, rows);
  if (rows.empty()) return absl::NotFoundError("there are no rows of " + Quoted(args.device));
  TIDEMILL_RETURN_IF_ERROR(CheckKnownAgree(rows, schema));
  for (IssuedValues& row : rows) {
    if (row.device.empty()) row.device = args.device;
  }
  TIDEMILL_RETURN_IF_ERROR(CheckKnownRoom(rows, schema));

  size_t rejected = 0;
  std::string first_reason;
  for (size_t first = 0; first < rows.size(); first += kBatchKnownRows) {
    v1::SetKnownAheadRequest request;
    request.set_model(schema.model);
    for (const IssuedValues& row : std::span(rows).subspan(first, std::min(kBatchKnownRows, rows.size() - first))) {
      AddRow(schema, row, *request.mutable_known_ahead());
    }
    TIDEMILL_ASSIGN_OR_RETURN(const v1::SetKnownAheadResponse response, remote.client->SetKnownAhead(request));
    if (rejected == 0 && !response.rejected().empty()) first_reason = response.rejected(0).reason();
    rejected += response.rejected_size();
  }
  if (rejected > 0) {
    return absl::FailedPreconditionError(
        absl::StrCat(rejected, " of ", rows.size(), " rows were rejected, the first because ", first_reason));
  }
  absl::flat_hash_set<std::string> devices;
  for (const IssuedValues& row : rows) devices.insert(row.device);
  const bool fleet = devices.erase("") > 0;
  const std::string whose =
      devices.empty() ? "" : absl::StrCat(devices.size(), devices.size() == 1 ? " device" : " devices");
  return Print(absl::StrCat(rows.size(), rows.size() == 1 ? " row was" : " rows were", " taken, for ", whose,
                            fleet && !devices.empty() ? " and " : "", fleet ? "the whole fleet" : "", "\n"));
}

absl::Status ReadWhatIfFile(const std::string& path, const Remote& remote, v1::PredictRequest& request) {
  TIDEMILL_ASSIGN_OR_RETURN(const Schema schema, remote.FetchSchema());
  TIDEMILL_ASSIGN_OR_RETURN(std::vector<IssuedValues> rows, ReadKnownFiles({&path, 1}, schema, remote.files));
  const std::string device = request.device().empty() ? "default" : request.device();
  KeepRowsFor(device, rows);
  if (rows.empty()) return InFile(path, absl::NotFoundError("there are no rows of " + Quoted(device)));
  TIDEMILL_RETURN_IF_ERROR(CheckKnownAgree(rows, schema));
  for (const IssuedValues& row : rows) AddRow(schema, row, *request.mutable_what_if());
  return absl::OkStatus();
}

}  // namespace tidemill
