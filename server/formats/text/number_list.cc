#include "formats/text/number_list.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>

#include "base/log.h"
#include "base/sample.h"
#include "base/status.h"
#include "formats/mapping/sequence_limits.h"
#include "formats/text/text.h"

namespace tidemill {
namespace {

template <typename... Parts>
absl::Status Problem(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// What programs print for a number that is not finite, beyond the usual words for no value.
bool IsNotFinite(std::string_view word) {
  if (word.starts_with('-') || word.starts_with('+')) word.remove_prefix(1);
  return std::ranges::any_of(std::array{"inf", "infinity", "nan"},
                             [&](const char* each) { return absl::EqualsIgnoreCase(ToAbsl(word), each); });
}

}  // namespace

NumberLists::NumberLists(const SourceOptions& source, size_t max_steps)
    : max_steps_(max_steps), decimal_(source.decimal), missing_texts_(source.missing) {
  for (const std::string& text : source.missing) {
    if (const double number = ParseNumber(text); !std::isnan(number)) missing_numbers_.push_back(number);
  }
}

bool NumberLists::SpellsMissing(std::string_view word) const {
  return word.empty() || MeansMissing(word) || IsNotFinite(word) || std::ranges::count(missing_texts_, word) > 0;
}

bool NumberLists::IsAbsent(std::string_view text) const {
  return SpellsMissing(text) || std::ranges::count(missing_numbers_, ParseNumber(text)) > 0;
}

absl::Status NumberLists::ReadSteps(std::string_view text, size_t width, std::vector<double>& values) {
  TIDEMILL_RETURN_IF_ERROR(Read(text, width, values));
  const size_t comma = text.find(',');
  if (count_ == 2 && separator_ == ',' && !decimal_ && text.front() != '[' && absl::ascii_isdigit(text[comma + 1])) {
    return Problem("has ", Quoted(text), R"(, which may be one number or two: set decimal = "." or decimal = ",")");
  }
  return absl::OkStatus();
}

absl::Status NumberLists::ReadTokens(std::string_view text, std::vector<int32_t>& tokens) {
  TIDEMILL_RETURN_IF_ERROR(Read(text, 1, ids_));
  for (const double id : ids_) {
    if (std::isnan(id)) continue;
    if (id != std::floor(id) || std::abs(id) > INT32_MAX) return Problem("has ", id, ", which is no token's id");
    tokens.push_back(static_cast<int32_t>(id));
  }
  return absl::OkStatus();
}

absl::Status NumberLists::Read(std::string_view text, size_t width, std::vector<double>& values) {
  const bool bracketed = text.starts_with('[');
  rest_ = text.substr(bracketed ? 1 : 0);
  values_ = &values;
  values.clear();
  width_ = width;
  count_ = 0;
  nested_ = bracketed && rest_.find('[') != std::string_view::npos;
  decimal_comma_ = !bracketed && decimal_ == ',';
  separator_ = 0;
  if (text.starts_with('{')) return Problem("is an object, where a list of numbers is expected");
  TIDEMILL_RETURN_IF_ERROR(TakeList(bracketed ? 1 : 0));
  if (!rest_.empty()) return Problem("has ", Quoted(rest_), " after the end of its list");
  if (count_ % width != 0) {
    return Problem("has ", count_, " values, which are not whole steps of the model's ", width, " inputs");
  }
  if (count_ / width > max_steps_) {
    return Problem("has ", count_ / width, " steps, and max_steps is ", max_steps_, kPaddingCounts);
  }
  return absl::OkStatus();
}

// `depth` is the number of brackets that are open.
absl::Status NumberLists::TakeList(int depth) {
  SkipSpace();
  if (depth > 0 && rest_.starts_with(']')) {
    rest_.remove_prefix(1);
    return absl::OkStatus();
  }
  for (bool more = true; more;) {
    TIDEMILL_RETURN_IF_ERROR(nested_ && depth == 1 ? TakeStep() : TakeNumber());
    TIDEMILL_RETURN_IF_ERROR(TakeSeparator(more, depth));
  }
  return absl::OkStatus();
}

absl::Status NumberLists::TakeStep() {
  const size_t first = count_;
  if (rest_.starts_with('[')) {
    rest_.remove_prefix(1);
    TIDEMILL_RETURN_IF_ERROR(TakeList(2));
  } else {
    TIDEMILL_RETURN_IF_ERROR(TakeNumber());
    // A missing value may stand for a whole step. Past max_steps it no longer matters which this was.
    if (count_ > values_->size() || std::isnan(values_->back())) Add(kMissing, width_ - 1);
  }
  const size_t taken = count_ - first;
  if (taken == width_) return absl::OkStatus();
  return Problem("has ", taken, taken == 1 ? " value" : " values", " in step ", first / width_ + 1,
                 ", and each step needs ", width_);
}

absl::Status NumberLists::TakeSeparator(bool& more, int depth) {
  SkipSpace();
  if (rest_.empty() && depth > 0) return Problem("has a list that is never closed");
  more = !rest_.empty() && !(depth > 0 && rest_.front() == ']');
  if (!more) {
    rest_.remove_prefix(depth > 0 ? 1 : 0);
    return absl::OkStatus();
  }
  const char separator = rest_.front() == ',' || rest_.front() == ';' ? rest_.front() : ' ';
  if (separator_ != 0 && separator != separator_) {
    return Problem("parts its numbers in more than one way",
                   depth > 0 || decimal_ ? "" : R"(; for decimal commas, set decimal = ",")");
  }
  separator_ = separator;
  rest_.remove_prefix(separator == ' ' ? 0 : 1);
  SkipSpace();
  return absl::OkStatus();
}

absl::Status NumberLists::TakeNumber() {
  if (rest_.starts_with('[')) return Problem("has lists nested deeper than steps of values");
  std::string_view word;
  if (rest_.starts_with('"') || rest_.starts_with('\'')) {
    const size_t end = rest_.find(rest_.front(), 1);
    if (end == std::string_view::npos) return Problem("has a quote that is never closed");
    word = Trimmed(rest_.substr(1, end - 1));
    rest_.remove_prefix(end + 1);
  } else {
    const auto ends = [&](char c) {
      return (c == ',' && !decimal_comma_) || c == ']' || c == ';' || absl::ascii_isspace(c);
    };
    word = rest_.substr(0, std::ranges::find_if(rest_, ends) - rest_.begin());
    if (word.empty()) return Problem("lacks a number after its first ", count_, "; write null for a missing one");
    rest_.remove_prefix(word.size());
  }

  double number = kMissing;
  if (!decimal_comma_) {
    number = ParseNumber(word);
  } else if (word.find('.') == std::string_view::npos) {
    std::ranges::replace(respelt_.assign(word), ',', '.');
    number = ParseNumber(respelt_);
  }
  // A stray word among numbers apart by spaces would put all that follow under the wrong inputs.
  if (std::isnan(number) && !SpellsMissing(word)) {
    return Problem("has ", Quoted(word),
                   word == "..." ? ": it was shortened when it was printed" : ", which is no number");
  }
  Add(std::ranges::count(missing_numbers_, number) > 0 ? kMissing : number, 1);
  return absl::OkStatus();
}

void NumberLists::SkipSpace() {
  while (!rest_.empty() && absl::ascii_isspace(rest_.front())) rest_.remove_prefix(1);
}

void NumberLists::Add(double value, size_t times) {
  count_ += times;
  if (count_ <= max_steps_ * width_) values_->insert(values_->end(), times, value);
}

}  // namespace tidemill
