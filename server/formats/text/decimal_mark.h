#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tidemill {

// Works out whether a file writes 1,234.5 or 1.234,5, and respells its numbers for ParseNumber. The mark is never
// guessed: "1,234" is read only once some number, such as "0,5", has shown which it is.
class DecimalMark {
 public:
  DecimalMark(std::optional<char> configured, char separator);

  // Takes a cell as evidence. An error if an earlier cell showed the other mark.
  absl::Status Observe(std::string_view cell, uint64_t line);
  // Leaves alone what is no number under either mark. InvalidArgument for a number with the wrong mark, which spoils
  // its row; FailedPrecondition if the mark matters and nothing has shown it.
  absl::Status Respell(std::string& cell, uint64_t line);

 private:
  std::optional<char> mark_;
  bool configured_;
  bool point_by_default_;
  std::string evidence_;  // for messages
  std::string as_point_, as_comma_;
};

}  // namespace tidemill
