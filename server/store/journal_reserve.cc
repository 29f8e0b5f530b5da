#include "store/journal_reserve.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <xxhash.h>

#include <array>

#include "base/status.h"

namespace tidemill {
namespace {

// A frame's length and checksum. Each checksum is the seed of the next, so that what is left of an earlier use of the
// file cannot pass for more records.
constexpr size_t kReserveHeadBytes = 2 * sizeof(uint64_t);

std::string BytesOf(Compatibility compatibility) {
  std::string bytes;
  Archive::Writing(bytes, compatibility.version)(compatibility);
  return bytes;
}

}  // namespace

absl::Status JournalReserve::Load() {
  if (std::error_code error; !std::filesystem::exists(path_, error)) return FileError("find", path_, error);
  TIDEMILL_ASSIGN_OR_RETURN(const File file, File::Open(path_, O_RDONLY));
  for (std::string frame;; ++frames_) {
    std::array<char, kReserveHeadBytes> head{};
    uint64_t length = 0, checksum = 0;
    if (file.ReadAt(offset_, head).ok()) Archive::Reading({head.data(), head.size()})(length, checksum);
    if (length == 0 || length > kMostBytes - bytes_) break;
    frame.resize(length);
    if (!file.ReadAt(offset_ + head.size(), frame).ok()) break;
    if (checksum != XXH3_64bits_withSeed(frame.data(), frame.size(), checksum_)) break;
    offset_ += head.size() + length;
    checksum_ = checksum;
    used_ = true;
    if (frames_ > 0) {
      bytes_ += length;
      records_.push_back(frame);
      continue;
    }
    uint32_t version = 0;
    Archive::Reading(frame)(version);
    if (version > kFormatVersion) {
      return absl::FailedPreconditionError(absl::StrCat(path_.string(), " has format version ", version,
                                                        "; use the release that wrote it, or a later one"));
    }
    Archive archive = Archive::Reading(frame, version);
    archive(version, first_, compatibility_);
    if (!archive.ok() || first_ == 0) break;
  }
  return absl::OkStatus();
}

absl::Status JournalReserve::Prepare() {
  if (has_room_) return absl::OkStatus();
  if (!file_) {
    TIDEMILL_ASSIGN_OR_RETURN(File file, File::Open(path_, O_RDWR | O_CREAT));
    file_.emplace(std::move(file));
  }
  TIDEMILL_RETURN_IF_ERROR(file_->Allocate(kRoomBytes));
  TIDEMILL_RETURN_IF_ERROR(SyncPath(path_.parent_path()));
  has_room_ = true;
  return absl::OkStatus();
}

bool JournalReserve::Fits(uint64_t position, std::string_view record, const Compatibility& now) const {
  if (record.size() > kMostBytes - bytes_) return false;
  return records_.empty() ||
         (position == last() + 1 && compatibility_.version == now.version && BytesOf(compatibility_) == BytesOf(now));
}

absl::Status JournalReserve::Add(uint64_t position, std::string_view record, const Compatibility& now) {
  if (records_.empty()) {
    first_ = position;
    compatibility_ = now;
    frames_ = offset_ = checksum_ = 0;
  }
  records_.emplace_back(record);
  bytes_ += record.size();
  return WriteMissing();
}

std::string JournalReserve::Heading() const {
  std::string heading;
  uint32_t version = compatibility_.version;
  uint64_t first = first_;
  Archive::Writing(heading)(version, first);
  return heading + BytesOf(compatibility_);
}

absl::Status JournalReserve::WriteMissing() {
  if (!file_) return Prepare().ok() ? WriteMissing() : absl::UnavailableError("cannot open " + path_.string());
  used_ = true;
  if (frames_ == 0) TIDEMILL_RETURN_IF_ERROR(WriteFrame(Heading()));
  while (frames_ <= records_.size()) TIDEMILL_RETURN_IF_ERROR(WriteFrame(records_[frames_ - 1]));
  return file_->Sync();
}

absl::Status JournalReserve::WriteFrame(std::string_view frame) {
  std::string bytes;
  uint64_t length = frame.size(), checksum = XXH3_64bits_withSeed(frame.data(), frame.size(), checksum_);
  Archive::Writing(bytes)(length, checksum);
  TIDEMILL_RETURN_IF_ERROR(file_->WriteAt(offset_, bytes.append(frame)));
  offset_ += bytes.size();
  checksum_ = checksum;
  ++frames_;
  return absl::OkStatus();
}

absl::Status JournalReserve::Clear() {
  records_ = std::vector<std::string>();
  bytes_ = 0;
  if (!used_) return absl::OkStatus();
  // Cutting it short would give its room away.
  TIDEMILL_ASSIGN_OR_RETURN(const File file, File::Open(path_, O_WRONLY | O_CREAT));
  TIDEMILL_RETURN_IF_ERROR(file.WriteAt(0, std::string(kReserveHeadBytes, '\0')));
  TIDEMILL_RETURN_IF_ERROR(file.Sync());
  used_ = false;
  return absl::OkStatus();
}

}  // namespace tidemill
