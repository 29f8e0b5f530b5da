// The framing of TFRecord files. Each record is its length in 8 bytes, a checksum of those, its data, and a checksum of
// the data. Numbers are little-endian, and a checksum is a CRC-32C that has been rotated and offset.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "formats/files/input_file.h"

namespace tidemill {

inline constexpr size_t kTfRecordHeaderBytes = 12;
inline constexpr size_t kMaxTfRecordBytes = size_t{64} << 20;

// Whether `bytes` start with a length and its checksum.
bool StartsTfRecord(std::string_view bytes);
void AppendTfRecord(std::string_view data, std::string& out);

struct TfRecord {
  std::string data;
  uint64_t number = 0;  // from 1
};

class TfRecordReader {
 public:
  // By the file's first bytes or, so that an empty or damaged one is not taken for text, by its name.
  static bool Suits(std::string_view path, InputFile& file);

  explicit TfRecordReader(std::unique_ptr<InputFile> file) : file_(std::move(file)) {}

  // False at the end. An error gives the record's number and its offset in the unpacked file.
  absl::StatusOr<bool> Next(TfRecord& record);
  double progress() const { return file_->progress(); }

 private:
  absl::StatusOr<bool> Read(std::string& data);

  const std::unique_ptr<InputFile> file_;
  uint64_t records_ = 0, offset_ = 0;  // of those that were whole
};

}  // namespace tidemill
