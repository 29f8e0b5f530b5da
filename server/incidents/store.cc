#include "incidents/store.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/status.h"

namespace tidemill {
namespace {

constexpr size_t kMostQueuedChanges = size_t{1} << 17;
// Fewer after an error, which may have been that the entry was too large.
constexpr size_t kEntryChanges = 256, kCautiousEntryChanges = 8;
constexpr size_t kLeastCompactedBytes = size_t{256} << 10;

template <typename Stored>
std::string Versioned(Stored& stored) {
  std::string bytes;
  uint32_t version = kFormatVersion;
  Archive::Writing(bytes)(version, stored);
  return bytes;
}

// DataLoss for bytes that make no sense.
template <typename Stored>
absl::Status ReadVersioned(std::string_view bytes, Stored& stored) {
  constexpr uint32_t kLastConceivableVersion = 255;  // so that stray text does not pass for a later release's
  uint32_t version = 0;
  Archive::Reading(bytes)(version);
  if (version == 0 || version > kLastConceivableVersion) return absl::DataLossError("");
  if (version > kFormatVersion) {
    return absl::FailedPreconditionError("a later release has written to the store of incidents; upgrade this one");
  }
  Archive archive = Archive::Reading(bytes, version);
  archive(version, stored);
  return archive.ok() && archive.at_end() ? absl::OkStatus() : absl::DataLossError("");
}

}  // namespace

IncidentStore::IncidentStore(std::string model, int worker, std::unique_ptr<IncidentLedger> ledger, Doorbell& writer)
    : model_(std::move(model)), worker_(worker), ledger_(std::move(ledger)), writer_(writer) {}

void IncidentStore::Queue(std::span<const Incident> records) {
  std::unique_lock lock(queue_mutex_);
  const size_t room = std::min(records.size(), kMostQueuedChanges - std::min(queue_.size(), kMostQueuedChanges));
  for (const Incident& record : records.first(room)) queue_.emplace_back(change::Record{record});
  last_ticket_of_records_ = last_ticket_ += room;
  dropped_ += std::ranges::count_if(records.subspan(room), &Incident::open);
  gaps_ += records.size() - room;
  lock.unlock();
  writer_.Ring();
  if (room == records.size()) return;
  losses_(Severity::kError, [&] { return "model " + model_ + " drops incidents, since their store takes none"; });
}

uint64_t IncidentStore::Queue(IncidentChange change) {
  const std::lock_guard lock(queue_mutex_);
  queue_.push_back(std::move(change));
  writer_.Ring();
  return ++last_ticket_;
}

uint64_t IncidentStore::last_ticket() const {
  const std::lock_guard lock(queue_mutex_);
  return last_ticket_;
}

uint64_t IncidentStore::last_ticket_of_records() const {
  const std::lock_guard lock(queue_mutex_);
  return last_ticket_of_records_;
}

uint64_t IncidentStore::gaps() const {
  const std::lock_guard lock(queue_mutex_);
  return gaps_;
}

bool IncidentStore::Await(uint64_t ticket, Nanos deadline) const {
  std::unique_lock lock(queue_mutex_);
  return flushed_.wait_until(lock, std::chrono::steady_clock::time_point(std::chrono::nanoseconds(deadline)),
                             [&] { return last_ticket_ - queue_.size() >= ticket; });
}

IncidentStatus IncidentStore::status() const {
  IncidentStatus status = Read([](const IncidentBook& book) { return book.Status(WallTime()); });
  const std::lock_guard lock(queue_mutex_);
  status.dropped += dropped_;
  status.failure = failure_;
  return status;
}

absl::Status IncidentStore::Note(absl::Status status) {
  whole_ = status.ok();
  if (status.ok() && draft_) {
    const std::scoped_lock lock(book_mutex_, queue_mutex_);
    std::swap(book_, *draft_);
    ++revision_;
    ++gaps_;
  }
  if (status.ok()) draft_.reset();
  if (!status.ok()) {
    failures_(Severity::kWarning,
              [&] { return absl::StrCat("model ", model_, " cannot reach its incidents: ", status.message()); });
  }
  const std::lock_guard lock(queue_mutex_);
  // A store that can be read and not written is failing for as long as changes wait.
  if (!status.ok() || queue_.empty() || !troubled_) failure_ = Message(status);
  return status;
}

absl::Status IncidentStore::Refresh(bool to_the_end) { return Note(ledger_->Read(*this, to_the_end || !whole_)); }

absl::Status IncidentStore::Flush(uint64_t ticket) {
  while (true) {
    std::unique_lock lock(queue_mutex_);
    const uint64_t flushed = last_ticket_ - queue_.size();
    if (flushed >= ticket) return absl::OkStatus();
    const auto count = static_cast<std::ptrdiff_t>(
        std::min<uint64_t>(ticket - flushed, troubled_ ? kCautiousEntryChanges : kEntryChanges));
    std::vector<IncidentChange> changes(queue_.begin(), queue_.begin() + count);
    lock.unlock();
    TIDEMILL_RETURN_IF_ERROR(AppendEntry(std::move(changes)));
    lock.lock();
    queue_.erase(queue_.begin(), queue_.begin() + count);
    flushed_.notify_all();
  }
}

absl::Status IncidentStore::Append(std::vector<IncidentChange> changes) {
  auto next = changes.begin();
  do {
    const auto end =
        next + std::min<std::ptrdiff_t>(changes.end() - next, troubled_ ? kCautiousEntryChanges : kEntryChanges);
    TIDEMILL_RETURN_IF_ERROR(AppendEntry({std::make_move_iterator(next), std::make_move_iterator(end)}));
    next = end;
  } while (next != changes.end());
  return absl::OkStatus();
}

absl::Status IncidentStore::AppendEntry(std::vector<IncidentChange> changes) {
  LedgerEntry entry{WallTime(), worker_, std::move(changes)};
  const uint64_t lost_before = book_.losses();
  absl::Status appended = ledger_->Append(Versioned(entry), *this);
  troubled_ = !appended.ok();
  const auto settles = [](const IncidentChange& each) { return std::holds_alternative<change::Settle>(each); };
  if (book_.losses() > lost_before && !std::ranges::all_of(entry.changes, settles)) {
    losses_(Severity::kError, [&] {
      return absl::StrCat("model ", model_, " has lost incidents that it could not store or deliver; `status` counts ",
                          "them. If the receivers are well, raise `max_stored` or `keep` under [incidents]");
    });
  }
  return Note(std::move(appended));
}

absl::Status IncidentStore::CompactIfDue() {
  if (entry_bytes_ < std::max(kLeastCompactedBytes, snapshot_bytes_)) return absl::OkStatus();
  std::unique_lock lock(book_mutex_);
  const std::string snapshot = Versioned(book_);
  lock.unlock();
  // Also if it fails, so that a store with no room for a snapshot is not filled with attempts.
  snapshot_bytes_ = snapshot.size();
  entry_bytes_ = 0;
  return Note(ledger_->Compact(snapshot));
}

absl::Status IncidentStore::Restore(std::string_view snapshot) {
  IncidentBook book;
  absl::Status read = snapshot.empty() ? absl::OkStatus() : ReadVersioned(snapshot, book);
  if (absl::IsFailedPrecondition(read)) return read;
  if (!read.ok()) {
    Log(Severity::kError, "model " + model_ + " cannot read its older incidents, and goes on without them");
    book = {};
  }
  snapshot_bytes_ = snapshot.size();
  entry_bytes_ = 0;
  draft_ = std::move(book);
  return absl::OkStatus();
}

absl::Status IncidentStore::Apply(std::string_view entry) {
  LedgerEntry decoded;
  absl::Status read = ReadVersioned(entry, decoded);
  if (absl::IsFailedPrecondition(read)) return read;
  entry_bytes_ += entry.size();
  if (!read.ok()) {
    Log(Severity::kError, "model " + model_ + " passed over an entry among its incidents that cannot be read");
    return absl::OkStatus();
  }
  ++revision_;
  const std::lock_guard lock(book_mutex_);
  (draft_ ? *draft_ : book_).Apply(decoded);
  return absl::OkStatus();
}

}  // namespace tidemill
