// Dates without separators, such as 260211064000, which pass for numbers since 1970.
#pragma once

#include <cstdint>
#include <string_view>

namespace tidemill {

// A bit for each layout of year, month, day and time of day that `text` fits. 0 if it is no such date.
uint32_t CompactDateLayouts(std::string_view text);

// The `time_format` of the likeliest of `layouts`, which must not be 0.
const char* CompactDateFormat(uint32_t layouts);

// Whether `text` has the digits of a count since 1970, in any unit, between September 2001 and a year from now.
bool IsRecentTimestamp(std::string_view text);

}  // namespace tidemill
