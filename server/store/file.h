#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace tidemill {

using Path = std::filesystem::path;

// An open file or folder. Errors name its path.
class File {
 public:
  // `flags` are those of open(2).
  static absl::StatusOr<File> Open(const Path& path, int flags);
  File(File&& other) noexcept : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}
  ~File();

  const Path& path() const { return path_; }
  absl::Status WriteAt(uint64_t offset, std::string_view bytes) const;
  // DataLoss unless it gets them all.
  absl::Status ReadAt(uint64_t offset, std::span<char> bytes) const;
  absl::Status Sync() const;
  // Takes room on the disk for its first `bytes`. It grows only where the file system has no other way.
  absl::Status Allocate(uint64_t bytes) const;
  // Until it is closed. False if another holds the lock.
  bool TryLock() const;

 private:
  File(Path path, int descriptor) : path_(std::move(path)), descriptor_(descriptor) {}

  Path path_;
  int descriptor_;
};

// Unavailable, saying what could not be done, unless `error` is none.
absl::Status FileError(const char* doing, const Path& path, std::error_code error);
absl::Status SyncPath(const Path& path);
// With its parents, so that it outlasts a power cut.
absl::Status MakeFolder(const Path& path);
// A file, or a folder with all in it. What cannot be removed is left for the next time.
void Discard(const Path& path);

// PREFIX and the number in at least 8 digits, so that a listing is in order.
Path NumberedPath(const Path& folder, const std::string& prefix, uint64_t number);
// The entries of `folder` that are named so, and then `suffix`.
std::map<uint64_t, Path> NumberedPaths(const Path& folder, const std::string& prefix, const std::string& suffix = "");

}  // namespace tidemill
