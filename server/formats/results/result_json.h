#pragma once

#include <span>
#include <string>

#include "base/result.h"
#include "base/schema.h"

namespace tidemill {

// Appends the list that a result has under "next_tokens".
void AppendJson(const Schema& schema, std::span<const NextToken> tokens, std::string& out);

// Each appends one JSON object, with no line end.
void AppendJson(const Schema& schema, const Result& result, std::string& out);
// What was read, or why it is skipped.
void AppendJson(const Schema& schema, const Sample& sample, std::string& out);
void AppendJson(const Schema& schema, const Label& label, const LabelAnswer& answer, std::string& out);

}  // namespace tidemill
