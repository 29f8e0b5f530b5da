#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "formats/mapping/record_mapper.h"

namespace tidemill {

// Picks the wanted fields out of a JSON object, or out of each of a list of them. Numbers are taken as their text, so
// that an id keeps its digits, a time its nanoseconds, and a bare nan spoils only itself.
class JsonRecords {
 public:
  struct Options {
    const char* noun = "message";  // what errors call the text
    size_t max_records = 1;
    std::string readings;  // as in SourceOptions
    // Unless it is empty, a key that leads to no field is an error, whose message ends with this.
    std::string on_unknown_key;
  };

  // A field's name is a key, or a JSON pointer if it starts with "/".
  static std::unique_ptr<JsonRecords> Create(const std::vector<Field>& fields, Options options);
  virtual ~JsonRecords() = default;

  // How many records `text`, which must be trimmed, has. They hold until the next call. The text of a field that is
  // absent or null has no data().
  virtual absl::StatusOr<size_t> Read(std::string_view text) = 0;
  virtual Record record(size_t index) const = 0;
  // Whether a record of a list has null, or a bare NaN, for any numeric field.
  virtual bool HasNullNumber(size_t index) const = 0;
};

// An error if `name` starts as a JSON pointer does, and is none.
absl::Status CheckPointer(std::string_view name);

struct NamedText {
  std::string name, text;
};

// For each object of `text`, which is one or a list of them, its single values under the names that would read them.
// What is within a further list is left out, and so is all after a mistake. `with_lists` adds the lists' own names.
std::vector<std::vector<NamedText>> ListJsonValues(std::string_view text, bool with_lists = false);

}  // namespace tidemill
