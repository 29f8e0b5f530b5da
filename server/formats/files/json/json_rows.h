#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "formats/files/input_file.h"

namespace tidemill {

struct JsonRow {
  std::string text;   // trimmed, and not empty
  uint64_t line = 0;  // where it starts, from 1
};

// Splits a file into its lines or, if it starts as one long list or as indented JSON does, into its outermost objects.
class JsonRows {
 public:
  // Whether a file is JSON, by its name or by how it starts.
  static bool Suits(std::string_view path, InputFile& file);

  explicit JsonRows(std::unique_ptr<InputFile> file);

  // False at the end.
  absl::StatusOr<bool> Next(JsonRow& row);
  double progress() const { return file_->progress(); }

 private:
  // Whether `byte`, which is the last of `row`, ends it.
  bool EndsObject(char byte);

  const std::unique_ptr<InputFile> file_;
  bool by_object_ = false;
  std::string buffer_;
  size_t at_ = 0;
  uint64_t line_ = 1;
  char previous_ = 0;
  int depth_ = 0;
  bool in_string_ = false, escaped_ = false;
};

}  // namespace tidemill
