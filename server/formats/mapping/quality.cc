#include "formats/mapping/quality.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <algorithm>

#include "base/log.h"
#include "base/status.h"
#include "formats/text/text.h"

namespace tidemill {

absl::StatusOr<bool> IsGoodQuality(std::string_view text, std::span<const std::string> good) {
  const auto is = [&](const auto& word) { return absl::EqualsIgnoreCase(ToAbsl(text), word); };
  const auto starts = [&](const char* word) { return absl::StartsWithIgnoreCase(ToAbsl(text), word); };
  if (!good.empty()) {
    return std::ranges::any_of(good, is) || std::ranges::count(good, ParseNumber(text), ParseNumber) > 0;
  }
  // OPC UA leaves a good status out.
  if (text.empty() || starts("good") || is("true") || is("ok") || is("192")) return true;
  if (starts("bad") || starts("uncertain") || is("false")) return false;
  return absl::InvalidArgumentError(
      absl::StrCat("the quality ", Quoted(text), " may be good or bad: list those that are good under `good`"));
}

}  // namespace tidemill
