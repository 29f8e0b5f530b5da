// When to connect again, when to publish and when to read. Each is told the time, and none is thread-safe.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "base/clock.h"
#include "base/random.h"

namespace tidemill {

// The pauses between tries to connect. They double, and each is cut by up to half at random, so that services which
// lost one broker together do not come back together.
class ReconnectBackoff {
 public:
  static constexpr Nanos kFirst = 500 * kMillisecond, kLongest = 8 * kSecond;
  // A connection that ends sooner is a failed try, as when two clients keep taking one id from each other.
  static constexpr Nanos kSteady = 10 * kSecond;

  explicit ReconnectBackoff(uint64_t seed) : random_(seed) {}

  // The pause after a connection that lasted for `lasted`, which is 0 if none was made.
  Nanos After(Nanos lasted) {
    if (lasted >= kSteady) next_ = kFirst;
    const auto pause = static_cast<Nanos>(static_cast<double>(next_) * (1 - random_.Uniform() / 2));
    next_ = std::min(2 * next_, kLongest);
    return pause;
  }

 private:
  Random random_;
  Nanos next_ = kFirst;
};

// Spaces messages evenly. A quiet spell earns no burst, since a broker may count over any second.
class PublishPacer {
 public:
  // 0 is no limit.
  explicit PublishPacer(int per_second) : interval_(per_second > 0 ? (kSecond + per_second - 1) / per_second : 0) {}

  bool in_use() const { return interval_ > 0; }

  // Takes the next turn, and returns how long it is until then.
  Nanos Reserve(Nanos now) {
    const Nanos turn = std::max(next_, now - kOversleep);
    next_ = turn + interval_;
    return std::max<Nanos>(turn - now, 0);
  }

 private:
  // What may be made up for, or the lateness of each wake-up would lower the rate.
  static constexpr Nanos kOversleep = kMillisecond;

  const Nanos interval_;
  Nanos next_ = 0;
};

// Lets messages that come close together gather in the socket, since waking up for one costs more than learning it.
//
// That must not limit their rate. A broker sends only so many before they are acknowledged, and does not say how many.
// So a read that may have found that window full, as one does that has as many as any before, suspends the resting.
class ReadPacer {
 public:
  static constexpr size_t kPlenty = 64;  // for one read
  static constexpr Nanos kSuspension = 20 * kMillisecond;

  // After a read of `packets`, of which `acknowledged` were messages at QoS 1: for how long to leave the socket alone.
  Nanos After(Nanos now, size_t packets, size_t acknowledged, Nanos longest) {
    if (packets == 0) return 0;
    const bool dense = now - std::exchange(last_, now) < 2 * longest;
    if (acknowledged >= window_ || packets >= kPlenty) suspended_until_ = now + kSuspension;
    window_ = std::max(window_, acknowledged);
    return dense && now >= suspended_until_ ? longest : 0;
  }

 private:
  Nanos last_ = 0, suspended_until_ = 0;
  size_t window_ = 1;  // at least
};

}  // namespace tidemill
