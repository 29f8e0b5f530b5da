#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>

#include "base/log.h"
#include "learn/memory/device_limits.h"

namespace tidemill::seasons {

// Counts the memory that a model's seasons take. Each device is assured of some, and shares what is spare for the rest.
class Room {
 public:
  Room(std::string model, uint64_t assured) : model_(std::move(model)), assured_(assured) {}

  void SetSpare(uint64_t bytes) { spare_ = bytes; }
  // Whether a device that is not now counted may have so much. A refusal is logged.
  bool Allows(uint64_t bytes) {
    if (bytes <= assured_ || borrowed_ + (bytes - assured_) <= spare_) return true;
    ++refused_;
    log_(Severity::kWarning, [&] {
      return "model " + model_ + " holds some devices to coarser seasons than their readings allow; raise max_memory";
    });
    return false;
  }
  // Adds a device's, or with -1 takes it out.
  void Count(uint64_t bytes, int sign) {
    used_ += sign * static_cast<int64_t>(bytes);
    borrowed_ += sign * static_cast<int64_t>(bytes - std::min(bytes, assured_));
  }

  uint64_t used() const { return used_; }
  uint64_t refused() const { return refused_; }

 private:
  std::string model_;
  uint64_t assured_, spare_ = kUnlimited;
  uint64_t used_ = 0, borrowed_ = 0, refused_ = 0;
  LimitedLog log_{3600 * kSecond};
};

}  // namespace tidemill::seasons
