#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "formats/text/encoding.h"

struct z_stream_s;

namespace tidemill {

// A few megabytes of gzip can unpack to gigabytes that hold no row, and so show no progress. Readers give up after this
// many bytes without one, with the error of NoRowSince.
inline constexpr uint64_t kMaxBytesBetweenRows = uint64_t{64} << 20;
absl::Status NoRowSince(uint64_t line);

// The text of a file or a pipe, unpacked if it is gzip, in UTF-8. It waits for no more of a pipe than it must.
class InputFile {
 public:
  // `path` may be "-" for standard input. `stop` may be a descriptor: once it is readable, any wait ends in Cancelled.
  static absl::StatusOr<std::unique_ptr<InputFile>> Open(const std::string& path, const std::string& encoding,
                                                         int stop = -1);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  // Appends some text. False at the end. All that comes before a fault is given out before its error.
  absl::StatusOr<bool> Read(std::string& text);
  // Before Read: the first line that is not blank, or 64 KiB of it, trimmed. Read still gives it.
  std::string_view FirstLine();
  // Before all else: the first `count` bytes, unpacked but not converted, or as many as there are.
  std::string_view PeekBytes(size_t count);
  // In place of Read, for a file that is not text. Gives how many it read, which is fewer only at the end.
  absl::StatusOr<size_t> ReadBytes(std::span<char> bytes);
  // From 0 to 1, or kMissing if the size is not known.
  double progress() const;

 private:
  InputFile(int descriptor, Transcoder transcoder, int stop);

  // 0 at the end.
  absl::StatusOr<size_t> ReadSome(std::span<char> bytes);
  // Each adds to the next stage: raw_, unpacked_, text_.
  absl::StatusOr<bool> ReadRaw();
  absl::StatusOr<bool> Unpack();
  void Convert();

  const int descriptor_, stop_;
  Transcoder transcoder_;
  uint64_t size_ = 0, read_ = 0;
  std::string raw_, unpacked_, text_;
  size_t given_ = 0;                  // of `unpacked_`, by ReadBytes
  absl::StatusOr<bool> more_ = true;  // as Unpack last said
  std::unique_ptr<z_stream_s> gzip_;
  bool begun_ = false, peeked_ = false, recognised_ = false, within_member_ = false, ended_ = false;
  absl::Status status_;
};

}  // namespace tidemill
