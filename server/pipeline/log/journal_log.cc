#include "pipeline/log/journal_log.h"

#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <mutex>
#include <thread>

#include "base/log.h"
#include "base/ring.h"
#include "base/status.h"
#include "pipeline/log/command_queue.h"
#include "pipeline/log/command_record.h"
#include "pipeline/log/journal_keeper.h"
#include "pipeline/log/journal_writer.h"

namespace tidemill {
namespace {

// For how long a service that stops goes on with its backlog. The rest stays in the journal.
constexpr Nanos kClosingTime = 5 * kSecond;

// A command that was read back from the journal. They are few beside those that go straight to the queue, and not
// pooled, so that a backlog leaves no memory behind.
struct SpooledCommand final : Command {
  void OnDone() override { delete this; }
};

std::string Lost(const std::string& model, uint64_t count) {
  return absl::StrCat("model ", model, " has lost ", count, " messages that a damaged or missing journal should hold");
}

// Keeps, in a file of its own, the position up to which results have been handed over, so that a restart does not
// publish them again. It is never synced: a value that is old or unreadable only repeats results.
class AnsweredMark {
 public:
  explicit AnsweredMark(File file) : file_(std::move(file)) {}

  uint64_t Read() const {
    std::string bytes(2 * sizeof(uint64_t), '\0');
    uint64_t position = 0, inverse = 0;
    if (file_.ReadAt(0, bytes).ok()) Archive::Reading(bytes)(position, inverse);
    return position == ~inverse ? position : 0;
  }

  void Write(uint64_t position) {
    uint64_t inverse = ~position;
    bytes_.clear();
    Archive::Writing(bytes_)(position, inverse);
    file_.WriteAt(0, bytes_).IgnoreError();
  }

 private:
  File file_;
  std::string bytes_;
};

// A command is admitted at once, without the disk, and gets its position when the writer stores it.
//
// Positions from `next_` to `last_` are behind: not yet in the queue. Each is in the journal, and in `held_` too if its
// sender waits. While any is behind, only the spool's thread pushes to the queue.
class JournalLog final : public SampleLog {
 public:
  JournalLog(const std::string& model, const BatchOptions& options, DataDir& data_dir, Journal& journal,
             uint64_t applied, File mark, Doorbell& worker)
      : model_(model),
        options_(options),
        journal_(journal),
        worker_(worker),
        queue_(options.max_queued),
        mark_(std::move(mark)),
        answered_before_(mark_.Read()),
        recovery_end_(std::max(journal.last(), answered_before_)),
        last_(recovery_end_),
        next_(applied + 1),
        answered_(applied),
        keeper_(model, data_dir, journal),
        writer_(std::bind_front(&JournalLog::Store, this)) {}

  ~JournalLog() override {
    writer_.Stop();
    StopSpool(SteadyTime());
  }

  absl::StatusOr<Admission> Append(Command& command) override {
    const bool data = command.sample_count() > 0 || command.answer_count() > 0, from_broker = command.from_broker;
    if (keeper_.refusing() && data && !from_broker) TIDEMILL_RETURN_IF_ERROR(keeper_.refusal());

    std::unique_lock lock(mutex_);
    if (!from_broker) TIDEMILL_RETURN_IF_ERROR(CheckRoomToWait(waiting_commands_, waiting_samples_));
    const bool room = has_room();
    if (room) {
      promised_ += command.weight();
    } else {
      ++unpromised_;
      waiting_commands_ += !from_broker;
      waiting_samples_ += from_broker ? 0 : command.weight();
    }
    absl::Status outcome;
    const bool awaits = from_broker && !(room && command.stored_later);
    const uint64_t number = writer_.Add({&command, room, awaits ? &outcome : nullptr});
    if (from_broker) last_from_broker_ = number;
    lock.unlock();
    if (!awaits) return room ? Admission::kQueued : Admission::kWaiting;
    writer_.Await(number);  // since it is acknowledged on return
    TIDEMILL_RETURN_IF_ERROR(outcome);
    return room ? Admission::kQueued : Admission::kSpooled;
  }

  void AwaitStored() override { writer_.Await(last_from_broker_); }

  void RefuseWith(Refusal refuse) override { refuse_ = std::move(refuse); }

  Command* Take() override { return queue_.Pop(); }

  void Release(size_t weight) override {
    queue_.Release(weight);
    if (behind() ? wants_refill() : closing_time_ != kNever) spool_bell_.Ring();
  }

  size_t depth() const override { return queue_.used(); }

  bool full(bool from_broker) const override {
    return !has_room() && (!from_broker || backlog_bytes_ >= options_.max_backlog);
  }

  void Recover() override {
    if (recovering()) {
      Log(Severity::kInfo, absl::StrCat("model ", model_, " recovers ", recovery_end_ - answered_,
                                        " messages from its journal, and is ready after that"));
    }
    spool_ = std::thread([this] { RunSpool(); });
  }

  // The last records may be lost, and so never answered.
  bool recovering() const override { return answered_ < recovery_end_ && (next_ <= recovery_end_ || depth() > 0); }

  void NoteAnswered(uint64_t position) override {
    answered_ = position;
    if (position > answered_before_) mark_.Write(position);
  }

  bool open_to_broker() const override {
    return !keeper_.refusing() && (!backlog_full_ || options_.overload == Overload::kDrop);
  }

  void ReadStatus(ModelStatus& status) const override {
    const uint64_t last = last_, next = next_;
    status.received += recovered_samples_;
    status.received -= std::min(status.received, refused_samples_.load());
    status.storage.refusal = Message(keeper_.refusal());
    status.storage.recovering = recovering();
    status.storage.backlog = last + 1 - std::min(next, last + 1);
    status.storage.backlog_bytes = backlog_bytes_;
    status.storage.journal_bytes = keeper_.bytes();
    status.storage.journal_lost = lost_;
    status.storage.journal_unstored = unstored_;
  }

  std::vector<Command*> Close() override {
    writer_.Stop();
    StopSpool(SteadyTime() + kClosingTime);
    const std::lock_guard lock(mutex_);
    std::vector<Command*> abandoned;
    while (!held_.empty()) abandoned.push_back(held_.Pop());
    return abandoned;
  }

 private:
  bool behind() const {
    const uint64_t last = last_;
    return next_ <= last;
  }
  // Whether a command that came now could go straight to the queue once it is stored.
  bool has_room() const { return unpromised_ == 0 && !behind() && queue_.room() > promised_; }

  void EndWait(const Command& command) {
    --waiting_commands_;
    waiting_samples_ -= command.weight();
  }

  void Store(std::span<const JournalWriter::Entry> entries, std::span<const std::string_view> records) {
    const absl::Status appended = journal_.Append(last_ + 1, records);
    size_t bytes = 0;
    for (const std::string_view record : records) bytes += record.size();
    keeper_.Note(bytes, appended);
    size_t urgency = 0;
    for (size_t i = 0; i < entries.size(); ++i) {
      const absl::Status kept = appended.ok() || !entries[i].command->from_broker ? appended : Rescue(records[i]);
      if (!appended.ok()) keeper_.Note(0, appended);  // after the rescue, which breaks a journal that was just mended
      if (kept.ok()) {
        if (entries[i].has_room) urgency += entries[i].command->urgency();
        Admit(entries[i], records[i].size());
      } else {
        Refuse(entries[i], kept);
      }
    }
    if (urgency > 0) worker_.RingFor(urgency);  // once, or it would make a batch of the first alone
  }

  // A broker's message is acknowledged whatever happens here, so it is better learnt without a copy than not at all.
  absl::Status Rescue(std::string_view record) {
    absl::Status rescued = journal_.Rescue(last_ + 1, record);
    if (absl::IsResourceExhausted(rescued)) ++lost_;
    if (!absl::IsDataLoss(rescued)) return rescued;
    ++unstored_;
    unstored_log_(Severity::kError, [&] {
      return absl::StrCat("model ", model_, " holds an acknowledged message in memory alone, and a crash before it is ",
                          "ready again would lose it: ", rescued.message());
    });
    return absl::OkStatus();
  }

  void Admit(const JournalWriter::Entry& entry, size_t bytes) {
    Command& command = *entry.command;
    const std::lock_guard lock(mutex_);
    command.position = last_ + 1;
    if (entry.has_room) {
      promised_ -= command.weight();
      queue_.TryPush(command);
      ++next_;  // first, so that nobody sees it behind
      ++last_;
      return;
    }
    if (command.from_broker) {
      backlog_bytes_ += bytes;
      if (backlog_bytes_ > options_.max_backlog) backlog_full_ = true;
    } else {
      held_.Push() = &command;
    }
    ++last_;
    --unpromised_;
    spool_bell_.Ring();
  }

  void Refuse(const JournalWriter::Entry& entry, const absl::Status& why) {
    Command& command = *entry.command;
    std::unique_lock lock(mutex_);
    if (entry.has_room) {
      promised_ -= command.weight();
    } else {
      --unpromised_;
      if (!command.from_broker) EndWait(command);
    }
    lock.unlock();
    if (entry.outcome != nullptr) {
      *entry.outcome = why;
      return;
    }
    refused_samples_ += command.sample_count();
    command.status = why;
    refuse_(command, /*waits=*/!entry.has_room);
  }

  // Not for each command that leaves, since every read of the journal starts with a search.
  bool wants_refill() const { return 2 * queue_.used() <= static_cast<size_t>(options_.max_queued); }

  bool Push(Command& command) {
    const size_t urgency = command.urgency();
    if (!queue_.TryPush(command)) return false;
    worker_.RingFor(urgency);
    return true;
  }

  void StopSpool(Nanos closing_time) {
    closing_time_ = closing_time;
    spool_bell_.Ring();
    if (spool_.joinable()) spool_.join();
  }

  void RunSpool() {
    pthread_setname_np(pthread_self(), "spool");
    while (true) {
      const Nanos closing_time = closing_time_;
      const bool late = SteadyTime() >= closing_time;
      if (behind() && wants_refill()) {
        while (queue_.room() > 0 && Refill(late)) {
        }
      }
      if (closing_time != kNever && depth() == 0 && (late || !behind())) {
        if (!Refill(/*held_only=*/true)) return;
      } else if (!behind() || !wants_refill() || late) {
        spool_bell_.Wait(late ? SteadyTime() + 10 * kMillisecond : closing_time);
      }
    }
  }

  // Requires room in the queue. False if it found nothing to move there.
  bool Refill(bool held_only) {
    std::unique_lock lock(mutex_);
    if (!behind()) return false;
    if (!held_.empty() && held_.front()->position == next_) {
      Command& command = *held_.Pop();
      EndWait(command);
      lock.unlock();
      command.OnQueued();
      Push(command);
      ++next_;
      return true;
    }
    const uint64_t end = held_.empty() ? last_.load() : held_.front()->position - 1;
    lock.unlock();
    if (!held_only) ReadBack(end);
    return !held_only;
  }

  void ReadBack(uint64_t end) {
    bool room = true;
    journal_.Read(next_, end, [&](uint64_t position, std::string_view record, const Renamings& names) {
      auto command = std::make_unique<SpooledCommand>();
      if (!ReadRecord(record, names, *command)) return true;
      SkipLost(position);
      command->position = position;
      command->submitted = SteadyTime();
      command->from_log = true;
      command->repeated = position <= answered_before_;
      if (position <= recovery_end_) {
        recovered_samples_ += command->sample_count();
      } else if (backlog_bytes_.fetch_sub(record.size()) - record.size() <= options_.max_backlog / 2) {
        backlog_full_ = false;
      }
      Push(*command.release());
      ++next_;
      return room = queue_.room() > 0;
    });
    if (room) SkipLost(end + 1);
    if (const std::lock_guard lock(mutex_); !behind()) {  // records that were lost have left their bytes counted
      backlog_bytes_ = 0;
      backlog_full_ = false;
    }
  }

  // Once the spool has caught up, Append may have taken `next_` further.
  void SkipLost(uint64_t position) {
    if (position <= next_) return;
    Log(Severity::kError, Lost(model_, position - next_));
    lost_ += position - next_;
    next_ = position;
  }

  const std::string model_;
  const BatchOptions options_;
  Journal& journal_;
  Doorbell& worker_;
  CommandQueue queue_;
  AnsweredMark mark_;
  const uint64_t answered_before_, recovery_end_;

  std::mutex mutex_;
  std::atomic<uint64_t> last_, next_, answered_;
  Ring<Command*> held_;
  size_t waiting_commands_ = 0, waiting_samples_ = 0;  // of senders that wait, stored or not
  // Admitted and not yet stored: the room that has been promised to some, and how many others there are.
  std::atomic<size_t> promised_ = 0, unpromised_ = 0;
  std::atomic<uint64_t> last_from_broker_ = 0;  // the writer's number for it
  Refusal refuse_;
  std::atomic<uint64_t> backlog_bytes_ = 0, recovered_samples_ = 0, lost_ = 0, refused_samples_ = 0, unstored_ = 0;
  LimitedLog unstored_log_;
  std::atomic<bool> backlog_full_ = false;

  JournalKeeper keeper_;
  Doorbell spool_bell_;
  std::atomic<Nanos> closing_time_ = kNever;
  std::thread spool_;
  JournalWriter writer_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<SampleLog>> MakeJournalLog(const std::string& model, const BatchOptions& options,
                                                          DataDir& data_dir, Journal& journal, uint64_t applied,
                                                          Doorbell& worker) {
  TIDEMILL_ASSIGN_OR_RETURN(const Path folder, data_dir.FolderOf(model));
  TIDEMILL_ASSIGN_OR_RETURN(File mark, File::Open(folder / "answered", O_RDWR | O_CREAT));
  return std::make_unique<JournalLog>(model, options, data_dir, journal, applied, std::move(mark), worker);
}

absl::StatusOr<uint64_t> CatchUp(const std::string& model, Journal& journal, uint64_t applied, Learner& learner) {
  const uint64_t last = journal.last();
  uint64_t read = 0;
  absl::Status status = learner.SetLimits(learner.stored_limits());
  SpooledCommand command;
  journal.Read(applied + 1, last, [&](uint64_t, std::string_view record, const Renamings& names) {
    if (!ReadRecord(record, names, command)) return true;
    ++read;
    status = Apply(command, 0, command.weight(), learner);
    if (!learner.failed()) status = learner.Drain();  // any other error was the sender's to hear
    return status.ok();
  });
  TIDEMILL_RETURN_IF_ERROR(status);
  if (read > 0) Log(Severity::kInfo, absl::StrCat("model ", model, " recovered ", read, " messages from its journal"));
  if (applied + read < last) Log(Severity::kError, Lost(model, last - applied - read));
  return last;
}

}  // namespace tidemill
