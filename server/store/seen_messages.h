#pragma once

#include <absl/status/statusor.h>
#include <fcntl.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "base/archive.h"
#include "base/clock.h"
#include "base/random.h"
#include "base/status.h"
#include "store/file.h"

namespace tidemill {

// Remembers each topic's last message across restarts, to tell a retained one that is sent again from one that was
// missed. The file is a hash table of at most 12 MiB, and is never synced: a message that is forgotten is only applied
// again.
class SeenMessages {
 public:
  // In a model's `folder`. Messages that were noted under another `seed` count as new, and so do those that no journal
  // took and that came after the checkpoint of the time `checkpointed`, which is kNoTime if there is none.
  static absl::StatusOr<SeenMessages> Open(const Path& folder, uint64_t seed, Nanos checkpointed) {
    TIDEMILL_ASSIGN_OR_RETURN(File file, File::Open(folder / kName, O_RDWR | O_CREAT));
    SeenMessages seen(std::move(file), seed);
    std::error_code error;
    const uint64_t size = std::filesystem::file_size(folder / kName, error);
    for (uint64_t offset = 0; !error && offset < std::min(size, kBuckets * kBucketBytes); offset += kBucketBytes) {
      Bucket bucket = seen.Read(offset);
      bool lost = false;
      for (Entry& entry : bucket) {
        if (entry.topic == 0 || entry.unjournalled <= checkpointed) continue;
        entry = {};
        lost = true;
      }
      if (lost) seen.Write(offset, bucket);
    }
    return seen;
  }

  // For when the model is replaced. The file may be open.
  static void ForgetAll(const Path& folder) {
    std::error_code ignored;
    std::filesystem::resize_file(folder / kName, 0, ignored);
  }

  bool IsLast(std::string_view topic, std::string_view payload) const {
    const uint64_t key = KeyOf(topic);
    const Bucket bucket = Read(OffsetOf(key));
    const auto entry = std::ranges::find(bucket, key, &Entry::topic);
    return entry != bucket.end() && entry->payload == StableHash(payload, seed_);
  }

  void Note(std::string_view topic, std::string_view payload, bool journalled) const {
    const uint64_t key = KeyOf(topic);
    Bucket bucket = Read(OffsetOf(key));
    auto entry = std::ranges::find(bucket, key, &Entry::topic);
    if (entry == bucket.end()) entry = std::ranges::find(bucket, uint64_t{0}, &Entry::topic);
    if (entry == bucket.end()) entry = bucket.begin() + key / kBuckets % bucket.size();
    *entry = {key, StableHash(payload, seed_), journalled ? kNoTime : WallTime()};
    Write(OffsetOf(key), bucket);
  }

 private:
  struct Entry {
    uint64_t topic = 0, payload = 0;  // fingerprints; a free entry has no topic
    Nanos unjournalled = 0;           // when it came, or kNoTime if a journal has it
  };
  using Bucket = std::array<Entry, 32>;

  static constexpr const char* kName = "ahead-messages";
  static constexpr uint64_t kBuckets = uint64_t{1} << 14, kBucketBytes = sizeof(Bucket);

  SeenMessages(File file, uint64_t seed) : file_(std::move(file)), seed_(seed) {}

  static uint64_t KeyOf(std::string_view topic) { return std::max<uint64_t>(StableHash(topic, 0), 1); }
  static uint64_t OffsetOf(uint64_t key) { return key % kBuckets * kBucketBytes; }
  static void Transfer(Archive archive, Bucket& bucket) {
    for (Entry& entry : bucket) archive(entry.topic, entry.payload, entry.unjournalled);
  }

  Bucket Read(uint64_t offset) const {
    Bucket bucket;
    std::string bytes(kBucketBytes, '\0');
    if (file_.ReadAt(offset, bytes).ok()) Transfer(Archive::Reading(bytes), bucket);
    return bucket;
  }

  void Write(uint64_t offset, Bucket& bucket) const {
    std::string bytes;
    Transfer(Archive::Writing(bytes), bucket);
    file_.WriteAt(offset, bytes).IgnoreError();
  }

  File file_;
  uint64_t seed_;
};

}  // namespace tidemill
