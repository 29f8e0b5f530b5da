#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include "base/log.h"
#include "base/memory_room.h"
#include "learn/options.h"

namespace tidemill::seasons {

// Counts the memory that a model's seasons take, and says whether they may take more.
class Room {
 public:
  explicit Room(const LearnerOptions& options) : model_(options.schema.model), most_(options.max_season_memory) {}

  // Asks for more, which Change must then count. A refusal is logged.
  bool Take(uint64_t bytes) {
    if (most_ == 0 && bytes > granted_ && asked_++ % kAskEvery == 0) {
      granted_ = std::min(SpareMemory(), std::max(kGrant, bytes));
      if (granted_ >= bytes) asked_ = 0;
    }
    if (most_ > 0 ? used_ + bytes <= most_ : bytes <= granted_) {
      granted_ -= std::min(granted_, bytes);
      return true;
    }
    ++refused_;
    log_(Severity::kWarning, [&] {
      return "model " + model_ + " has no memory left for more seasons, so some devices go without: " +
             (most_ > 0 ? "raise max_season_memory" : "a quarter of the memory that the process may use is kept free");
    });
    return false;
  }
  void Change(uint64_t from, uint64_t to) { used_ += to - from; }

  uint64_t used() const { return used_; }
  uint64_t refused() const { return refused_; }

 private:
  static constexpr uint64_t kGrant = 4 << 20;  // taken before the system is asked again
  static constexpr uint64_t kAskEvery = 4096;  // refusals

  std::string model_;
  uint64_t most_;
  uint64_t used_ = 0, granted_ = 0, asked_ = 0, refused_ = 0;
  LimitedLog log_{3600 * kSecond};
};

}  // namespace tidemill::seasons
