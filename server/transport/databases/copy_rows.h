#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/clock.h"

namespace tidemill {

// Rows in the binary format of PostgreSQL's COPY, in which nothing needs escaping and the server parses no number. A
// number that is not finite, and kNoTime, are NULL.
class CopyRows {
 public:
  bool empty() const { return data_.empty(); }
  void Clear() { data_.clear(); }
  // Once, after the last row.
  void End() { Put<int16_t>(-1); }
  std::string_view data() const { return data_; }

  CopyRows& Row(int16_t columns) {
    constexpr char kHeader[] = "PGCOPY\n\377\r\n\0\0\0\0\0\0\0\0\0";
    if (empty()) data_.assign(kHeader, sizeof kHeader - 1);
    return Put(columns);
  }

  CopyRows& Null() { return Put<int32_t>(-1); }
  CopyRows& Truth(bool value) { return Sized(static_cast<uint8_t>(value)); }
  CopyRows& Integer(int32_t value) { return Sized(value); }
  CopyRows& Double(double value) { return std::isfinite(value) ? Sized(std::bit_cast<uint64_t>(value)) : Null(); }

  // The server counts microseconds from 2000.
  CopyRows& Time(Nanos time) {
    constexpr int64_t kMicrosecondsTo2000 = int64_t{946'684'800} * 1'000'000;
    return time == kNoTime ? Null() : Sized(time / 1000 - (time % 1000 < 0 ? 1 : 0) - kMicrosecondsTo2000);
  }

  // The server's text cannot hold a NUL, which is written "%00".
  CopyRows& Text(std::string_view text) {
    if (text.find('\0') == std::string_view::npos) return Bytes(text);
    std::string held;
    for (const char& c : text) held += c == '\0' ? "%00" : std::string_view(&c, 1);
    return Bytes(held);
  }
  CopyRows& TextOrNull(std::string_view text) { return text.empty() ? Null() : Text(text); }

  CopyRows& Jsonb(std::string_view json) {
    constexpr uint8_t kVersion = 1;
    Put(static_cast<int32_t>(json.size() + 1)).Put(kVersion).data_ += json;
    return *this;
  }

 private:
  template <typename Whole>
  CopyRows& Put(Whole value) {
    char bytes[sizeof value];
    for (size_t i = 0; i < sizeof value; ++i) bytes[i] = static_cast<char>(value >> (8 * (sizeof value - 1 - i)));
    data_.append(bytes, sizeof value);
    return *this;
  }

  template <typename Whole>
  CopyRows& Sized(Whole value) {
    return Put<int32_t>(sizeof value).Put(value);
  }

  CopyRows& Bytes(std::string_view bytes) {
    Put(static_cast<int32_t>(bytes.size())).data_ += bytes;
    return *this;
  }

  std::string data_;
};

}  // namespace tidemill
