#pragma once

#include <absl/status/status.h>

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/log.h"
#include "incidents/book.h"
#include "incidents/ledger.h"
#include "pipeline/doorbell.h"

namespace tidemill {

// A book, the ledger that it follows from, and the changes that are on their way there. Nothing is in the book before
// it is safe in the ledger. One thread, the writer, does all the waiting on the ledger.
class IncidentStore final : private IncidentLedger::Reader {
 public:
  // It rings `writer` for each change that is queued.
  IncidentStore(std::string model, int worker, std::unique_ptr<IncidentLedger> ledger, Doorbell& writer);

  // For any thread. A ticket counts the changes that have been queued.

  // Never waits. Records are dropped, and counted, once too many are queued.
  void Queue(std::span<const Incident> records);
  uint64_t Queue(IncidentChange change);
  uint64_t last_ticket() const;
  uint64_t last_ticket_of_records() const;
  // False if the changes up to `ticket` are not in the book by `deadline`, a SteadyTime.
  bool Await(uint64_t ticket, Nanos deadline) const;
  // `look` must not block.
  template <typename Look>
  auto Read(Look look) const {
    const std::lock_guard lock(book_mutex_);
    return look(book_);
  }
  IncidentStatus status() const;

  // For the writer, which must begin with a Refresh, and do that again after an error.

  // As IncidentLedger::Read.
  absl::Status Refresh(bool to_the_end);
  // Appends the queued changes up to `ticket`.
  absl::Status Flush(uint64_t ticket);
  // Ahead of those that are queued.
  absl::Status Append(std::vector<IncidentChange> changes);
  absl::Status CompactIfDue();
  const IncidentBook& book() const { return book_; }
  // Grows whenever the book changes.
  uint64_t revision() const { return revision_; }
  // Grows whenever the book may have missed records, and so needs reconciling.
  uint64_t gaps() const;

 private:
  absl::Status Restore(std::string_view snapshot) override;
  absl::Status Apply(std::string_view entry) override;
  absl::Status AppendEntry(std::vector<IncidentChange> changes);
  absl::Status Note(absl::Status status);

  const std::string model_;
  const int worker_;
  const std::unique_ptr<IncidentLedger> ledger_;
  Doorbell& writer_;
  bool whole_ = false;  // the ledger has been read to its end since the last error
  bool troubled_ = false;
  // While the ledger is read anew. Until that is done it has notices that were delivered long ago, so nobody sees it.
  std::optional<IncidentBook> draft_;
  uint64_t revision_ = 0;
  size_t snapshot_bytes_ = 0, entry_bytes_ = 0;  // the second since the first
  LimitedLog failures_{60 * kSecond}, losses_{60 * kSecond};

  mutable std::mutex book_mutex_;
  IncidentBook book_;

  mutable std::mutex queue_mutex_;
  mutable std::condition_variable flushed_;
  std::deque<IncidentChange> queue_;
  uint64_t last_ticket_ = 0, last_ticket_of_records_ = 0;
  uint64_t dropped_ = 0, gaps_ = 0;
  std::string failure_;
};

}  // namespace tidemill
