#include "formats/text/text.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <fast_float/fast_float.h>

#include <algorithm>
#include <cmath>

#include "base/sample.h"
#include "base/status.h"

namespace tidemill {

std::string_view Trimmed(std::string_view text) {
  while (!text.empty()) {
    if (absl::ascii_isspace(text.front())) {
      text.remove_prefix(1);
    } else if (absl::ascii_isspace(text.back()) || text.back() == '\0') {
      text.remove_suffix(1);
    } else if (text.starts_with(kNoBreakSpace)) {
      text.remove_prefix(kNoBreakSpace.size());
    } else if (text.ends_with(kNoBreakSpace)) {
      text.remove_suffix(kNoBreakSpace.size());
    } else {
      break;
    }
  }
  return text;
}

double ParseNumber(std::string_view text) {
  if (text.empty()) return kMissing;
  const char* const end = text.data() + text.size();
  const bool plus = text.front() == '+' && !text.starts_with("+-");
  double value = 0;
  const auto [stop, error] = fast_float::from_chars(text.data() + plus, end, value);
  if (error == std::errc() && stop == end) return std::isfinite(value) ? value : kMissing;

  const auto is = [&](const char* word) { return absl::EqualsIgnoreCase(ToAbsl(text), word); };
  if (is("true") || is("on")) return 1;
  if (is("false") || is("off")) return 0;
  return kMissing;
}

bool MeansMissing(std::string_view text) {
  static constexpr const char* kUsual[] = {"na", "n/a", "nan", "null", "none", "-", "unavailable", "unknown"};
  return std::ranges::any_of(kUsual, [&](const char* word) { return absl::EqualsIgnoreCase(ToAbsl(text), word); });
}

// NumPy writes "# " before a header.
std::string Loosely(std::string_view name) {
  if (name.starts_with("# ")) name.remove_prefix(1);
  return absl::AsciiStrToLower(absl::StrReplaceAll(ToAbsl(name), {{" ", ""}, {"_", ""}, {ToAbsl(kNoBreakSpace), ""}}));
}

}  // namespace tidemill
