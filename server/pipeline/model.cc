#include "pipeline/model.h"

#include <absl/cleanup/cleanup.h>

#include <atomic>
#include <thread>
#include <utility>

#include "base/limits.h"
#include "base/status.h"
#include "pipeline/checkpoint/journal_checkpointer.h"
#include "pipeline/log/journal_log.h"
#include "pipeline/model_clock.h"
#include "pipeline/worker.h"

namespace tidemill {
namespace {

constexpr int kMostOpenQueries = 1024;

// What a model is started with.
struct Beginning {
  RestoredModel restored;
  uint64_t position = 0;  // that the learner is at
  std::unique_ptr<Doorbell> doorbell = std::make_unique<Doorbell>();
  std::unique_ptr<Journal> journal;
  std::unique_ptr<SampleLog> log;
};

class RunningModel final : public Model {
 public:
  RunningModel(const LearnerOptions& options, const BatchOptions& batch, Beginning& beginning)
      : schema_(options.schema),
        overload_(batch.overload),
        received_(beginning.restored.header.dropped),
        dropped_(beginning.restored.header.dropped),
        doorbell_(std::move(beginning.doorbell)),
        journal_(std::move(beginning.journal)),
        clock_(*this, options),
        log_(beginning.log ? std::move(beginning.log)
                           : MakeMemoryLog(batch.max_queued, *doorbell_, beginning.position)),
        delivery_(schema_.model, *log_, [this] { Leave(); }),
        worker_(schema_.model, Prepared(std::move(beginning.restored.learner), options), beginning.position, batch,
                *log_, *doorbell_, delivery_) {}

  ~RunningModel() override { Stop().IgnoreError(); }

  void KeepIn(DataDir& data_dir, const Path& folder, const LearnerOptions& options, const CheckpointHeader& restored) {
    checkpointer_ =
        std::make_unique<JournalCheckpointer>(options, data_dir, folder, *journal_, *this, worker_, restored);
  }

  void Recover() override {
    log_->Recover();
    clock_.Start();
    if (checkpointer_) checkpointer_->Start();
  }

  Checkpointer* checkpointer() override { return checkpointer_.get(); }
  bool open_to_broker() const override { return log_->open_to_broker(); }

  const Schema& schema() const override { return schema_; }

  absl::StatusOr<Admission> Submit(Command& command) override {
    // Counted before Enter looks, so that Stop can wait for the last Append before it closes the log.
    ++appending_;
    const absl::Cleanup appended = [this] { --appending_; };
    TIDEMILL_RETURN_IF_ERROR(Enter());
    command.submitted = SteadyTime();
    command.in_queue = false;
    const size_t samples = command.sample_count();
    const bool droppable = command.kind == Command::Kind::kSamples && samples > 0;
    if (overload_ == Overload::kDrop && droppable && log_->full(command.from_broker)) return Drop(command);
    absl::StatusOr<Admission> admission = log_->Append(command);
    if (admission.ok()) received_ += samples;
    if (!admission.ok() || *admission == Admission::kSpooled) Leave();
    return admission;
  }

  void Predict(std::string device, std::vector<Sample> history, int top_k, PredictionCallback done) override {
    Ask<Result>(std::move(done), [device = std::move(device), history = std::move(history), top_k](Learner& learner) {
      return learner.Predict(device, history, top_k);
    });
  }

  void PredictBatch(std::vector<Sample> samples, int top_k, BatchCallback done) override {
    Ask<Reusable<Result>>(std::move(done),
                          [samples = std::move(samples), top_k](Learner& learner) -> absl::StatusOr<Reusable<Result>> {
                            Reusable<Result> results;
                            TIDEMILL_RETURN_IF_ERROR(learner.PredictBatch(samples, top_k, results));
                            return results;
                          });
  }

  void Watch(Watcher& watcher) override { delivery_.Watch(watcher); }
  void Unwatch(Watcher& watcher) override { delivery_.Unwatch(watcher); }

  ModelStatus status() const override {
    ModelStatus status = worker_.status();
    delivery_.ReadStatus(status);
    status.queue_depth = log_->depth();
    status.learner.samples[static_cast<size_t>(Outcome::kDropped)] += dropped_;
    status.received += received_;
    log_->ReadStatus(status);
    if (checkpointer_) checkpointer_->ReadStatus(status.storage);
    return status;
  }

  absl::Status Stop() override {
    const std::lock_guard lock(stop_mutex_);
    if (stopping_.exchange(true)) return absl::OkStatus();
    worker_.Hurry();
    clock_.Stop();
    if (checkpointer_) checkpointer_->Stop();
    while (appending_ > 0) std::this_thread::yield();
    for (Command* command : log_->Close()) Abandon(*command);
    while (open_ > 0) all_done_.Wait();
    return checkpointer_ ? checkpointer_->Finish() : absl::OkStatus();
  }

 private:
  static std::unique_ptr<Learner> Prepared(std::unique_ptr<Learner> learner, const LearnerOptions& options) {
    if (options.training.shed) learner->PutOffRehearsal();
    return learner;
  }

  template <typename Answer, typename Question>
  void Ask(std::function<void(absl::StatusOr<Answer>)> done, Question question) {
    const absl::Status entered = ++open_queries_ > kMostOpenQueries
                                     ? absl::ResourceExhaustedError("too many queries are waiting; try again later")
                                     : Enter();
    auto answer = std::make_shared<absl::StatusOr<Answer>>();
    Worker::Query query{
        [answer, question = std::move(question)](Learner& learner) { return (*answer = question(learner)).status(); },
        [this, answer, done = std::move(done)](const absl::Status& status) {
          --open_queries_;
          done(status.ok() ? std::move(*answer) : status);
        }};
    return entered.ok() ? worker_.Ask(std::move(query)) : query.done(entered);
  }

  Admission Drop(Command& command) {
    command.status = absl::OkStatus();
    command.answers.clear();
    command.results.Clear();
    for (const Sample& sample : command.samples) {
      Result& result = command.results.Add();
      if (sample.device.size() <= kMaxNameBytes) result.device = sample.device;
      if (sample.id.size() <= kMaxNameBytes) result.id = sample.id;
      result.time = sample.when();
      result.outcome = Outcome::kDropped;
      result.reason = "the model is overloaded";
    }
    received_ += command.samples.size();
    dropped_ += command.samples.size();
    drops_(Severity::kWarning, [&] { return "model " + schema_.model + " is overloaded, and drops samples"; });
    delivery_.Add(command);
    delivery_.Wake();
    return Admission::kQueued;
  }

  void Abandon(Command& command) {
    command.results.Clear();
    command.answers.clear();
    command.status = absl::UnavailableError("the service is stopping; this is in its journal, for when it next starts");
    command.OnQueued();
    delivery_.Add(command);
    delivery_.Wake();
  }

  // Counts first and looks second, so that Stop either sees the caller or is seen by it.
  absl::Status Enter() {
    ++open_;
    if (!stopping_) return absl::OkStatus();
    Leave();
    return absl::UnavailableError("the service is stopping");
  }

  void Leave() {
    if (--open_ == 0 && stopping_) all_done_.Ring();
  }

  const Schema schema_;
  const Overload overload_;
  std::atomic<uint64_t> received_, dropped_;
  LimitedLog drops_;
  std::atomic<int> appending_ = 0;
  std::atomic<int64_t> open_ = 0;  // commands and queries taken and not yet done
  std::atomic<int> open_queries_ = 0;
  std::atomic<bool> stopping_ = false;
  std::mutex stop_mutex_;
  Doorbell all_done_;
  std::unique_ptr<Doorbell> doorbell_;
  std::unique_ptr<Journal> journal_;
  std::unique_ptr<JournalCheckpointer> checkpointer_;
  ModelClock clock_;  // before the threads that call it back
  std::unique_ptr<SampleLog> log_;
  Delivery delivery_;
  Worker worker_;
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
  if (store.journal) {
    TIDEMILL_ASSIGN_OR_RETURN(beginning.log,
                              MakeJournalLog(name, batch, data_dir, *beginning.journal, applied, *beginning.doorbell));
  } else {
    TIDEMILL_ASSIGN_OR_RETURN(beginning.position,
                              CatchUp(name, *beginning.journal, applied, *beginning.restored.learner));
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
