#include "pipeline/worker.h"

#include <absl/strings/str_cat.h>
#include <pthread.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <future>
#include <numeric>
#include <utility>

#include "base/status.h"
#include "pipeline/log/command_record.h"

namespace tidemill {
namespace {

// The parts of its time that a learner measures itself.
constexpr std::array<std::pair<Stage, Nanos LearnerStats::*>, 4> kLearnerStages = {{
    {Stage::kCopy, &LearnerStats::copy_time},
    {Stage::kLaunch, &LearnerStats::launch_time},
    {Stage::kCompute, &LearnerStats::compute_time},
    {Stage::kScoring, &LearnerStats::scoring_time},
}};

// Of a snapshot, between two batches: about a tenth of a millisecond.
constexpr size_t kPieceBytes = size_t{256} << 10;
// A recovery rehearses as the service did before it stopped, but for no longer than this in all.
constexpr Nanos kRecoveryRehearsal = 5 * kSecond;
// A step that had to give up its core was in another thread's way, so rehearsal then rests for this many times as long.
constexpr Nanos kRestFactor = 4;
constexpr Nanos kLongestRest = 50 * kMillisecond;

// Queries go ahead of samples until they have had this much more time.
constexpr Nanos kQueriesLead = kMillisecond;

int64_t TimesPreempted() {
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_nivcsw;
}

}  // namespace

Worker::Worker(std::string model, std::unique_ptr<Learner> learner, uint64_t position, const BatchOptions& options,
               SampleLog& log, Doorbell& doorbell, Delivery& delivery)
    : model_(std::move(model)),
      learner_(std::move(learner)),
      batcher_(options),
      log_(log),
      doorbell_(doorbell),
      delivery_(delivery),
      max_unwritten_bytes_(options.max_unwritten_bytes),
      fed_(learner_->answered()),
      position_(position) {
  learner_->ReadStats(status_.learner);
  status_.position = position;
  status_.received = CountOutcomes();
  thread_ = std::thread([this] { Run(); });
}

Worker::~Worker() {
  stopping_ = true;
  doorbell_.Ring();
  thread_.join();
}

void Worker::Ask(Query query) {
  queries_.Put(std::move(query));
  doorbell_.Ring();
}

void Worker::Hurry() {
  hurried_ = true;
  doorbell_.Ring();
}

ModelStatus Worker::status() const {
  const std::lock_guard lock(status_mutex_);
  ModelStatus status = status_;
  const double busy = std::reduce(status.stage_seconds.begin(), status.stage_seconds.end());
  // Work in hand passes for waiting until it is settled, and a counter must not fall when it then is.
  waited_ = std::max(waited_, ToSeconds(SteadyTime() - started_) - busy);
  status.stage_seconds[static_cast<size_t>(Stage::kWait)] = waited_;
  return status;
}

uint64_t Worker::CountOutcomes() const {
  return std::reduce(status_.learner.samples.begin(), status_.learner.samples.end());
}

void Worker::BetweenCommands(const std::function<void()>& errand) {
  const auto done = std::make_shared<std::promise<void>>();
  errands_.Put([&errand, done] {
    errand();
    done->set_value();
  });
  ++errands_waiting_;
  doorbell_.Ring();
  done->get_future().wait();
}

absl::Status Worker::Use(const std::function<absl::Status(Learner&)>& task) {
  absl::Status status;
  BetweenCommands([&] {
    const Nanos began = SteadyTime();
    status = failure_.ok() ? task(*learner_) : failure_;
    Note(status);
    Settle(began, Stage::kStaging);
  });
  return status;
}

absl::StatusOr<Worker::BegunSnapshot> Worker::BeginSnapshot(const std::function<void()>& meanwhile) {
  absl::StatusOr<BegunSnapshot> begun;
  BetweenCommands([&] {
    const Nanos began = SteadyTime();
    if (meanwhile) meanwhile();
    if (failure_.ok()) Note(learner_->BeginSnapshot());
    Settle(began, Stage::kCheckpoint);
    if (failure_.ok()) snapshot_ = std::make_shared<SnapshotPipe>(doorbell_, max_unwritten_bytes_);
    begun = failure_.ok() ? absl::StatusOr<BegunSnapshot>(BegunSnapshot{snapshot_, status()}) : failure_;
  });
  return begun;
}

void Worker::ContinueSnapshot() {
  const Nanos began = SteadyTime();
  std::string piece;
  const absl::StatusOr<bool> more =
      failure_.ok() ? learner_->ContinueSnapshot(snapshot_->has_room() ? kPieceBytes : 0, piece) : failure_;
  Note(more.status());
  if (!piece.empty()) snapshot_->Put(std::move(piece));
  if (!more.value_or(false)) std::exchange(snapshot_, nullptr)->End(more.status());
  Settle(began, Stage::kCheckpoint);
}

// The caller frees the old learner, which can take a while.
ModelStatus Worker::Replace(std::unique_ptr<Learner> learner) {
  ModelStatus begun;
  BetweenCommands([&] {
    learner_.swap(learner);
    fed_ = 0;
    ++changes_;
    const std::lock_guard lock(status_mutex_);
    status_.received -= CountOutcomes();
    learner_->ReadStats(status_.learner);
    status_.received += CountOutcomes();
    status_.changes = changes_;
    begun = status_;
  });
  return begun;
}

void Worker::Run() {
  pthread_setname_np(pthread_self(), "worker");
  while (!stopping_) {
    if (Work()) continue;
    doorbell_.Wait(held_by_snapshot() ? kNever : std::min(batcher_.deadline(), rest_until_), batcher_.missing());
  }
}

bool Worker::Work() {
  GiveQueriesTheirTurn();
  const Nanos owed = std::exchange(owed_to_samples_, 0);  // which lapses unless samples are waiting
  if (held_by_snapshot()) {
    if (unanswered_.empty()) return !asked_.empty();
    Finish();
    return true;
  }
  const bool errand = errands_waiting_ > 0;
  if (snapshot_) batcher_.StopGrowing();  // each sample may have its device copied, and memory is planned for max_size
  while (!errand && batcher_.has_room()) {
    Command* const command = log_.Take();
    if (command == nullptr) break;
    batcher_.Add(*command);
    if (command->kind == Command::Kind::kSetLimits) break;  // nobody sent it, so it should not hurry those behind it
  }

  const Nanos began = SteadyTime();
  if (began >= rest_until_) rest_until_ = kNever;
  const bool owes = failure_.ok() && learner_->owes_rehearsal();
  if (owes && recovery_rehearsal_ < kRecoveryRehearsal && log_.recovering()) {
    Rehearse();
    recovery_rehearsal_ += SteadyTime() - began;
  } else if (const auto batch = batcher_.Close(hurried_ || errand ? kNever : began); !batch.empty()) {
    const uint64_t fed = fed_;
    RunBatch(batch);
    Settle(began, Stage::kStaging);
    batcher_.Pace(fed_ - fed, SteadyTime() - began);
    if (snapshot_) ContinueSnapshot();
    owed_to_samples_ = std::max<Nanos>(0, owed - (SteadyTime() - began));
  } else if (!unanswered_.empty()) {  // a GPU still has them, and there is no next batch to overlap with
    Finish();
  } else if (errand) {
    if (failure_.ok()) Note(learner_->Drain());
    for (const std::function<void()>& each : errands_.TakeAll()) {
      each();
      --errands_waiting_;
    }
  } else if (snapshot_ && snapshot_->has_room()) {
    ContinueSnapshot();
  } else if (owes && !snapshot_ && rest_until_ == kNever && asked_.empty()) {
    RehearseInSpareTime();
  } else {
    return !asked_.empty();
  }
  return true;
}

void Worker::Rehearse() {
  const Nanos began = SteadyTime();
  Note(learner_->Rehearse());
  if (failure_.ok() && !learner_->owes_rehearsal()) Note(learner_->Drain());
  Settle(began, Stage::kRehearsal);
}

void Worker::RehearseInSpareTime() {
  const Nanos began = SteadyTime();
  const int64_t preempted = TimesPreempted();
  Rehearse();
  std::this_thread::yield();  // or a thread that has woken on this core may wait for the scheduler's next tick
  if (TimesPreempted() == preempted) return;
  const Nanos now = SteadyTime();
  rest_until_ = now + std::min(kRestFactor * (now - began), kLongestRest);
}

void Worker::Finish() {
  const Nanos began = SteadyTime();
  if (failure_.ok()) Note(learner_->Drain());
  Settle(began, Stage::kStaging);
}

void Worker::GiveQueriesTheirTurn() {
  std::ranges::move(queries_.TakeAll(), std::back_inserter(asked_));
  while (!asked_.empty() && owed_to_samples_ < kQueriesLead) {
    const Nanos began = SteadyTime();
    Query query = std::move(asked_.front());
    asked_.pop_front();
    const absl::StatusOr<bool> finished = failure_.ok() ? query.ask(*learner_) : failure_;
    Note(finished.status());
    if (finished.value_or(true)) {
      query.ask = nullptr;
      delivery_.Reply([done = std::move(query.done), status = finished.status()] { done(status); });
    } else {
      asked_.push_back(std::move(query));
    }
    Settle(began, Stage::kStaging);
    owed_to_samples_ += SteadyTime() - began;
  }
}

void Worker::RunBatch(std::span<const MicroBatcher::Piece> batch) {
  const uint64_t fed_before = fed_;
  for (const MicroBatcher::Piece& piece : batch) {
    Command& command = *piece.command;
    if (piece.begin == 0) {
      command.results.Clear();
      command.answers.clear();
      command.incidents.clear();
      command.expired = 0;
    }
    command.status = failure_.ok() ? Apply(command, piece.begin, piece.end, *learner_) : failure_;
    Note(command.status);
    if (command.kind == Command::Kind::kSamples) fed_ += std::min(piece.end - piece.begin, command.sample_count());
    if (!piece.ends_command()) continue;
    unanswered_.Push() = {&command, fed_};
    position_ = command.position;
    if (!command.is_tick() || command.expired > 0 || !command.results.empty()) ++changes_;
  }
  // In a backlog the next batch fills up the last plan. If none comes after all, Finish does.
  if (failure_.ok() && !batcher_.fully_grown(fed_ - fed_before)) Note(learner_->Flush());
  if (fed_ == fed_before) return;
  const std::lock_guard lock(status_mutex_);
  status_.batch_size.Observe(static_cast<double>(fed_ - fed_before));
}

void Worker::Note(const absl::Status& status) {
  if (status.ok() || !failure_.ok() || !learner_->failed()) return;
  failure_ = absl::InternalError(absl::StrCat("model ", model_, " has stopped working: ", status.message()));
  Log(Severity::kError, Message(failure_));
}

void Worker::Settle(Nanos began, Stage stage) {
  {
    const std::lock_guard lock(status_mutex_);
    std::array<Nanos, kLearnerStages.size()> before{};
    for (size_t i = 0; i < before.size(); ++i) before[i] = status_.learner.*kLearnerStages[i].second;
    const Nanos parallel_before = status_.learner.parallel_time;
    learner_->ReadStats(status_.learner);
    status_.parallel_seconds += ToSeconds(status_.learner.parallel_time - parallel_before);
    Nanos rest = SteadyTime() - began;
    for (size_t i = 0; i < before.size() && stage != Stage::kRehearsal; ++i) {
      const Nanos part = status_.learner.*kLearnerStages[i].second - before[i];
      status_.stage_seconds[static_cast<size_t>(kLearnerStages[i].first)] += ToSeconds(part);
      rest -= part;
    }
    status_.stage_seconds[static_cast<size_t>(stage)] += ToSeconds(std::max<Nanos>(rest, 0));
    status_.failure = Message(failure_);
    status_.position = position_;
    status_.changes = changes_;
  }

  const size_t before = unanswered_.size();
  while (!unanswered_.empty()) {
    const bool answered = unanswered_.front().fed <= learner_->answered();
    if (!answered && failure_.ok()) break;
    Command& command = *unanswered_.Pop().command;
    if (!answered) command.status = failure_;
    if (!command.status.ok()) {
      command.results.Clear();
      command.answers.clear();
    }
    if (failure_.ok()) learner_->TakeIncidents(command.incidents);
    if (!command.incidents.empty()) ++changes_;
    delivery_.Add(command);
  }
  if (unanswered_.size() < before) delivery_.Wake();
}

}  // namespace tidemill
