#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "formats/files/input_file.h"

namespace tidemill {

inline constexpr const char* kTooManyCells = "the row has more than 65,536 cells";

struct CsvRow {
  std::vector<std::string> cells;  // without their quotes, and trimmed
  uint64_t line = 0;               // where it starts, from 1
  bool starts_quoted = false;
  std::string problem;  // why it could not be split into cells
};

// For a file in which no header was found, and whose `row` could not be split.
absl::Status UnreadableHeader(const CsvRow& row);

// Splits a file into rows and cells as RFC 4180 does, with any line end. Rows that hold nothing are passed over.
// Until Release, all that was read is kept, so that the start of even a pipe can be tried with several separators.
class CsvRows {
 public:
  // A place between rows.
  struct Position {
    size_t offset = 0;
    uint64_t line = 1;
  };

  explicit CsvRows(std::unique_ptr<InputFile> file) : file_(std::move(file)) {}

  // False at the end. A space as `separator` stands for any run of spaces and tabs. After a quote that is never closed,
  // only the line that opened it is lost.
  absl::StatusOr<bool> Next(char separator, CsvRow& row);

  // These two hold until Release.
  Position position() const { return {at_, line_}; }
  void Seek(Position position);
  void Release() { released_ = true; }

  // Of all rows, blank ones too, that Next has passed. Seek does not take it back.
  uint64_t bytes_passed() const { return bytes_passed_; }
  // From 0 to 1, or kMissing if the size is not known.
  double progress() const { return file_->progress(); }

 private:
  // The byte at `index` of the buffer, reading more if needed. kEnd past the file's end or the row's limit.
  int Byte(size_t index) {
    return index < buffer_.size() && index < limit_ ? static_cast<unsigned char>(buffer_[index]) : Refill(index);
  }
  int Refill(size_t index);
  void ReadRow(char separator, CsvRow& row);
  // Leaves at_ just after the closing quote. False if there is none.
  bool ReadQuoted(std::string& cell);

  void TakeLineEnd();
  void SkipLine();

  const std::unique_ptr<InputFile> file_;
  std::string buffer_;
  size_t at_ = 0;
  size_t limit_ = 0;  // of the row being read
  uint64_t line_ = 1, bytes_passed_ = 0;
  bool released_ = false;
  bool ended_ = false;
  absl::Status status_;
};

}  // namespace tidemill
