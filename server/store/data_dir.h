#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "store/file.h"
#include "store/options.h"

namespace tidemill {

// The folder of a service's state, which one process at a time may have open. Thread-safe.
class DataDir {
 public:
  using FreeBytes = std::function<uint64_t()>;

  // Makes it if need be. Tests give `free_bytes` to fill the disk.
  static absl::StatusOr<std::unique_ptr<DataDir>> Open(const StoreOptions& options, FreeBytes free_bytes = nullptr);

  const StoreOptions& options() const { return options_; }
  // Random, and the same for as long as the folder lasts: ten hexadecimal digits.
  const std::string& id() const { return id_; }
  // Makes it if need be. A model's name is safe in a path.
  absl::StatusOr<Path> FolderOf(const std::string& model) const;

  // Each model keeps room for its next checkpoint. `bytes` may be negative.
  void Reserve(int64_t bytes) { reserved_ += bytes; }
  // Unavailable if less is free than that and `min_free`. Once it has been, it takes a little more to be ok again.
  absl::Status CheckRoom();
  // Whether there would still be that much room with `bytes` more in use.
  bool CanSpare(uint64_t bytes) const { return free_bytes_() >= options_.min_free + reserved_ + bytes; }

 private:
  DataDir(StoreOptions options, File lock, std::string id, FreeBytes free_bytes)
      : options_(std::move(options)), lock_(std::move(lock)), id_(std::move(id)), free_bytes_(std::move(free_bytes)) {}

  const StoreOptions options_;
  const File lock_;
  const std::string id_;
  const FreeBytes free_bytes_;
  std::atomic<int64_t> reserved_ = 0;
  std::atomic<bool> low_ = false;
};

}  // namespace tidemill
