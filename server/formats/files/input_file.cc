#include "formats/files/input_file.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/sample.h"
#include "base/status.h"
#include "formats/files/file_kinds.h"
#include "formats/files/tfrecord/tfrecord.h"
#include "formats/text/text.h"

namespace tidemill {
namespace {

constexpr size_t kChunk = size_t{64} << 10;

}  // namespace

absl::Status NoRowSince(uint64_t line) {
  return absl::FailedPreconditionError(absl::StrCat("from line ", line, " on, more than ", kMaxBytesBetweenRows >> 20,
                                                    " MiB are only blank lines or repeated headers: remove them"));
}

absl::StatusOr<std::unique_ptr<InputFile>> InputFile::Open(const std::string& path, const std::string& encoding,
                                                           int stop) {
  TIDEMILL_ASSIGN_OR_RETURN(Transcoder transcoder, Transcoder::Create(encoding));
  // A named pipe would wait here for its writer, where `stop` cannot end it.
  const int descriptor = path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return absl::InvalidArgumentError(absl::StrCat("cannot be opened: ", std::strerror(errno)));
  return std::unique_ptr<InputFile>(new InputFile(descriptor, std::move(transcoder), stop));
}

InputFile::InputFile(int descriptor, Transcoder transcoder, int stop)
    : descriptor_(descriptor), stop_(stop), transcoder_(std::move(transcoder)) {
  struct stat file = {};
  if (fstat(descriptor, &file) == 0 && S_ISREG(file.st_mode)) size_ = file.st_size;
}

InputFile::~InputFile() {
  if (gzip_) inflateEnd(gzip_.get());
  close(descriptor_);
}

double InputFile::progress() const {
  return size_ > 0 ? std::min(1.0, static_cast<double>(read_) / static_cast<double>(size_)) : kMissing;
}

absl::StatusOr<size_t> InputFile::ReadSome(std::span<char> bytes) {
  for (;;) {
    pollfd waited[] = {{.fd = descriptor_, .events = POLLIN}, {.fd = stop_, .events = POLLIN}};
    const bool ready = poll(waited, 2, -1) > 0;
    if (waited[1].revents != 0) return absl::CancelledError("reading was stopped");
    if (const ssize_t count = ready ? read(descriptor_, bytes.data(), bytes.size()) : -1; count >= 0) {
      read_ += count;
      return count;
    }
    if (errno != EINTR && errno != EAGAIN)
      return absl::UnavailableError(absl::StrCat("cannot be read: ", std::strerror(errno)));
  }
}

absl::StatusOr<bool> InputFile::ReadRaw() {
  char chunk[kChunk];
  TIDEMILL_ASSIGN_OR_RETURN(const size_t count, ReadSome(chunk));
  raw_.append(chunk, count);
  return count > 0;
}

// zlib's gzread would do this, but it waits until a pipe has filled its buffer.
absl::StatusOr<bool> InputFile::Unpack() {
  bool more = true;
  if (raw_.empty()) {
    TIDEMILL_ASSIGN_OR_RETURN(more, ReadRaw());
  }
  if (!std::exchange(begun_, true)) {
    // A TFRecord's length may start as gzip does.
    for (bool open = more; open && raw_.starts_with('\x1f') && raw_.size() < kTfRecordHeaderBytes;) {
      TIDEMILL_ASSIGN_OR_RETURN(open, ReadRaw());
    }
    if (raw_.starts_with("\x1f\x8b") && !StartsTfRecord(raw_)) {
      gzip_ = std::make_unique<z_stream>();
      if (inflateInit2(gzip_.get(), MAX_WBITS + 16) != Z_OK) return absl::ResourceExhaustedError("out of memory");
    }
  }
  if (!gzip_) {
    unpacked_ += raw_;
    raw_.clear();
    return more;
  }
  if (!within_member_) {
    raw_.erase(0, raw_.find_first_not_of('\0'));  // a file that is written in blocks is padded
    if (raw_.empty()) return more;
  }

  char chunk[kChunk];
  gzip_->next_in = reinterpret_cast<Bytef*>(raw_.data());
  gzip_->avail_in = raw_.size();
  gzip_->next_out = reinterpret_cast<Bytef*>(chunk);
  gzip_->avail_out = kChunk;
  const int result = inflate(gzip_.get(), Z_NO_FLUSH);
  unpacked_.append(chunk, kChunk - gzip_->avail_out);
  raw_.erase(0, raw_.size() - gzip_->avail_in);
  within_member_ = result != Z_STREAM_END;
  if (result == Z_STREAM_END) inflateReset(gzip_.get());  // files may have been joined
  if (result == Z_OK || result == Z_STREAM_END) return true;
  if (result == Z_BUF_ERROR) return absl::DataLossError("its gzip data is cut short");
  return absl::DataLossError(absl::StrCat("its gzip data is damaged: ", gzip_->msg != nullptr ? gzip_->msg : ""));
}

void InputFile::Convert() {
  if (!std::exchange(peeked_, false)) more_ = Unpack();
  std::string_view bytes = unpacked_;
  status_ = more_.status();
  if (!bytes.empty() && !std::exchange(recognised_, true)) {
    if (absl::Status kind = CheckReadableKind(bytes); !kind.ok()) {
      status_ = std::move(kind);
      ended_ = true;
      return;
    }
  }
  status_.Update(transcoder_.Append(bytes, /*last=*/!more_.value_or(false), text_));
  unpacked_.erase(0, unpacked_.size() - bytes.size());
  ended_ = !status_.ok() || !*more_;
}

std::string_view InputFile::PeekBytes(size_t count) {
  for (; unpacked_.size() < count && more_.value_or(false); peeked_ = true) more_ = Unpack();
  return std::string_view(unpacked_).substr(0, count);
}

absl::StatusOr<size_t> InputFile::ReadBytes(std::span<char> bytes) {
  for (std::span<char> left = bytes;;) {
    const size_t copied = unpacked_.copy(left.data(), left.size(), given_);
    given_ += copied;
    left = left.subspan(copied);
    if (left.empty()) return bytes.size();
    TIDEMILL_RETURN_IF_ERROR(more_.status());
    if (!*more_) return bytes.size() - left.size();
    unpacked_.clear();
    given_ = 0;
    if (gzip_ || !begun_ || left.size() < kChunk) {
      more_ = Unpack();
    } else {
      TIDEMILL_ASSIGN_OR_RETURN(const size_t count, ReadSome(left));  // which saves two copies
      left = left.subspan(count);
      more_ = count > 0;
    }
  }
}

absl::StatusOr<bool> InputFile::Read(std::string& text) {
  while (text_.empty() && !ended_) Convert();
  if (text_.empty()) return status_.ok() ? absl::StatusOr<bool>(false) : status_;
  text += text_;
  text_.clear();
  return true;
}

std::string_view InputFile::FirstLine() {
  for (;; Convert()) {
    std::string_view text = text_;
    if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
    text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
    const size_t end = text.find_first_of("\r\n");
    if (end != std::string_view::npos || text_.size() >= kChunk || ended_) {
      return Trimmed(text.substr(0, std::min(end, kChunk)));
    }
  }
}

}  // namespace tidemill
