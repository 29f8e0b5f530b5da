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

// Appends "key":[...] inside an open object. `append_item(i)` appends each entry.
template <typename AppendItem>
void AppendJsonList(std::string_view key, size_t count, std::string& out, AppendItem append_item) {
  AppendJsonKey(key, out);
  out += '[';
  for (size_t i = 0; i < count; ++i) {
    if (i > 0) out += ',';
    append_item(i);
  }
  out += ']';
}

}  // namespace tidemill
