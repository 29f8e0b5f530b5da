#include "formats/text/json_text.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <iterator>

#include "formats/text/time_text.h"

namespace tidemill {
namespace {

bool IsPlainInJson(unsigned char byte) { return byte >= 0x20 && byte != '"' && byte != '\\'; }

}  // namespace

void AppendJsonString(std::string_view text, std::string& out) {
  out += '"';
  size_t copied = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const unsigned char byte = text[i];
    if (IsPlainInJson(byte)) continue;
    out.append(text, copied, i - copied);
    copied = i + 1;
    if (byte >= 0x20) {
      out += {'\\', text[i]};
    } else {
      out += {'\\', 'u', '0', '0', "01"[byte >> 4], "0123456789abcdef"[byte & 15]};
    }
  }
  out.append(text, copied);
  out += '"';
}

void AppendJsonNumber(double value, std::string& out) {
  if (!std::isfinite(value)) {
    out += "null";
    return;
  }
  char digits[32];
  out.append(digits, std::to_chars(digits, std::end(digits), value).ptr - digits);
}

void AppendJsonTime(Nanos time, std::string& out) {
  if (time == kNoTime) {
    out += "null";
    return;
  }
  out += '"';
  AppendTime(time, out);
  out += '"';
}

void AppendJsonKey(std::string_view key, std::string& out) {
  const bool first = out.back() == '{';
  if (char text[64] = ",\""; key.size() + 4 <= sizeof text && std::ranges::all_of(key, IsPlainInJson)) {
    char* end = std::ranges::copy(key, text + 2).out;  // in one append, since most of a result's keys are short
    *end++ = '"';
    *end++ = ':';
    out.append(text + first, end - text - first);
    return;
  }
  if (!first) out += ',';
  AppendJsonString(key, out);
  out += ':';
}

}  // namespace tidemill
