#include "formats/proto/known_ahead.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "base/limits.h"
#include "base/log.h"
#include "base/status.h"
#include "formats/mapping/record_mapper.h"
#include "formats/proto/protobuf.h"

namespace tidemill {
namespace {

// Since a message may leave columns out, one that is misspelt must not pass for another program's.
absl::StatusOr<std::vector<size_t>> PlacesOfKnownColumns(const v1::KnownAhead& known, const Schema& schema) {
  std::vector<size_t> places;
  for (const std::string& name : known.columns()) {
    const size_t place = std::ranges::find(schema.known_ahead, name) - schema.known_ahead.begin();
    if (place == schema.known_ahead.size()) {
      return absl::InvalidArgumentError(absl::StrCat(
          "`columns` has ", Quoted(name), ", and the model's known_ahead is ", QuotedList(schema.known_ahead)));
    }
    if (std::ranges::count(places, place) > 0) {
      return absl::InvalidArgumentError(absl::StrCat("`columns` names ", Quoted(name), " twice"));
    }
    places.push_back(place);
  }
  if (!places.empty()) return places;
  return absl::InvalidArgumentError("`columns` must name at least one of " + QuotedList(schema.known_ahead));
}

absl::StatusOr<std::vector<KnownValues>> ReadKnownRows(const v1::KnownAhead& known, const Schema& schema,
                                                       bool with_devices) {
  TIDEMILL_RETURN_IF_ERROR(CheckTakesKnownAhead(schema));
  if (known.rows_size() > kMaxBatchSamples) {
    return absl::InvalidArgumentError(absl::StrCat("the request has ", known.rows_size(),
                                                   " rows of values known ahead, and the limit is ", kMaxBatchSamples));
  }
  TIDEMILL_ASSIGN_OR_RETURN(const std::vector<size_t> places, PlacesOfKnownColumns(known, schema));
  std::vector<KnownValues> rows;
  rows.reserve(known.rows_size());
  for (const v1::KnownAheadRow& in : known.rows()) {
    KnownValues& row = rows.emplace_back();
    if (with_devices && in.device().size() > kMaxNameBytes) {
      row.problem = absl::StrCat("the device name ", Quoted(in.device()), " is longer than ", kMaxNameBytes, " bytes");
      continue;
    }
    if (with_devices) row.device = in.device();
    if (in.has_time_unix_nano()) row.time = in.time_unix_nano();
    if (row.time == kNoTime) {
      row.problem = "it does not say which time it is for";
    } else if (in.values_size() != places.size()) {
      row.problem = absl::StrCat("it has ", in.values_size(), " values, but `columns` names ", places.size());
    } else {
      row.values.assign(schema.known_ahead.size(), kMissing);
      for (int i = 0; i < in.values_size(); ++i) row.values[places[i]] = in.values(i);
    }
  }
  return rows;
}

}  // namespace

absl::Status CheckTakesKnownAhead(const Schema& schema) {
  if (!schema.known_ahead.empty()) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("model ", Quoted(schema.model), " has no `known_ahead`, so it takes no values known ahead"));
}

absl::StatusOr<std::vector<KnownValues>> ReadKnownAhead(const v1::KnownAhead& known, const Schema& schema) {
  return ReadKnownRows(known, schema, /*with_devices=*/true);
}

absl::StatusOr<std::vector<KnownValues>> ReadWhatIf(const v1::KnownAhead& what_if, const Schema& schema) {
  if (what_if.rows().empty()) return std::vector<KnownValues>();
  TIDEMILL_ASSIGN_OR_RETURN(std::vector<KnownValues> rows, ReadKnownRows(what_if, schema, /*with_devices=*/false));
  for (size_t i = 0; i < rows.size(); ++i) {
    if (rows[i].problem.empty()) continue;
    return absl::InvalidArgumentError(absl::StrCat("row ", i, " of `what_if` cannot be read: ", rows[i].problem));
  }
  return rows;
}

v1::SetKnownAheadResponse KnownAheadResponse(const std::vector<LabelAnswer>& answers) {
  v1::SetKnownAheadResponse response;
  for (uint32_t row = 0; row < answers.size(); ++row) {
    if (answers[row].outcome != LabelOutcome::kRejected) continue;
    v1::SetKnownAheadResponse::Rejected& rejected = *response.add_rejected();
    rejected.set_row(row);
    rejected.set_reason(WireText(answers[row].reason));
  }
  response.set_taken(answers.size() - response.rejected_size());
  return response;
}

void AddRow(const Schema& schema, const KnownValues& row, v1::KnownAhead& out) {
  if (out.columns().empty()) out.mutable_columns()->Add(schema.known_ahead.begin(), schema.known_ahead.end());
  v1::KnownAheadRow& added = *out.add_rows();
  added.set_device(row.device);
  added.set_time_unix_nano(row.time);
  added.mutable_values()->Add(row.values.begin(), row.values.end());
}

}  // namespace tidemill
