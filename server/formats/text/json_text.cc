#include "formats/text/json_text.h"

#include <charconv>
#include <cmath>
#include <iterator>

#include "formats/text/time_text.h"

namespace tidemill {

void AppendJsonString(std::string_view text, std::string& out) {
  out += '"';
  size_t copied = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const unsigned char byte = text[i];
    if (byte >= 0x20 && byte != '"' && byte != '\\') continue;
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
  if (out.back() != '{') out += ',';
  AppendJsonString(key, out);
  out += ':';
}

}  // namespace tidemill
