#include "formats/text/decimal_mark.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <cmath>

#include "base/log.h"
#include "formats/text/text.h"

namespace tidemill {
namespace {

constexpr std::string_view kMinusSign = "\xe2\x88\x92";
constexpr std::string_view kNarrowSpace = "\xe2\x80\xaf";
constexpr char kAdvice[] = "set decimal = \".\" or decimal = \",\"";

size_t LeadingDigits(std::string_view text) {
  size_t count = 0;
  while (count < text.size() && absl::ascii_isdigit(text[count])) ++count;
  return count;
}

// Whether `cell` is a number with this decimal mark, its thousands perhaps grouped. If so, `plain` spells it simply.
bool Fits(std::string_view cell, char mark, std::string& plain) {
  plain.clear();
  for (const std::string_view sign : {kMinusSign, std::string_view("-"), std::string_view("+")}) {
    if (!cell.starts_with(sign)) continue;
    plain += sign == "+" ? '+' : '-';
    cell.remove_prefix(sign.size());
    break;
  }
  const size_t digits = LeadingDigits(cell);
  const bool may_group = digits >= 1 && digits <= 3 && cell.front() != '0';
  plain += cell.substr(0, digits);
  cell.remove_prefix(digits);

  const std::string_view gaps[] = {mark == '.' ? "," : ".", " ", "'", kNoBreakSpace, kNarrowSpace};
  for (const std::string_view gap : gaps) {
    if (!may_group || !cell.starts_with(gap)) continue;
    while (cell.starts_with(gap) && LeadingDigits(cell.substr(gap.size())) == 3) {
      plain += cell.substr(gap.size(), 3);
      cell.remove_prefix(gap.size() + 3);
    }
    if (cell.find_first_of("eE") != std::string_view::npos) return false;
    break;
  }
  if (cell.starts_with(mark)) {
    plain += '.';
    cell.remove_prefix(1);
  }
  plain += cell;
  return cell.find('.') == std::string_view::npos && !std::isnan(ParseNumber(plain));
}

}  // namespace

DecimalMark::DecimalMark(std::optional<char> configured, char separator)
    : mark_(configured), configured_(configured.has_value()), point_by_default_(separator == ',' || separator == ' ') {}

absl::Status DecimalMark::Observe(std::string_view cell, uint64_t line) {
  if (configured_) return absl::OkStatus();
  const bool point = Fits(cell, '.', as_point_), comma = Fits(cell, ',', as_comma_);
  const char shown = point ? '.' : ',';
  if (point == comma || mark_ == shown) return absl::OkStatus();
  const std::string evidence = absl::StrCat(Quoted(cell), " on line ", line);
  if (mark_) {
    return absl::FailedPreconditionError(
        absl::StrCat(evidence_, " and ", evidence, " differ in their decimal mark: ", kAdvice));
  }
  mark_ = shown;
  evidence_ = evidence;
  return absl::OkStatus();
}

absl::Status DecimalMark::Respell(std::string& cell, uint64_t line) {
  if (mark_ == '.' && !std::isnan(ParseNumber(cell))) return absl::OkStatus();
  if (!mark_) Observe(cell, line).IgnoreError();  // with no mark yet there can be no conflict
  const bool point = Fits(cell, '.', as_point_), comma = Fits(cell, ',', as_comma_);
  if (!point && !comma) return absl::OkStatus();
  if (mark_ && !(mark_ == '.' ? point : comma)) {
    return absl::InvalidArgumentError(absl::StrCat(Quoted(cell), " does not fit decimal = \"", std::string(1, *mark_),
                                                   "\"", configured_ ? "" : ", as shown by ", evidence_));
  }
  if (!mark_ && as_point_ != as_comma_) {
    // Files that part cells with commas or spaces come from programs and countries that use the point.
    if (!point_by_default_ || cell.find(',') != std::string::npos) {
      return absl::FailedPreconditionError(
          absl::StrCat(Quoted(cell), " on line ", line, " may mean ", as_point_, " or ", as_comma_, ": ", kAdvice));
    }
    mark_ = '.';
    evidence_ = absl::StrCat(Quoted(cell), " on line ", line);
  }
  cell = mark_ == ',' ? as_comma_ : as_point_;
  return absl::OkStatus();
}

}  // namespace tidemill
