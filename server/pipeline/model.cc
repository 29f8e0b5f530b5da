#include "pipeline/model.h"

#include <absl/cleanup/cleanup.h>

#include <atomic>
#include <thread>
#include <utility>

#include "base/status.h"
#include "pipeline/checkpoint/journal_checkpointer.h"
#include "pipeline/drop_counter.h"
#include "pipeline/log/journal_log.h"
#include "pipeline/log/limits_notice.h"
#include "pipeline/model_runtime.h"

namespace tidemill {
namespace {

// What a model is started with.
struct Beginning {
  RestoredModel restored;
  uint64_t position = 0;  // that the learner is at
  std::unique_ptr<Doorbell> doorbell = std::make_unique<Doorbell>();
  std::unique_ptr<Journal> journal;
  std::unique_ptr<SampleLog> log;
  std::optional<DeviceLimits> new_limits;  // unless the learner is known to have them
};

// The model of a single process: its commands go straight into its own log.
class RunningModel final : public Model {
 public:
  RunningModel(const LearnerOptions& options, const BatchOptions& batch, Beginning& beginning)
      : schema_(options.schema),
        overload_(batch.overload),
        dropped_(beginning.restored.header.dropped),
        notice_(beginning.new_limits),
        doorbell_(std::move(beginning.doorbell)),
        journal_(std::move(beginning.journal)),
        log_(beginning.log ? std::move(beginning.log)
                           : MakeMemoryLog(batch.max_queued, *doorbell_, beginning.position)),
        runtime_(*this, options, batch, std::move(beginning.restored.learner), beginning.position, *log_, *doorbell_) {
    log_->RefuseWith([this](Command& command, bool waits) { Fail(command, waits); });
  }

  ~RunningModel() override { Stop().IgnoreError(); }

  void KeepIn(DataDir& data_dir, const Path& folder, const LearnerOptions& options, const CheckpointHeader& restored) {
    checkpointer_ =
        std::make_unique<JournalCheckpointer>(options, data_dir, folder, *journal_, *this, runtime_, restored);
  }

  void Recover() override {
    log_->Recover();
    runtime_.StartClock();
    if (checkpointer_) checkpointer_->Start();
  }

  Checkpointer* checkpointer() override { return checkpointer_.get(); }
  bool open_to_broker() const override { return log_->open_to_broker(); }

  const Schema& schema() const override { return schema_; }

  absl::StatusOr<Admission> Submit(Command& command) override {
    // Counted before Enter looks, so that Stop can wait for the last Append before it closes the log.
    ++appending_;
    const absl::Cleanup appended = [this] { --appending_; };
    TIDEMILL_RETURN_IF_ERROR(runtime_.Enter());
    command.submitted = SteadyTime();
    command.in_queue = false;
    const size_t samples = command.sample_count();
    const bool droppable = command.kind == Command::Kind::kSamples && samples > 0;
    if (overload_ == Overload::kDrop && droppable && log_->full(command.from_broker)) return Drop(command);
    if (command.kind == Command::Kind::kSetLimits) {
      notice_.Supersede();
      runtime_.NoteLimits(command.limits);
    }
    const absl::Status told = notice_.GiveBefore(command, *log_, runtime_);
    absl::StatusOr<Admission> admission = told.ok() ? log_->Append(command) : told;
    if (admission.ok()) received_ += samples;
    if (!admission.ok() || *admission == Admission::kSpooled) runtime_.Leave();
    return admission;
  }

  void AwaitStored() override { log_->AwaitStored(); }

  void Predict(std::string device, std::vector<Sample> history, int top_k, std::vector<KnownValues> what_if,
               PredictionCallback done) override {
    runtime_.Predict(std::move(device), std::move(history), top_k, std::move(what_if), std::move(done));
  }

  void PredictBatch(std::vector<Sample> samples, int top_k, BatchCallback done) override {
    runtime_.PredictBatch(std::move(samples), top_k, std::move(done));
  }

  void TakeSurvey(const Survey& survey, SurveyCallback done) override {
    runtime_.TakeSurvey(survey, nullptr, std::move(done));
  }

  void Watch(Watcher& watcher) override { runtime_.delivery().Watch(watcher); }
  void Unwatch(Watcher& watcher) override { runtime_.delivery().Unwatch(watcher); }

  void SecureIncidentsWith(IncidentKeeper* keeper) override { runtime_.delivery().SecureIncidentsWith(keeper); }

  absl::Status WithOpenIncidents(const std::function<void(std::vector<Incident>)>& use) override {
    return runtime_.WithOpenIncidents(use);
  }

  IncidentDuty incident_duty() const override {
    IncidentDuty duty{.delivers = true, .epoch = runtime_.replacements()};
    if (!log_->recovering()) duty.answers_for = [](const std::string&, int) { return true; };
    return duty;
  }

  ModelStatus status() const override {
    ModelStatus status = runtime_.status();
    dropped_.ReadStatus(status);
    status.received += received_;
    log_->ReadStatus(status);
    if (checkpointer_) checkpointer_->ReadStatus(status.storage);
    return status;
  }

  absl::Status Stop() override {
    const std::lock_guard lock(stop_mutex_);
    if (!runtime_.BeginStop()) return absl::OkStatus();
    if (checkpointer_) checkpointer_->Stop();
    while (appending_ > 0) std::this_thread::yield();
    for (Command* command : log_->Close()) Abandon(*command);
    runtime_.AwaitIdle();
    return checkpointer_ ? checkpointer_->Finish() : absl::OkStatus();
  }

 private:
  Admission Drop(Command& command) {
    command.status = absl::OkStatus();
    command.answers.clear();
    command.results.Clear();
    for (const Sample& sample : command.samples) dropped_.Drop(sample, command.results.Add());
    drops_(Severity::kWarning, [&] { return "model " + schema_.model + " is overloaded, and drops samples"; });
    AnswerOutOfTurn(command);
    return Admission::kQueued;
  }

  void Abandon(Command& command) {
    command.status = absl::UnavailableError("the service is stopping; this is in its journal, for when it next starts");
    Fail(command, /*waits=*/true);
  }

  // Answers it with its status alone.
  void Fail(Command& command, bool waits) {
    command.results.Clear();
    command.answers.clear();
    if (waits) command.OnQueued();
    AnswerOutOfTurn(command);
  }

  void AnswerOutOfTurn(Command& command) {
    runtime_.delivery().Add(command);
    runtime_.delivery().Wake();
  }

  const Schema schema_;
  const Overload overload_;
  std::atomic<uint64_t> received_ = 0;  // samples that the log took
  DropCounter dropped_;
  LimitsNotice notice_;
  LimitedLog drops_;
  std::atomic<int> appending_ = 0;
  std::mutex stop_mutex_;
  std::unique_ptr<Doorbell> doorbell_;
  std::unique_ptr<Journal> journal_;
  std::unique_ptr<JournalCheckpointer> checkpointer_;
  std::unique_ptr<SampleLog> log_;
  ModelRuntime runtime_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Model>> Model::Open(const LearnerOptions& options, const BatchOptions& batch,
                                                   DataDir& data_dir) {
  TIDEMILL_RETURN_IF_ERROR(Check(batch));
  const std::string& name = options.schema.model;
  const StoreOptions& store = data_dir.options();
  TIDEMILL_ASSIGN_OR_RETURN(const Path folder, data_dir.FolderOf(name));
  Beginning beginning;
  TIDEMILL_ASSIGN_OR_RETURN(beginning.restored, CheckpointFolder(folder).RestoreNewest(options));
  const uint64_t applied = beginning.position = beginning.restored.header.position;
  TIDEMILL_ASSIGN_OR_RETURN(beginning.journal, Journal::Open(folder, options, applied, store.sync_interval == 0));
  Learner& learner = *beginning.restored.learner;
  if (store.journal) {
    if (beginning.journal->last() > applied || learner.stored_limits() != LimitsOf(options))
      beginning.new_limits = LimitsOf(options);
    TIDEMILL_RETURN_IF_ERROR(learner.SetLimits(learner.stored_limits()));
    TIDEMILL_ASSIGN_OR_RETURN(beginning.log,
                              MakeJournalLog(name, batch, data_dir, *beginning.journal, applied, *beginning.doorbell));
  } else {
    TIDEMILL_ASSIGN_OR_RETURN(beginning.position, CatchUp(name, *beginning.journal, applied, learner));
    TIDEMILL_RETURN_IF_ERROR(learner.SetLimits(LimitsOf(options)));
  }
  auto model = std::make_unique<RunningModel>(options, batch, beginning);
  model->KeepIn(data_dir, folder, options, beginning.restored.header);
  return model;
}

std::unique_ptr<Model> Model::Start(const LearnerOptions& options, std::unique_ptr<Learner> learner,
                                    const BatchOptions& batch) {
  Beginning beginning{.restored = {std::move(learner)}};
  return std::make_unique<RunningModel>(options, batch, beginning);
}

}  // namespace tidemill
