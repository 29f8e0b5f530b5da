// A file of checksummed frames, the first of which is the version of the format.
// docs/internals/storage-format.md has the layout.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "base/archive.h"
#include "store/file.h"

namespace tidemill {

// Of a file that is not finished, and may be discarded at the next start.
inline constexpr const char* kUnfinished = ".tmp";

// The file appears at Commit, whole and synced, or not at all.
class FrameWriter {
 public:
  static absl::StatusOr<std::unique_ptr<FrameWriter>> Create(const Path& path, uint32_t version = kFormatVersion);
  ~FrameWriter() { Discard(file_.path()); }

  // An empty frame is passed over.
  absl::Status Add(std::string_view frame);
  absl::Status Commit();

 private:
  FrameWriter(Path path, File file) : path_(std::move(path)), file_(std::move(file)) {}
  absl::Status Write(std::string_view frame);

  Path path_;
  File file_;
  uint64_t size_ = 0, synced_ = 0;
};

// Puts `frame` in the place of the first that was added to a finished file of this version, which is as long. It needs
// no room on the disk. The file is damaged if this fails.
absl::Status RewriteFirstFrame(const Path& path, std::string_view frame);

// Any change to the file is DataLoss. One that a later release wrote is FailedPrecondition.
class FrameReader {
 public:
  static absl::StatusOr<FrameReader> Open(const Path& path);

  // False after the last.
  absl::StatusOr<bool> Next(std::string& frame);
  uint32_t version() const { return version_; }
  uint64_t file_size() const { return size_; }

 private:
  FrameReader(File file, uint64_t size) : file_(std::move(file)), size_(size) {}

  File file_;
  uint64_t size_, offset_ = 0;
  uint32_t version_ = 0;
};

}  // namespace tidemill
