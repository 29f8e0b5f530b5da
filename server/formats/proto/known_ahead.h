// Between tidemill.v1.KnownAhead and the service's own rows.
#pragma once

#include <absl/status/statusor.h>

#include <vector>

#include "base/sample.h"
#include "base/schema.h"
#include "tidemill/v1/service.pb.h"

namespace tidemill {

// InvalidArgument for a model with no `known_ahead`.
absl::Status CheckTakesKnownAhead(const Schema& schema);

// One row for each of the message's, with a `problem` where it cannot be read; or an error if the whole cannot.
absl::StatusOr<std::vector<KnownValues>> ReadKnownAhead(const v1::KnownAhead& known, const Schema& schema);
// The same, but the rows' devices are not read, and any problem is an error. An empty message suits every model.
absl::StatusOr<std::vector<KnownValues>> ReadWhatIf(const v1::KnownAhead& what_if, const Schema& schema);
// From an answer for each row.
v1::SetKnownAheadResponse KnownAheadResponse(const std::vector<LabelAnswer>& answers);

// Adds a row, and with the first the names of the columns.
void AddRow(const Schema& schema, const KnownValues& row, v1::KnownAhead& out);

}  // namespace tidemill
