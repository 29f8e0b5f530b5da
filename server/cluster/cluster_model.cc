#include "cluster/cluster_model.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>

#include <algorithm>
#include <map>

#include "base/limits.h"
#include "cluster/averaging/averager.h"
#include "cluster/incidents/duty.h"
#include "cluster/membership/pulses.h"
#include "cluster/membership/steward.h"
#include "cluster/requests/fleet_surveys.h"
#include "cluster/requests/gateway.h"
#include "cluster/requests/responder.h"
#include "pipeline/model_runtime.h"

namespace tidemill::cluster {
namespace {

constexpr Nanos kTick = 100 * kMillisecond;
constexpr Nanos kAskAgain = 500 * kMillisecond;
constexpr Nanos kLongestQuestion = 10 * kSecond;

absl::Status NoModelYet() { return absl::UnavailableError("the worker has not been handed a partition yet"); }

// What a model is made from, beside its options.
struct Parts {
  std::unique_ptr<Learner> learner;
  Path folder;
  File answered;
};

class ClusterModel final : public Model {
 public:
  ClusterModel(const Nats& nats, const ClusterOptions& cluster, const LearnerOptions& options,
               const BatchOptions& batch, const SourceOptions& source, DataDir& data_dir, Parts parts,
               std::function<void()> on_failure)
      : member_{nats, cluster, options, source, [this](const absl::Status& why) { Fail(why); }},
        shape_(AnswerShapeOf(options)),
        on_failure_(std::move(on_failure)),
        gateway_(member_, batch),
        responder_(member_),
        log_(member_, batch.max_queued, doorbell_, std::move(parts.answered),
             [this](StreamCommand& command) { responder_.Respond(command); }),
        runtime_(*this, options, batch, std::move(parts.learner), 0, log_, doorbell_),
        seat_(member_, [this](const Roster& roster) { OnRoster(roster); }),
        steward_(member_, data_dir, std::move(parts.folder), seat_, log_, runtime_),
        averager_(member_, runtime_.worker(), seat_) {
    runtime_.delivery().Watch(responder_);
    direct_.emplace(nats, member_.names.To(member_.session, ">"), [this](const auto& message) { OnDirect(message); });
    to_all_.emplace(nats, member_.names.Subject("all.*"), [this](const auto& message) { OnToAll(message); });
    ticker_ = std::thread([this] { RunTicks(); });
  }

  ~ClusterModel() override { Stop().IgnoreError(); }

  const Schema& schema() const override { return member_.learner.schema; }
  Checkpointer* checkpointer() override { return &steward_; }
  // Which tells the clock not to close rows whose readings may still be in a stream, or with their sender.
  bool open_to_broker() const override {
    const RosterSeat::Latest roster = seat_.latest();
    return log_.open_to_broker() && !(roster && pulses_.AnyMissing(*roster, SteadyTime()));
  }

  void Recover() override {
    steward_.Start();
    runtime_.StartClock();
  }

  absl::StatusOr<Admission> Submit(Command& command) override {
    using Kind = Command::Kind;
    command.submitted = SteadyTime();
    if (command.is_tick()) {
      TIDEMILL_RETURN_IF_ERROR(runtime_.Enter());
      absl::StatusOr<Admission> admission = log_.Append(command);
      if (!admission.ok()) runtime_.Leave();
      return admission;
    }
    if (!seat_.latest()) return absl::UnavailableError("the worker has not joined its cluster yet");
    if (command.kind == Kind::kPauseTraining || command.kind == Kind::kResumeTraining) {
      TIDEMILL_RETURN_IF_ERROR(runtime_.EnterQuery());
      seat_.SetTraining(command.kind == Kind::kResumeTraining, [this, &command](const absl::Status& status) {
        command.status = status;
        command.OnDone();
        runtime_.LeaveQuery();
      });
      return Admission::kQueued;
    }
    decode_time_ += command.decode_time;
    // Through a partition of this worker, so that a training loop sees its own updates in PredictBatch.
    const std::vector<int> own = command.kind == Kind::kTrainBatch ? log_.open() : std::vector<int>();
    return gateway_.Submit(command, own.empty() ? 0 : own.front(),
                           command.kind == Kind::kKnownAhead ? RunningOwners() : std::vector<int>());
  }

  void Predict(std::string device, std::vector<Sample> history, int top_k, std::vector<KnownValues> what_if,
               PredictionCallback done) override {
    if (!history.empty() || device.size() > kMaxNameBytes || log_.Serves(PartitionOf(device))) {
      if (!member_.has_model) return done(NoModelYet());
      return runtime_.Predict(std::move(device), std::move(history), top_k, std::move(what_if), std::move(done));
    }
    if (const absl::Status entered = runtime_.EnterQuery(); !entered.ok()) return done(entered);
    const Nanos deadline = SteadyTime() + std::min(kLongestQuestion, member_.options.answer_timeout);
    const std::lock_guard lock(mutex_);
    const uint64_t number = ++questions_asked_;
    Question question{member_.session, number, std::move(device), top_k, std::move(what_if), schema().known_ahead};
    Ask(questions_[number] = {std::move(question), std::move(done), deadline});
  }

  void PredictBatch(std::vector<Sample> samples, int top_k, BatchCallback done) override {
    if (!member_.has_model) return done(NoModelYet());
    runtime_.PredictBatch(std::move(samples), top_k, std::move(done));
  }

  void TakeSurvey(const Survey& survey, SurveyCallback done) override { surveys_.Take(survey, std::move(done)); }

  void Watch(Watcher& watcher) override {
    const std::lock_guard lock(watchers_mutex_);
    watchers_.push_back(&watcher);
    SayWatching();
  }

  void WatchOwn(Watcher& watcher) override { runtime_.delivery().Watch(watcher); }

  void Unwatch(Watcher& watcher) override {
    runtime_.delivery().Unwatch(watcher);
    const std::lock_guard lock(watchers_mutex_);
    std::erase(watchers_, &watcher);
  }

  void SecureIncidentsWith(IncidentKeeper* keeper) override { runtime_.delivery().SecureIncidentsWith(keeper); }

  absl::Status WithOpenIncidents(const std::function<void(std::vector<Incident>)>& use) override {
    return runtime_.WithOpenIncidents(use);
  }

  IncidentDuty incident_duty() const override {
    const RosterSeat::Latest roster = seat_.latest();
    if (!roster || !member_.seated()) return {};
    std::vector<bool> served(member_.options.partitions);
    for (int partition = 0; partition < member_.options.partitions; ++partition)
      served[partition] = log_.Serves(partition);
    return rota_.DutyOf(*roster, served, runtime_.replacements());
  }

  ModelStatus status() const override {
    ModelStatus status = runtime_.status();
    status.stage_seconds[static_cast<size_t>(Stage::kDecode)] += ToSeconds(decode_time_);
    gateway_.dropped().ReadStatus(status);
    const ClusterOptions& options = member_.options;
    ClusterStatus& own = status.cluster.emplace(ClusterStatus{options.worker, options.workers, options.partitions,
                                                              member_.nats.connected(), member_.nats.failures()});
    steward_.ReadStatus(status);
    log_.ReadStatus(status);
    averager_.ReadStatus(own);
    if (const RosterSeat::Latest roster = seat_.latest()) {
      own.workers = roster->workers;
      const std::vector<int> rightful = roster->RightfulOwners();
      own.awaited = static_cast<int>(std::ranges::count(rightful, own.worker));
      for (const ClusterStatus::Partition& each : own.owned) own.awaited -= rightful[each.number] == own.worker;
    }
    return status;
  }

  absl::Status Stop() override {
    const std::lock_guard lock(stop_mutex_);
    if (!runtime_.BeginStop()) return absl::OkStatus();
    gateway_.Stop();
    averager_.Stop();
    runtime_.AwaitIdle();
    steward_.Stop(/*save=*/failure().ok());
    member_.nats.Flush();
    direct_.reset();
    to_all_.reset();
    stopped_ = true;
    ticker_.join();
    return failure();
  }

 private:
  // A Predict that waits for its partition's owner.
  struct OpenQuestion {
    Question question;
    PredictionCallback done;
    Nanos deadline = 0, asked = 0;
  };

  int PartitionOf(const std::string& device) const { return member_.placement().Of(device); }

  // The workers that have partitions and are not known to have stopped.
  std::vector<int> RunningOwners() const {
    const RosterSeat::Latest roster = seat_.latest();
    std::vector<int> owners;
    for (const Roster::Share& share : roster->shares) {
      if (roster->SessionOf(share.owner) != 0 && std::ranges::count(owners, share.owner) == 0)
        owners.push_back(share.owner);
    }
    return owners;
  }

  void Fail(const absl::Status& why) {
    std::unique_lock lock(mutex_);
    if (!failure_.ok()) return;
    failure_ = why;
    lock.unlock();
    on_failure_();
  }

  absl::Status failure() const {
    const std::lock_guard lock(mutex_);
    return failure_;
  }

  void Ask(OpenQuestion& open) const {
    open.asked = SteadyTime();
    const RosterSeat::Latest roster = seat_.latest();
    if (!roster) return;
    const uint64_t owner = roster->SessionOf(roster->shares[PartitionOf(open.question.device)].owner);
    if (owner != 0) member_.nats.Publish(member_.names.To(owner, "question"), Encode(open.question));
  }

  // One that this worker cannot answer now is asked again.
  void OnQuestion(const Question& question) {
    if (runtime_.stopping() || !member_.seated() || !log_.Serves(PartitionOf(question.device))) return;
    std::vector<KnownValues> what_if = question.what_if;
    const Renaming columns(question.known_ahead, schema().known_ahead);
    for (KnownValues& row : what_if) columns.Apply(row.values, kMissing);
    runtime_.Predict(
        question.device, {}, question.top_k, std::move(what_if),
        [this, question](absl::StatusOr<Result> result) { responder_.Respond(question, std::move(result)); });
  }

  void Close(uint64_t number, absl::StatusOr<Result> result) {
    std::unique_lock lock(mutex_);
    const auto open = questions_.extract(number);
    lock.unlock();
    if (!open) return;
    open.mapped().done(std::move(result));
    runtime_.LeaveQuery();
  }

  void OnPrediction(Answer& answer) {
    if (answer.status.ok() && (answer.shape != shape_ || answer.results.size() != 1)) {
      answer.status = absl::UnavailableError("the device's worker has another configuration of the model");
    }
    Close(answer.number, answer.status.ok() ? absl::StatusOr<Result>(std::move(answer.results[0])) : answer.status);
  }

  void OnDirect(const NatsMessage& message) {
    const std::vector<absl::string_view> levels = absl::StrSplit(ToAbsl(message.subject().substr(direct_prefix_)), '.');
    const absl::string_view kind = levels[0];
    Answer answer;
    int partition = 0;
    uint64_t first = 0;
    if (kind == "answer" && Decode(message.data(), answer)) {
      gateway_.OnAnswer(answer);
    } else if (kind == "stored" && levels.size() == 3 && absl::SimpleAtoi(levels[1], &partition) &&
               absl::SimpleAtoi(levels[2], &first)) {
      gateway_.OnStored(partition, first, message.data());
    } else if (kind == "results" && Decode(message.data(), answer) && answer.shape == shape_) {
      const std::lock_guard lock(watchers_mutex_);
      for (Watcher* watcher : watchers_) watcher->OnResults(answer.results);
    } else if (kind == "prediction" && Decode(message.data(), answer)) {
      OnPrediction(answer);
    } else if (Question question; kind == "question" && Decode(message.data(), question)) {
      OnQuestion(question);
    } else if (SurveyQuestion survey; kind == "survey" && Decode(message.data(), survey)) {
      surveys_.OnQuestion(survey);
    } else if (SurveyPiece piece; kind == "findings" && Decode(message.data(), piece)) {
      surveys_.OnPiece(piece);
    } else if (kind == "ping") {
      member_.nats.Publish(message.reply(), "");
    } else if (kind == "refresh") {
      seat_.Refresh([this, reply = message.reply()] { member_.nats.Publish(reply, ""); });
    }
  }

  void OnToAll(const NatsMessage& message) {
    const std::string_view subject = message.subject();
    if (subject.ends_with(".changed")) seat_.Refresh();
    if (int32_t worker = 0; subject.ends_with(".present") && Decode(message.data(), worker)) rota_.OnPresent(worker);
    if (Recall recall; subject.ends_with(".recall") && Decode(message.data(), recall)) responder_.OnRecall(recall);
    if (uint64_t session = 0; subject.ends_with(".watching") && Decode(message.data(), session)) {
      responder_.OnWatching(session);
    }
    if (int32_t worker = 0; subject.ends_with(".pulse") && Decode(message.data(), worker)) {
      pulses_.Hear(worker, SteadyTime());
    }
  }

  void OnRoster(const Roster& roster) {
    steward_.Wake();
    Worker& worker = runtime_.worker();
    if (worker.status().learner.training == roster.training) return;
    worker.Use([&](Streaming& learner) { return learner.SetTraining(roster.training); }).IgnoreError();
  }

  void SayWatching() {
    said_watching_ = SteadyTime();
    member_.nats.Publish(member_.names.Subject("all.watching"), Encode(uint64_t{member_.session}));
  }

  void TickPulse() {
    if (member_.learner.resample == 0 || SteadyTime() - said_pulse_ < std::min(pulses_.lapse() / 4, kSecond)) return;
    if (!member_.nats.connected() || !member_.has_model || !log_.open_to_broker()) return;
    if (gateway_.longest_unstored() > pulses_.lapse()) return;
    said_pulse_ = SteadyTime();
    member_.nats.Publish(member_.names.Subject("all.pulse"), Encode(int32_t{member_.options.worker}));
  }

  void TickQuestions() {
    std::vector<uint64_t> overdue;
    std::unique_lock lock(mutex_);
    for (auto& [number, open] : questions_) {
      if (runtime_.stopping() || SteadyTime() >= open.deadline) overdue.push_back(number);
      if (SteadyTime() - open.asked >= kAskAgain) Ask(open);
    }
    lock.unlock();
    for (const uint64_t number : overdue) {
      Close(number, absl::UnavailableError("the device's worker is away, or catching up; try again later"));
    }
  }

  void RunTicks() {
    pthread_setname_np(pthread_self(), "gateway");
    for (; !stopped_; Rest(kTick)) {
      gateway_.Tick();
      responder_.Tick();
      rota_.Tick(/*able=*/!runtime_.stopping());
      TickQuestions();
      surveys_.Tick();
      TickPulse();
      const std::lock_guard lock(watchers_mutex_);
      if (!watchers_.empty() && SteadyTime() - said_watching_ >= kWatchingEvery) SayWatching();
    }
  }

  Member member_;
  const uint64_t shape_;
  const size_t direct_prefix_ = member_.names.To(member_.session, "").size();
  const std::function<void()> on_failure_;
  std::atomic<Nanos> decode_time_ = 0;
  std::atomic<bool> stopped_ = false;
  std::mutex stop_mutex_;

  mutable std::mutex mutex_;
  absl::Status failure_;
  std::map<uint64_t, OpenQuestion> questions_;
  uint64_t questions_asked_ = 0;

  std::mutex watchers_mutex_;
  std::vector<Watcher*> watchers_;
  Nanos said_watching_ = 0;

  Pulses pulses_{member_.learner.grace, member_.options.answer_timeout};
  Nanos said_pulse_ = 0;

  // Each calls only those before it, once the model has stopped.
  DutyRota rota_{member_};
  Gateway gateway_;
  Responder responder_;
  Doorbell doorbell_;
  PartitionLog log_;
  ModelRuntime runtime_;
  RosterSeat seat_;
  Steward steward_;
  Averager averager_;
  FleetSurveys surveys_{member_, log_, runtime_, seat_};
  std::optional<Listener> direct_, to_all_;
  std::thread ticker_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Model>> OpenModel(const Nats& nats, const ClusterOptions& cluster,
                                                 const LearnerOptions& options, const BatchOptions& batch,
                                                 const SourceOptions& source, DataDir& data_dir,
                                                 std::function<void()> on_failure) {
  TIDEMILL_RETURN_IF_ERROR(Check(batch));
  TIDEMILL_ASSIGN_OR_RETURN(Path folder, data_dir.FolderOf(options.schema.model));
  TIDEMILL_ASSIGN_OR_RETURN(File answered, File::Open(folder / "answered-in-partitions", O_RDWR | O_CREAT));
  TIDEMILL_ASSIGN_OR_RETURN(std::unique_ptr<Learner> learner, Learner::Create(options));
  return std::make_unique<ClusterModel>(nats, cluster, options, batch, source, data_dir,
                                        Parts{std::move(learner), std::move(folder), std::move(answered)},
                                        std::move(on_failure));
}

}  // namespace tidemill::cluster
