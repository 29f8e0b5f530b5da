#include "formats/mapping/quality.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>

#include "base/log.h"
#include "base/status.h"
#include "formats/text/text.h"

namespace tidemill {

bool IsGoodOpcCode(std::string_view text) {
  const double code = ParseNumber(text);
  return code >= 192 && code <= 219;
}

bool IsBadOpcCode(std::string_view text) { return std::abs(ParseNumber(text)) >= 0x40000000; }

absl::StatusOr<bool> IsGoodQuality(std::string_view text, std::span<const std::string> good) {
  const auto is = [&](const auto& word) { return absl::EqualsIgnoreCase(ToAbsl(text), word); };
  const auto starts = [&](const char* word) { return absl::StartsWithIgnoreCase(ToAbsl(text), word); };
  if (!good.empty()) {
    return std::ranges::any_of(good, is) || std::ranges::count(good, ParseNumber(text), ParseNumber) > 0;
  }
  // OPC UA leaves a good status out.
  if (text.empty() || starts("good") || is("true") || is("ok") || IsGoodOpcCode(text)) return true;
  if (starts("bad") || starts("uncertain") || is("false") || IsBadOpcCode(text)) return false;
  return absl::InvalidArgumentError(
      absl::StrCat("the quality ", Quoted(text), " may be good or bad: list those that are good under `good`"));
}

}  // namespace tidemill
