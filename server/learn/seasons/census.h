#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>

#include "base/archive.h"
#include "base/log.h"
#include "learn/memory/device_limits.h"

namespace tidemill::seasons {

// Of a fleet's devices, or a change to that.
struct Counts {
  int64_t in_use = 0, searching = 0;  // devices
  int64_t bytes = 0, borrowed = 0;    // the second are those beyond what each is assured of
  int64_t refused = 0;                // times since the start that a device was held to coarser seasons

  void Transfer(Archive& archive) {
    for (int64_t* count : {&in_use, &searching, &borrowed}) archive.Within(*count, 0, int64_t{1} << 60);
  }
};

// Counts what a model's seasons take. Each device is assured of some memory, and shares what is spare for the rest.
// Devices go by the counts that the last round left, and by their rank in this one.
class Census {
 public:
  Census(std::string model, uint64_t assured) : model_(std::move(model)), assured_(assured) {}

  void SetSpare(uint64_t bytes) { spare_ = bytes; }
  int64_t Borrowed(uint64_t bytes) const { return static_cast<int64_t>(bytes - std::min(bytes, assured_)); }
  // Whether a device that has borrowed `own` may have so many `bytes` instead, if all of a lower `rank` do too.
  bool Allows(uint64_t bytes, int64_t own, uint32_t rank) const {
    return Borrowed(bytes) == 0 ||
           std::max<int64_t>(published_.borrowed + (Borrowed(bytes) - own) * (rank + 1), 0) <= spare_;
  }

  void Add(const Counts& change) {
    live_ = {live_.in_use + change.in_use, live_.searching + change.searching, live_.bytes + change.bytes,
             live_.borrowed + change.borrowed, live_.refused + change.refused};
    if (change.refused == 0) return;
    log_(Severity::kWarning, [&] {
      return "model " + model_ + " holds some devices to coarser seasons than their readings allow; raise max_memory";
    });
  }
  void EndRound() { published_ = live_; }

  const Counts& live() const { return live_; }
  const Counts& published() const { return published_; }

  void Transfer(Archive& archive) {
    if (archive.version() >= 3) archive(published_);
  }

 private:
  std::string model_;
  uint64_t assured_, spare_ = kUnlimited;
  Counts live_, published_;
  LimitedLog log_{3600 * kSecond};
};

}  // namespace tidemill::seasons
