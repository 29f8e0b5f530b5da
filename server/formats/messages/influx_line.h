#pragma once

#include <absl/status/status.h>

#include <string>
#include <string_view>

#include "base/reusable.h"

namespace tidemill {

// One line of InfluxDB's line protocol, with its escapes undone.
struct InfluxLine {
  struct Value {
    std::string name;
    std::string text;  // a field's number or truth value is spelt for ParseNumber

    void Clear() {
      name.clear();
      text.clear();
    }
  };

  // `line` must be trimmed.
  absl::Status Parse(std::string_view line);

  std::string measurement;
  Reusable<Value> values;
  std::string_view timestamp;  // within the line; may be empty
};

// Takes the next line that is neither blank nor a comment off the front of `text`, trimmed. Empty at the end.
std::string_view TakeInfluxLine(std::string_view& text);

}  // namespace tidemill
