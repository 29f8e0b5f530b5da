#pragma once

#include <functional>
#include <span>
#include <string>

#include "base/clock.h"
#include "incidents/stored.h"

namespace tidemill {

// What came of sending notices.
struct Receipt {
  // Why the first notice that was not taken was not.
  enum class Failure {
    kNone,     // it was not tried, which needs at least one to have been taken
    kAway,     // no notice would have been taken
    kErred,    // the receiver failed, perhaps over this notice
    kDenied,   // the receiver would not have it, and perhaps no other either
    kRefused,  // the receiver will never have it
  };

  size_t taken = 0;  // of the first
  Failure failure = Failure::kNone;
  std::string why;     // with no secret and nothing of a notice, since any role may read it
  std::string detail;  // for the log alone
  Nanos retry_after = 0;
};

// A place that one model's incidents go to. It says how they are encoded and sent; its Courier does the rest.
class IncidentReceiver {
 public:
  struct Traits {
    Nanos longest_pause = 30 * kSecond;  // between attempts
    Nanos resend_interval = kNever;      // for a receiver that forgets what is open
    bool records_all = false;            // it tells nobody, so silences do not apply to it
  };

  virtual ~IncidentReceiver() = default;

  virtual Traits traits() const = 0;
  // Sends one or more notices, in order. It runs on a thread of its own and may block, but must return within a few
  // seconds once `cancelled` says so.
  virtual Receipt Send(std::span<const Notice> notices, const std::function<bool()>& cancelled) = 0;
};

}  // namespace tidemill
