#pragma once

#include <string>
#include <string_view>

#include "base/utf8.h"

namespace tidemill {

inline constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
inline constexpr std::string_view kNoBreakSpace = "\xc2\xa0";
inline constexpr char kEncodingAdvice[] =
    "That is not UTF-8 text: set encoding, such as \"windows-1252\" or \"utf-16\", or save the file as text in UTF-8";

// Without the white space at both ends, no-break spaces included, or the NULs that end a C string.
std::string_view Trimmed(std::string_view text);

// A decimal number, or 1 for "true" and "on" and 0 for "false" and "off" in any case. Anything else, or a number that
// is not finite, gives kMissing. `text` must be trimmed.
double ParseNumber(std::string_view text);

// Whether `text` is one of the usual words for no value, such as "NA" or "unavailable".
bool MeansMissing(std::string_view text);

// A column's name without regard to letter case, spaces and underscores.
std::string Loosely(std::string_view name);

}  // namespace tidemill
