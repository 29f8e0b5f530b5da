#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "base/clock.h"
#include "formats/source_options.h"

namespace tidemill {

// Reads times as a source's `time_format`, `time_unit` and `time_zone` say. With neither of the first two it takes
// ISO 8601, or a number since 1970 in the unit that its size suggests.
class TimeParser {
 public:
  struct Instant {
    Nanos time = kNoTime;
    Nanos repeat = 0;          // for a local time that occurs twice, how long after `time` it comes again
    bool near_change = false;  // it occurs twice, or the zone's clocks go back within a few hours
  };

  // The default SourceOptions always succeed.
  static absl::StatusOr<TimeParser> Create(const SourceOptions& source);

  // Also takes ISO 8601 where a text does not fit `time_format`, unless the two could be mistaken for each other.
  void AllowIso();

  // `text` must be trimmed. A local time that occurs twice is the earlier of the two.
  absl::StatusOr<Instant> ParseInstant(std::string_view text) const;
  absl::StatusOr<Nanos> Parse(std::string_view text) const;
  // An error if `text` is a number that Parse would count from 1970, but that could as well be a date.
  absl::Status CheckUnambiguous(std::string_view text) const;
  // Whether nothing says what a number means.
  bool guesses() const { return format_.empty() && unit_ == TimeUnit::kBySize; }

 private:
  // In nanoseconds, with a local time taken in `zone`.
  absl::StatusOr<Nanos> ParseIn(std::string_view text, const absl::TimeZone& zone) const;

  std::string format_;
  bool or_iso_ = false;
  TimeUnit unit_ = TimeUnit::kBySize;
  absl::TimeZone zone_;
};

// The error for a number that fits these CompactDateLayouts.
absl::Status MayBeCompactDate(std::string_view text, uint32_t layouts);

// RFC 3339 in UTC, with no trailing zeros in the fraction.
void AppendTime(Nanos time, std::string& out);

// Such as "1ms", "15m", "1.5h", "1h30m" or "7d". It is never negative.
absl::StatusOr<Nanos> ParseDuration(std::string_view text);

}  // namespace tidemill
