// Reads the bodies that have rows: a JSON object, or a list of them, with the keys that the model's source names.
// Where it names no device or time, they are under "device" and "time".
//
// A row that cannot be read has a `problem`. An error is about the body as a whole, of which nothing may then be used.
#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/reusable.h"
#include "base/sample.h"
#include "base/schema.h"
#include "formats/source_options.h"

namespace tidemill {

struct BodyRows {
  std::string_view body;
  std::string device;  // of all rows, unless it is empty
  bool ignore_unknown = false;
  // Is told how many rows there are at most, before any is made.
  std::function<absl::Status(size_t rows)> make_room;
};

absl::Status ReadBodySamples(const BodyRows& in, const Schema& schema, SourceOptions source, Reusable<Sample>& samples);
absl::Status ReadBodyLabels(const BodyRows& in, const Schema& schema, SourceOptions source, Reusable<Label>& labels);
// The rows come in the order in which they were issued. It returns each one's place in the body.
absl::StatusOr<std::vector<size_t>> ReadBodyKnown(const BodyRows& in, const Schema& schema, SourceOptions source,
                                                  Reusable<KnownValues>& known);

}  // namespace tidemill
