#include "store/file.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>

#include "base/status.h"

namespace tidemill {
namespace {

absl::Status LastError(const char* doing, const Path& path) {
  return FileError(doing, path, {errno, std::generic_category()});
}

}  // namespace

absl::StatusOr<File> File::Open(const Path& path, int flags) {
  const int descriptor = open(path.c_str(), flags | O_CLOEXEC, 0640);
  if (descriptor < 0) return LastError("open", path);
  return File(path, descriptor);
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

absl::Status File::WriteAt(uint64_t offset, std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (written < 0) return LastError("write", path_);
    bytes.remove_prefix(written);
    offset += written;
  }
  return absl::OkStatus();
}

absl::Status File::ReadAt(uint64_t offset, std::span<char> bytes) const {
  while (!bytes.empty()) {
    const ssize_t got = pread(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (got <= 0) return absl::DataLossError(got < 0 ? LastError("read", path_).message() : "it is cut short");
    bytes = bytes.subspan(got);
    offset += got;
  }
  return absl::OkStatus();
}

absl::Status File::Sync() const { return fdatasync(descriptor_) == 0 ? absl::OkStatus() : LastError("sync", path_); }

absl::Status File::Allocate(uint64_t bytes) const {
  const auto size = static_cast<off_t>(bytes);
  if (fallocate(descriptor_, FALLOC_FL_KEEP_SIZE, 0, size) == 0) return absl::OkStatus();
  const int error = errno == EOPNOTSUPP ? posix_fallocate(descriptor_, 0, size) : errno;
  return FileError("keep room for", path_, {error, std::generic_category()});
}

bool File::TryLock() const { return flock(descriptor_, LOCK_EX | LOCK_NB) == 0; }

absl::Status FileError(const char* doing, const Path& path, std::error_code error) {
  if (!error) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat("cannot ", doing, " ", path.string(), ": ", error.message()));
}

absl::Status SyncPath(const Path& path) {
  TIDEMILL_ASSIGN_OR_RETURN(const File file, File::Open(path, O_RDONLY));
  return file.Sync();
}

absl::Status MakeFolder(const Path& path) {
  std::error_code error;
  return std::filesystem::create_directories(path, error) ? SyncPath(path / "..") : FileError("make", path, error);
}

void Discard(const Path& path) {
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

Path NumberedPath(const Path& folder, const std::string& prefix, uint64_t number) {
  return folder / absl::StrCat(prefix, absl::Dec(number, absl::kZeroPad8));
}

std::map<uint64_t, Path> NumberedPaths(const Path& folder, const std::string& prefix, const std::string& suffix) {
  std::map<uint64_t, Path> found;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error); entry != end(entry); entry.increment(error)) {
    const std::string name = entry->path().filename();
    absl::string_view digits = name;
    uint64_t number = 0;
    if (absl::ConsumePrefix(&digits, prefix) && absl::ConsumeSuffix(&digits, suffix) &&
        absl::SimpleAtoi(digits, &number)) {
      found[number] = entry->path();
    }
  }
  return found;
}

}  // namespace tidemill
