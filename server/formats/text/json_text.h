#pragma once

#include <string>
#include <string_view>

#include "base/clock.h"

namespace tidemill {

// Each appends one JSON value.

// `text` must be UTF-8.
void AppendJsonString(std::string_view text, std::string& out);
// The fewest digits that read back as `value`; null if it is not finite.
void AppendJsonNumber(double value, std::string& out);
// RFC 3339; null for kNoTime.
void AppendJsonTime(Nanos time, std::string& out);

// Appends "key": inside an object that is open at the end of `out`, after a comma unless it is the first.
void AppendJsonKey(std::string_view key, std::string& out);

}  // namespace tidemill
