#include "transport/databases/backlog_sender.h"

#include <absl/strings/str_cat.h>
#include <pthread.h>

#include <algorithm>
#include <utility>
#include <vector>

namespace tidemill {
namespace {

// A batch ends with the frame that reaches either. They bound the memory that a sink takes.
constexpr uint64_t kBatchRows = 10'000, kLeastBatchRows = 100;
constexpr size_t kBatchFrameBytes = size_t{512} << 10;
// For which rows gather when the database has caught up.
constexpr Nanos kGatheringTime = 200 * kMillisecond;
constexpr Nanos kFirstRetry = 100 * kMillisecond, kLongestRetry = 5 * kSecond, kLongestAskedRetry = 300 * kSecond;

}  // namespace

void BacklogSender::Start(std::unique_ptr<Database> database) {
  database_ = std::move(database);
  stop_at_ = kNever;
  thread_ = std::thread([this] { Run(); });
}

void BacklogSender::Stop(Nanos grace) {
  if (!thread_.joinable()) return;
  stop_at_ = SteadyTime() + grace;
  doorbell_.Ring();
  thread_.join();
}

void BacklogSender::ReadStatus(SinkStatus& status) const {
  const std::lock_guard lock(mutex_);
  status.failures = failures_;
  status.failure = failure_;
}

// Batches shrink while they fail, so that a database that is only slow gets one that it can take within `timeout`.
void BacklogSender::Run() {
  pthread_setname_np(pthread_self(), "sink");
  uint64_t rows = kBatchRows;
  Nanos retry = kFirstRetry;
  // It makes ready with nothing to send, so that the tables are there and a wrong address shows at once.
  for (bool ready = false; !cancelled_();) {
    const bool stopping = stop_at_ != kNever;
    const uint64_t waiting = backlog_.standing().rows;
    const RowBacklog::Batch batch = backlog_.Read(rows, kBatchFrameBytes);
    const uint64_t read = batch.rows + batch.damaged;
    if (read == 0 && stopping) return;
    Nanos pause = read > 0 && (stopping || read < waiting) ? 0 : kGatheringTime;
    if (read > 0 || !ready) {
      const Written written = read > 0 ? SendBatch(batch) : database_->Send(cancelled_);
      if (cancelled_()) return;
      Note(written);
      ready = written.outcome == Written::Outcome::kDone;
      if (!ready && stopping) return;
      rows = std::clamp(ready ? 2 * rows : rows / 2, kLeastBatchRows, kBatchRows);
      if (!ready) pause = std::max(retry, std::min(written.retry_after, kLongestAskedRetry));
      retry = ready ? kFirstRetry : std::min(2 * retry, kLongestRetry);
    }
    if (pause > 0) doorbell_.Wait(SteadyTime() + pause);
  }
}

Written BacklogSender::SendBatch(const RowBacklog::Batch& batch) {
  std::vector<RecordedNames> names(batch.frames.size());
  std::vector<Entry> entries;
  uint64_t readable = 0;
  for (size_t i = 0; i < batch.frames.size(); ++i) {
    const std::string_view bytes = batch.frames[i].bytes;
    uint32_t version = 0;
    Archive::Reading(bytes)(version);
    if (version > kFormatVersion) {
      return {Written::Outcome::kAway, "a later release wrote its backlog; use that one, or remove the backlog"};
    }
    Archive archive = Archive::Reading(bytes, version);
    for (archive(version, names[i]); archive.ok() && !archive.at_end();) {
      Entry entry{&names[i]};
      archive(entry.result);
      if (!archive.ok() || !entry.result.Fits(names[i])) continue;
      readable += entry.result.rows();
      entries.push_back(std::move(entry));
    }
  }
  RowBacklog::Fate fate{.lost = batch.rows - std::min(readable, batch.rows)};
  Written written = SendEntries(entries, fate);
  if (written.outcome != Written::Outcome::kDone) return written;
  backlog_.Settle(batch, fate);
  if (const uint64_t lost = batch.damaged + fate.lost; lost > 0) {
    damage_log_(Severity::kError,
                [&] { return absl::StrCat("the sink ", sink_, " has lost ", lost, " rows to a damaged backlog"); });
  }
  return written;
}

Written BacklogSender::SendEntries(std::span<const Entry> entries, RowBacklog::Fate& fate) {
  uint64_t rows = 0;
  for (const Entry& entry : entries) {
    WriteRows(*entry.names, entry.result, *database_);
    rows += entry.result.rows();
  }
  Written written = database_->Send(cancelled_);
  if (written.outcome == Written::Outcome::kAway) return written;
  if (written.outcome == Written::Outcome::kRefused && entries.size() > 1) {
    written = SendEntries(entries.first(entries.size() / 2), fate);
    if (written.outcome == Written::Outcome::kAway) return written;
    if (cancelled_()) return {Written::Outcome::kAway};
    return SendEntries(entries.subspan(entries.size() / 2), fate);
  }
  const uint64_t refused = written.outcome == Written::Outcome::kRefused ? rows : std::min(written.dropped, rows);
  fate.refused += refused;
  fate.written += rows - refused;
  if (refused == 0) return {};
  refusal_log_(Severity::kError, [&] {
    const std::string whose = entries.size() > 1 ? "" : " of device " + Quoted(entries.front().result.device);
    return absl::StrCat("the sink ", sink_, " gives up ", refused, " rows", whose, ": ", written.why, written.detail);
  });
  return {};
}

void BacklogSender::Note(const Written& written) {
  const bool done = written.outcome == Written::Outcome::kDone;
  if (!done) {
    failure_log_(Severity::kWarning, [&] {
      return absl::StrCat("the sink ", sink_, " cannot write, and keeps its rows: ", written.why, written.detail);
    });
  }
  const std::lock_guard lock(mutex_);
  failures_ += done ? 0 : 1;
  failure_ = written.why;
}

}  // namespace tidemill
