#include "app/replay/replay_output.h"

#include <absl/strings/str_cat.h>

#include <cerrno>
#include <cstring>
#include <filesystem>

#include "formats/files/file_kinds.h"

namespace tidemill {

absl::Status ReplayOutput::Open(const WrittenFile& earlier, const std::string& header) {
  if (path_.empty() || path_ == "-") return Write(header);
  std::error_code error;
  absolute_path_ = std::filesystem::absolute(path_, error).lexically_normal();
  // What was written after the bookmark is about to be written again.
  const bool continues =
      earlier.path == absolute_path_ && std::filesystem::file_size(path_, error) >= earlier.bytes && !error;
  if (continues) {
    bytes_ = earlier.bytes;
    std::filesystem::resize_file(path_, bytes_, error);
  }
  file_.open(path_, std::ios::binary | (continues ? std::ios::app : std::ios::trunc));
  out_ = &file_;
  return Write(continues ? "" : header);
}

absl::Status ReplayOutput::Write(const std::string& text) {
  if (!NamesGzip(path_)) return WriteBytes(text);
  // Even a file with no text must be gzip.
  return WriteBytes(text.empty() && bytes_ > 0 ? text : PackedFor(path_, text));
}

absl::Status ReplayOutput::WriteBytes(const std::string& text) {
  bytes_ += text.size();
  if (out_ != &file_ && isatty(STDOUT_FILENO) != 0) console_.Erase();
  return *out_ << text << std::flush ? absl::OkStatus() : WriteError();
}

absl::Status ReplayOutput::Mark(WrittenFile& written) const {
  written = {absolute_path_, bytes_};
  return file_.is_open() && std::filesystem::is_regular_file(path_) ? SyncPath(path_) : absl::OkStatus();
}

absl::Status ReplayOutput::Close() {
  if (file_.is_open()) file_.close();
  return failed() ? WriteError() : absl::OkStatus();
}

absl::Status ReplayOutput::WriteError() const {
  return absl::UnavailableError(
      absl::StrCat("cannot write to ", out_ == &file_ ? path_ : "standard output", ": ", std::strerror(errno)));
}

}  // namespace tidemill
