// Protobuf's fields, one at a time. A generated parser would first build all of a message, which takes time, and for a
// Sparkplug payload up to a hundred times its size.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

namespace tidemill {

struct WireField {
  enum Kind { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };

  // For a switch that tells both apart, so that a field of another kind is passed over as unknown.
  static constexpr uint64_t Tag(uint64_t number, Kind kind = kVarint) { return number << 3 | kind; }

  uint64_t tag = 0;
  uint64_t bits = 0;       // of a number
  std::string_view bytes;  // of text or a message
};

class WireReader {
 public:
  explicit WireReader(std::string_view message) : rest_(message) {}

  // False at the end, and at the first fault.
  bool Next(WireField& field) {
    if (rest_.empty() || !ok_) return false;
    field = {.tag = Varint()};
    const uint64_t kind = field.tag & 7;
    if (kind == WireField::kVarint) {
      field.bits = Varint();
    } else if (kind == WireField::kBytes) {
      field.bytes = Take(Varint());
    } else if (kind == WireField::kFixed32 || kind == WireField::kFixed64) {
      const std::string_view fixed = Take(kind == WireField::kFixed32 ? 4 : 8);
      if (ok_) std::memcpy(&field.bits, fixed.data(), fixed.size());
    } else {
      ok_ = false;
    }
    ok_ = ok_ && field.tag >> 3 != 0;
    return ok_;
  }

  bool ok() const { return ok_; }

 private:
  uint64_t Varint() {
    if (!rest_.empty() && static_cast<uint8_t>(rest_.front()) < 0x80) return static_cast<uint8_t>(Take(1).front());
    uint64_t value = 0;
    for (int shift = 0; shift < 64 && !rest_.empty(); shift += 7) {
      const auto byte = static_cast<uint8_t>(rest_.front());
      rest_.remove_prefix(1);
      value |= uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) return value;
    }
    ok_ = false;
    return 0;
  }

  std::string_view Take(uint64_t size) {
    ok_ = ok_ && size <= rest_.size();
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view rest_;
  bool ok_ = true;
};

inline std::string WireVarint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  bytes += static_cast<char>(value);
  return bytes;
}

inline std::string WireNumber(int number, uint64_t value) {
  return WireVarint(WireField::Tag(number)) + WireVarint(value);
}

inline std::string WireBytes(int number, std::string_view bytes) {
  return WireVarint(WireField::Tag(number, WireField::kBytes)) + WireVarint(bytes.size()) + std::string(bytes);
}

}  // namespace tidemill
