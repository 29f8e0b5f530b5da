#include "transport/mqtt/held_messages.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>

#include <utility>

#include "base/log.h"
#include "base/random.h"
#include "base/status.h"

namespace tidemill {
namespace {

constexpr const char* kHeldFile = "held-messages";
constexpr uint64_t kMostHeldFileBytes = uint64_t{1} << 30;
constexpr uint64_t kLongestHeldRecord = uint64_t{1} << 29;  // more than MQTT can carry

}  // namespace

bool HeldMessages::AnyLeftIn(const Path& folder) {
  std::error_code unknown;
  return std::filesystem::exists(folder / kHeldFile, unknown);
}

absl::StatusOr<std::unique_ptr<HeldMessages>> HeldMessages::Open(const Path& folder, bool sync_each) {
  TIDEMILL_ASSIGN_OR_RETURN(File file, File::Open(folder / kHeldFile, O_RDWR | O_CREAT));
  if (sync_each) TIDEMILL_RETURN_IF_ERROR(SyncPath(folder));
  std::unique_ptr<HeldMessages> held(new HeldMessages(std::move(file), sync_each));
  while (held->ReadAt(held->end_)) ++held->stored_;
  return held;
}

std::optional<HeldMessages::Message> HeldMessages::ReadAt(uint64_t& offset) const {
  std::string head(2 * sizeof(uint64_t), '\0');
  uint64_t length = 0, hash = 0;
  if (!file_.ReadAt(offset, head).ok()) return std::nullopt;
  Archive::Reading(head)(length, hash);
  if (length == 0 || length > kLongestHeldRecord) return std::nullopt;
  std::string record(length, '\0');
  if (!file_.ReadAt(offset + head.size(), record).ok() || StableHash(record) != hash) return std::nullopt;
  Message message;
  Archive::Reading(record)(message);
  offset += head.size() + length;
  return message;
}

void HeldMessages::Add(Message message) {
  std::string record, bytes;
  Archive::Writing(record)(message);
  uint64_t length = record.size(), hash = StableHash(record);
  Archive::Writing(bytes)(length, hash);
  bytes += record;

  const std::lock_guard lock(mutex_);
  if (unstored_.empty()) {
    absl::Status written = file_.WriteAt(end_, bytes);
    if (written.ok() && sync_each_) written = file_.Sync();
    if (written.ok()) {
      end_ += bytes.size();
      ++stored_;
      return;
    }
    Log(Severity::kError,
        absl::StrCat("MQTT messages wait for the reload in memory alone, and a crash would lose them: ",
                     written.message()));
  }
  unstored_.push_back(std::move(message));
}

std::optional<HeldMessages::Message> HeldMessages::Take() {
  const std::lock_guard lock(mutex_);
  if (stored_ > 0) {
    if (std::optional<Message> message = ReadAt(taken_)) {
      --stored_;
      return message;
    }
    Log(Severity::kError, absl::StrCat("lost ", std::exchange(stored_, 0), " MQTT messages that cannot be read from ",
                                       file_.path().string()));
    taken_ = end_;
  }
  if (unstored_.empty()) return std::nullopt;
  Message message = std::move(unstored_.front());
  unstored_.pop_front();
  return message;
}

size_t HeldMessages::size() const {
  const std::lock_guard lock(mutex_);
  return stored_ + unstored_.size();
}

bool HeldMessages::full() const {
  const std::lock_guard lock(mutex_);
  return !unstored_.empty() || end_ > kMostHeldFileBytes;
}

void HeldMessages::Discard() { tidemill::Discard(file_.path()); }

}  // namespace tidemill
