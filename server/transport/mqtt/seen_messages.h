#pragma once

#include <absl/status/statusor.h>
#include <fcntl.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "base/archive.h"
#include "base/random.h"
#include "base/status.h"
#include "store/file.h"

namespace tidemill {

// Remembers messages across restarts, to tell a retained one that is sent again from one that was missed. The file is a
// table of fingerprints, of at most 8 MiB, and is never synced: a message that is forgotten is only applied again.
class SeenMessages {
 public:
  // Messages that were noted under another `seed` count as new.
  static absl::StatusOr<SeenMessages> Open(const Path& path, uint64_t seed) {
    TIDEMILL_ASSIGN_OR_RETURN(File file, File::Open(path, O_RDWR | O_CREAT));
    return SeenMessages(std::move(file), seed);
  }

  uint64_t Fingerprint(std::string_view topic, std::string_view payload) const {
    return StableHash(payload, StableHash(topic, seed_));
  }

  bool Has(uint64_t fingerprint) const {
    std::string slot(sizeof fingerprint, '\0');
    return file_.ReadAt(OffsetOf(fingerprint), slot).ok() && slot == BytesOf(fingerprint);
  }

  void Note(uint64_t fingerprint) const { file_.WriteAt(OffsetOf(fingerprint), BytesOf(fingerprint)).IgnoreError(); }

 private:
  static constexpr uint64_t kSlots = uint64_t{1} << 20;

  SeenMessages(File file, uint64_t seed) : file_(std::move(file)), seed_(seed) {}

  static uint64_t OffsetOf(uint64_t fingerprint) { return fingerprint % kSlots * sizeof fingerprint; }
  static std::string BytesOf(uint64_t fingerprint) {
    std::string bytes;
    Archive::Writing(bytes)(fingerprint);
    return bytes;
  }

  File file_;
  uint64_t seed_;
};

}  // namespace tidemill
