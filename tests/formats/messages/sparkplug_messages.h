// Writes Sparkplug B payloads. The end-to-end tests use an implementation that is not ours.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

#include "formats/proto/wire.h"

namespace tidemill::spb {

// The parts of a metric, which are joined with +.
inline std::string Named(std::string_view name) { return WireBytes(1, name); }
inline std::string Alias(uint64_t alias) { return WireNumber(2, alias); }
inline std::string At(uint64_t milliseconds) { return WireNumber(3, milliseconds); }
inline std::string Type(int type) { return WireNumber(4, type); }
inline std::string Historical() { return WireNumber(5, 1); }
inline std::string Null() { return WireNumber(7, 1); }
inline std::string Int(uint64_t bits) { return WireNumber(10, bits); }
inline std::string Long(uint64_t bits) { return WireNumber(11, bits); }
inline std::string Float(float value) { return '\x65' + std::string(reinterpret_cast<const char*>(&value), 4); }
inline std::string Double(double value) { return '\x69' + std::string(reinterpret_cast<const char*>(&value), 8); }
inline std::string Text(std::string_view text) { return WireBytes(15, text); }
inline std::string Quality(uint32_t code) {
  return WireBytes(9, WireBytes(1, "engUnit") + WireBytes(1, "Quality") + WireBytes(2, WireBytes(8, "kW")) +
                          WireBytes(2, WireNumber(1, 3) + WireNumber(3, code)));
}

inline std::string Metrics(std::initializer_list<std::string> metrics) {
  std::string bytes;
  for (const std::string& metric : metrics) bytes += WireBytes(2, metric);
  return bytes;
}
inline std::string Members(std::initializer_list<std::string> metrics) { return WireBytes(18, Metrics(metrics)); }
inline std::string BdSeq(uint64_t number) { return Named("bdSeq") + Type(4) + Long(number); }

inline std::string Packet(uint64_t milliseconds, int seq, std::initializer_list<std::string> metrics = {}) {
  return WireNumber(1, milliseconds) + Metrics(metrics) + WireNumber(3, seq);
}

}  // namespace tidemill::spb
