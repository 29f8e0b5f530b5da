#pragma once

#include <span>
#include <string>

#include "base/result.h"
#include "base/schema.h"
#include "formats/results/result_fields.h"

namespace tidemill {

// The key of a quantile, such as "0.1": the fewest digits that tell its level from every other.
std::string QuantileName(double level);

// Appends the list that a result has under "next_tokens".
void AppendJson(const Schema& schema, std::span<const NextToken> tokens, std::string& out);

// Each appends one JSON object, with no line end.
void AppendJson(const Schema& schema, const Result& result, ResultFields fields, std::string& out);
inline void AppendJson(const Schema& schema, const Result& result, std::string& out) {
  AppendJson(schema, result, ResultFields(), out);
}
// What was read, or why it is skipped.
void AppendJson(const Schema& schema, const Sample& sample, std::string& out);
void AppendJson(const Schema& schema, const Label& label, const LabelAnswer& answer, std::string& out);

}  // namespace tidemill
