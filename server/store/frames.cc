#include "store/frames.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <xxhash.h>

#include <array>

#include "base/status.h"

namespace tidemill {
namespace {

constexpr std::string_view kMagic = "TIDEMILL";
// Syncing as it goes keeps the disk's queue short, which the journal shares.
constexpr uint64_t kSyncEvery = uint64_t{16} << 20;

// The offset is the seed, so that a frame is right only in its own place.
uint64_t Checksum(std::string_view frame, uint64_t offset) {
  return XXH3_64bits_withSeed(frame.data(), frame.size(), offset);
}

}  // namespace

absl::StatusOr<std::unique_ptr<FrameWriter>> FrameWriter::Create(const Path& path, uint32_t version) {
  TIDEMILL_ASSIGN_OR_RETURN(File file, File::Open(Path(path) += kUnfinished, O_WRONLY | O_CREAT | O_TRUNC));
  std::unique_ptr<FrameWriter> writer(new FrameWriter(path, std::move(file)));
  TIDEMILL_RETURN_IF_ERROR(writer->file_.WriteAt(0, kMagic));
  writer->size_ = kMagic.size();
  std::string frame;
  Archive::Writing(frame)(version);
  TIDEMILL_RETURN_IF_ERROR(writer->Add(frame));
  return writer;
}

absl::Status FrameWriter::Write(std::string_view frame) {
  std::string head;
  uint64_t length = frame.size(), checksum = Checksum(frame, size_);
  Archive::Writing(head)(length, checksum);
  TIDEMILL_RETURN_IF_ERROR(file_.WriteAt(size_, head));
  TIDEMILL_RETURN_IF_ERROR(file_.WriteAt(size_ + head.size(), frame));
  size_ += head.size() + frame.size();
  if (!frame.empty() && size_ - synced_ < kSyncEvery) return absl::OkStatus();
  synced_ = size_;
  return file_.Sync();
}

absl::Status FrameWriter::Add(std::string_view frame) { return frame.empty() ? absl::OkStatus() : Write(frame); }

absl::Status FrameWriter::Commit() {
  TIDEMILL_RETURN_IF_ERROR(Write(""));
  std::error_code error;
  std::filesystem::rename(file_.path(), path_, error);
  TIDEMILL_RETURN_IF_ERROR(FileError("rename", file_.path(), error));
  return SyncPath(path_.parent_path());
}

absl::Status RewriteFirstFrame(const Path& path, std::string_view frame) {
  constexpr uint64_t kOffset = kMagic.size() + 2 * sizeof(uint64_t) + sizeof kFormatVersion;
  TIDEMILL_ASSIGN_OR_RETURN(const File file, File::Open(path, O_WRONLY));
  std::string bytes;
  uint64_t length = frame.size(), checksum = Checksum(frame, kOffset);
  Archive::Writing(bytes)(length, checksum);
  TIDEMILL_RETURN_IF_ERROR(file.WriteAt(kOffset, bytes.append(frame)));
  return file.Sync();
}

absl::StatusOr<FrameReader> FrameReader::Open(const Path& path) {
  TIDEMILL_ASSIGN_OR_RETURN(File file, File::Open(path, O_RDONLY));
  std::error_code error;
  FrameReader reader(std::move(file), std::filesystem::file_size(path, error));
  TIDEMILL_RETURN_IF_ERROR(FileError("read", path, error));
  std::string frame(kMagic.size(), '\0');
  TIDEMILL_RETURN_IF_ERROR(reader.file_.ReadAt(0, frame));
  if (frame != kMagic) return absl::DataLossError("it does not begin as Tidemill's files do");
  reader.offset_ = kMagic.size();
  TIDEMILL_RETURN_IF_ERROR(reader.Next(frame).status());
  Archive::Reading(frame)(reader.version_);
  if (reader.version_ == 0) return absl::DataLossError("it states no format version");
  if (reader.version_ <= kFormatVersion) return reader;
  return absl::FailedPreconditionError(absl::StrCat("it has format version ", reader.version_,
                                                    " and this release reads up to version ", kFormatVersion,
                                                    "; use the release that wrote it, or a later one"));
}

absl::StatusOr<bool> FrameReader::Next(std::string& frame) {
  std::array<char, 2 * sizeof(uint64_t)> head{};
  TIDEMILL_RETURN_IF_ERROR(file_.ReadAt(offset_, head));
  uint64_t length = 0, checksum = 0;
  Archive::Reading({head.data(), head.size()})(length, checksum);
  if (length > size_ - offset_) return absl::DataLossError("it is cut short");
  frame.resize(length);
  TIDEMILL_RETURN_IF_ERROR(file_.ReadAt(offset_ + head.size(), frame));
  if (checksum != Checksum(frame, offset_)) {
    return absl::DataLossError(absl::StrCat("the checksum of the part at byte ", offset_, " is wrong"));
  }
  offset_ += head.size() + length;
  return length > 0;
}

}  // namespace tidemill
