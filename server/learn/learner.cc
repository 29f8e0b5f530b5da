#include "learn/learner.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "base/limits.h"
#include "base/log.h"
#include "base/range.h"
#include "base/status.h"
#include "compute/open_backend.h"
#include "learn/devices/reception.h"
#include "learn/fleet/surveyor.h"
#include "learn/incidents/fleet_watch.h"
#include "learn/memory/device_room.h"
#include "learn/shards/arrivals.h"
#include "learn/state/device_mover.h"
#include "learn/state/snapshot.h"
#include "learn/state/snapshot_size.h"
#include "learn/state/weights_in_out.h"
#include "learn/tasks/choose_task.h"
#include "learn/tasks/label/waiting_room.h"
#include "learn/training/batch_runner.h"
#include "learn/training/history_runner.h"
#include "learn/training/row_runner.h"

namespace tidemill {
namespace {

LearnerOptions Stepwise(LearnerOptions options) {
  if (options.schema.kind().standalone) options.schema.inputs.clear();
  return options;
}

// Follows the stream itself, and hands each other role to the class that plays it. Its members refer to each other, so
// it cannot move.
class OnlineLearner final : public Learner {
 public:
  OnlineLearner(LearnerOptions options, std::unique_ptr<Backend> backend)
      : options_(std::move(options)), backend_(std::move(backend)) {
    pool_.SetTruthSize(task_.truth_size());
    task_.SetSpareBytes(room_.limits().spare_bytes);
  }

  absl::Status Feed(const Sample& sample, Result& result) override {
    Reception::Arrived arrived;
    reception_.Prepare({&sample, 1}, fed_ + 1, {&result, 1}, {&arrived, 1});
    return Take(sample, arrived, result);
  }

  absl::Status FeedAll(std::span<const Sample> samples, std::span<Result> results) override {
    for (size_t size = 0; !samples.empty(); samples = samples.subspan(size), results = results.subspan(size)) {
      size = std::min(samples.size(), runner_.most_entries());
      arrivals_.Prepare(samples.first(size), fed_ + 1, results);
      for (size_t i = 0; i < size; ++i) TIDEMILL_RETURN_IF_ERROR(Take(samples[i], arrivals_.Next(), results[i]));
    }
    return absl::OkStatus();
  }

  absl::Status Flush() override { return runner_.Submit(); }
  absl::Status Drain() override { return runner_.Drain(); }
  uint64_t answered() const override { return runner_.answered(); }

  absl::StatusOr<LabelAnswer> ApplyLabel(const Label& label) override {
    TIDEMILL_RETURN_IF_ERROR(Drain());
    LabelAnswer answer = label.problem.empty() ? task_.ApplyLabel(label, FindToChange(label.device), training_)
                                               : LabelAnswer{LabelOutcome::kRejected, 0, label.problem};
    ++counts_.labels[static_cast<size_t>(answer.outcome)];
    TIDEMILL_RETURN_IF_ERROR(TrainIfDue());
    return answer;
  }

  absl::Status EndWaits(const std::string& name) override {
    TIDEMILL_RETURN_IF_ERROR(Drain());
    if (DeviceState* const device = FindToChange(name)) task_.EndWaits(*device, training_);
    return TrainIfDue();
  }

  absl::StatusOr<std::string> SetKnownAhead(const KnownValues& known) override {
    TIDEMILL_RETURN_IF_ERROR(Drain());
    std::string problem = rules_.ProblemWith(known);
    const size_t before = devices_.size();
    DeviceState* const device =
        problem.empty() && !known.device.empty() ? reception_.FindOrAdd(known.device, problem) : nullptr;
    // Values known ahead may come first, but do not keep a device alive that sends nothing.
    if (devices_.size() > before) devices_.NoteSample(*device);
    if (problem.empty()) problem = task_.SetKnownAhead(known, device);
    ++(problem.empty() ? counts_.known_ahead_taken : counts_.known_ahead_rejected);
    return problem;
  }

  absl::Status ResetDevice(const std::string& name) override {
    TIDEMILL_RETURN_IF_ERROR(Drain());
    DeviceState* const device = devices_.Find(name);
    if (device == nullptr) return Unknown(name);
    watching_.ResolveAll(*device, "the device was reset");
    Forget(*device);
    return absl::OkStatus();
  }

  absl::StatusOr<size_t> Expire(Nanos elapsed) override {
    if (options_.device_expiry == 0) return 0;
    TIDEMILL_RETURN_IF_ERROR(Drain());
    // A machine that has failed is silent, and its label is still to come.
    if (elapsed > 0) devices_.Advance(elapsed, std::max(options_.device_expiry, KeptForLabels(options_)));
    size_t expired = 0;
    for (; expired < kMostExpired; ++expired) {
      DeviceState* const device = devices_.NextIdle();
      if (device == nullptr) break;
      task_.EndWaits(*device, training_);
      watching_.ResolveAll(*device, "the device has been idle for device_expiry, and is forgotten");
      Forget(*device);
    }
    counts_.devices_expired += expired;
    TIDEMILL_RETURN_IF_ERROR(TrainIfDue());
    return expired;
  }

  absl::Status CloseRows(Nanos now, Reusable<Result>& results) override {
    TIDEMILL_RETURN_IF_ERROR(rows_.CloseDue(now, kMostClosed, results));
    return Drain();
  }

  absl::Status SetTraining(bool on) override {
    TIDEMILL_RETURN_IF_ERROR(Drain());
    if (std::exchange(training_, on) && !on) Publish();  // or else it would go on changing
    return absl::OkStatus();
  }

  absl::StatusOr<Result> Predict(const std::string& name, std::span<const Sample> history, int top_k,
                                 std::span<const KnownValues> what_if) override {
    if (!history.empty()) {
      HistoryProgress progress;
      TIDEMILL_ASSIGN_OR_RETURN(auto result, PredictInSteps(name, history, top_k, what_if, history.size(), progress));
      return *std::move(result);
    }
    TIDEMILL_RETURN_IF_ERROR(BeginQuery(name, top_k, what_if));
    const DeviceState* const device = devices_.Find(name);
    if (device == nullptr || (!device->stepped() && device->row == nullptr)) return Unknown(name);
    if (!device->stepped()) return absl::NotFoundError("the first row of " + Quoted(name) + " has not closed yet");
    Result result = device->latest;
    task_.Recall(*device, result);
    task_.Revise(*device, result);
    runner_.answerer().AllowForMissed(*device, result, watch_.Overdue(*device->watch));
    TIDEMILL_RETURN_IF_ERROR(stager_->FindNextTokens(*device, rules_.TopK(top_k), result));
    return result;
  }

  absl::StatusOr<std::optional<Result>> PredictInSteps(const std::string& name, std::span<const Sample> history,
                                                       int top_k, std::span<const KnownValues> what_if, size_t count,
                                                       HistoryProgress& progress) override {
    TIDEMILL_RETURN_IF_ERROR(BeginQuery(name, top_k, what_if));
    return histories_.Continue(name, history, top_k, count, progress);
  }

  void TakeIncidents(std::vector<Incident>& records) override { watching_.TakeIncidents(records); }
  absl::StatusOr<std::vector<Incident>> OpenIncidents() override { return watching_.OpenIncidents(); }
  absl::Status CheckOverdue(Nanos elapsed, Nanos now) override { return watching_.CheckOverdue(elapsed, now); }
  absl::Status MarkFalse(const Incident& incident) override { return watching_.MarkFalse(incident); }

  absl::StatusOr<bool> ContinueSurvey(Nanos until, SurveyProgress& progress) override {
    return surveyor_.ContinueSurvey(until, progress);
  }

  absl::Status CheckBatch(std::span<const Sample> samples, int top_k) const override {
    return batches_.CheckQuery(samples, top_k);
  }

  absl::Status PredictBatch(std::span<const Sample> samples, int top_k, Reusable<Result>& results) override {
    return batches_.PredictBatch(samples, top_k, results);
  }

  absl::StatusOr<double> TrainBatch(std::span<const Sample> samples, Reusable<Result>& results) override {
    return batches_.TrainBatch(samples, training_, counts_, results);
  }

  absl::Status SetLimits(const DeviceLimits& limits) override {
    TIDEMILL_RETURN_IF_ERROR(Drain());
    room_.Set(limits);
    task_.SetSpareBytes(limits.spare_bytes);
    return absl::OkStatus();
  }

  DeviceLimits stored_limits() const override { return room_.stored(); }

  absl::StatusOr<size_t> ForgetDevices(const DeviceFilter& chosen) override {
    TIDEMILL_RETURN_IF_ERROR(Drain());
    const size_t before = devices_.size();
    for (size_t place = before; place-- > 0;) {
      if (chosen(devices_[place].latest.device)) Forget(devices_[place]);
    }
    TIDEMILL_RETURN_IF_ERROR(TrainIfDue());
    return before - devices_.size();
  }

  absl::StatusOr<size_t> AdoptDevices(MovingDevices& donor, const DeviceFilter& chosen) override {
    Donation donation;
    TIDEMILL_RETURN_IF_ERROR(donor.Donate(chosen, donation));
    absl::StatusOr<size_t> adopted = mover_.Adopt(donation, [this](DeviceState& namesake) { Forget(namesake); });
    room_.Recount(devices_);
    return adopted;
  }

  absl::Status Donate(const DeviceFilter& chosen, Donation& donation) override {
    return mover_.Donate(chosen, donation);
  }

  void ClearCounts() override {
    counts_ = {};
    room_.ClearCounts();
    LearnerStats stats;
    ReadStats(stats);
    counts_.alerts = -stats.alerts;
    counts_.samples_trained = -stats.samples_trained;
  }

  absl::Status ReadWeights(std::vector<float>& weights) override { return weights_.ReadWeights(weights); }
  absl::Status AddToWeights(std::span<const float> change) override { return weights_.AddToWeights(change); }
  absl::Status SetWeights(std::span<const float> weights) override { return weights_.SetWeights(weights); }
  absl::StatusOr<NamedWeights> Export() override { return weights_.Export(); }
  absl::Status Import(const NamedWeights& weights) override { return weights_.Import(weights); }

  void PutOffRehearsal() override { schedule_.PutOffRehearsal(); }
  bool owes_rehearsal() const override { return training_ && schedule_.owes(); }

  absl::Status Rehearse() override { return training_ && schedule_.TakeOwedStep() ? Train() : absl::OkStatus(); }

  absl::Status BeginSnapshot() override { return snapshot_.Begin(); }
  absl::StatusOr<bool> ContinueSnapshot(size_t bytes, std::string& piece) override {
    return snapshot_.Continue(bytes, piece);
  }
  absl::Status Restore(const Compatibility& stored, const NextPiece& next) override {
    TIDEMILL_RETURN_IF_ERROR(snapshot_.Restore(stored, next));
    if (stored.version < 3) Publish();  // it had no rounds
    room_.Recount(devices_);
    return absl::OkStatus();
  }

  bool failed() const override { return runner_.failed(); }

  void ReadStats(LearnerStats& stats) const override {
    stats.samples = counts_.samples;
    stats.labels = counts_.labels;
    stats.missing_values = counts_.missing_values;
    stats.known_ahead_taken = counts_.known_ahead_taken;
    stats.known_ahead_rejected = counts_.known_ahead_rejected;
    stats.samples_trained = schedule_.samples_trained() + counts_.samples_trained;
    stats.steps_shed = schedule_.steps_shed();
    stats.devices = devices_.size();
    room_.ReadStats(stats);
    stats.training = training_;
    task_.ReadStats(stats);
    stats.alerts += counts_.alerts;
    watch_.ReadStats(stats);
    runner_.ReadStats(stats);
    stats.next_row_due = devices_.earliest_due();
    stats.devices_expired = counts_.devices_expired;
    stats.snapshot_bytes = task_.grown_bytes() + watch_.grown_bytes() +
                           snapshot_size_.Of({.samples_fed = fed_,
                                              .devices = devices_.size(),
                                              .windows = pool_.size(),
                                              .waiting_samples = stats.waiting_samples + stats.correctable_samples,
                                              .words = static_cast<uint64_t>(sequences_.vocabulary().size()),
                                              .steps_of_a_sequence = static_cast<uint64_t>(sequences_.usual_steps()),
                                              .table_bytes = runner_.table_rows().trained_bytes()});
  }

 private:
  DeviceState NewDevice() const {
    return {.row = resampler_.in_use() ? std::make_unique<OpenRow>(resampler_.NewRow()) : nullptr,
            .inputs = InputStates(stepwise_.schema.inputs.size()),
            .task = task_.NewDevice(),
            .watch = watch_.NewDevice()};
  }

  void Forget(DeviceState& device) {
    devices_.WillChange(device);
    task_.Forget(device);
    watch_.Forget(*device.watch);
    if (device.window != nullptr) schedule_.StopAwaiting(*std::exchange(device.window, nullptr));
    pool_.ReturnSlot(device.slot);
    room_.Release(device.latest.device);
    devices_.Remove(device);
  }

  absl::Status TransferShared(Archive& archive, const Renamings& names) {
    archive(fed_, training_, counts_.samples, counts_.labels, counts_.missing_values, counts_.devices_expired);
    archive(counts_.alerts, counts_.samples_trained);
    if (archive.version() >= 2) archive(counts_.known_ahead_taken, counts_.known_ahead_rejected);
    if (archive.version() >= 3) archive(room_);
    archive(devices_, gate_, schedule_, sequences_);
    if (archive.version() >= 3) watch_.Transfer(archive);
    encoder_.Transfer(archive, names.inputs);
    task_.Transfer(archive, names, devices_);
    return runner_.Transfer(archive, names, options_, fed_);
  }

  DeviceState* FindToChange(const std::string& name) {
    DeviceState* const device = devices_.Find(name);
    if (device != nullptr) devices_.WillChange(*device);
    return device;
  }

  absl::Status Unknown(const std::string& name) const {
    return absl::NotFoundError(
        absl::StrCat("model ", options_.schema.model, " has had no sample from device ", Quoted(name)));
  }

  absl::Status Take(const Sample& sample, const Reception::Arrived& arrived, Result& result) {
    ++fed_;
    DeviceState* const device = reception_.Admit(sample, arrived, result);
    ++counts_.samples[static_cast<size_t>(result.outcome)];
    if (device != nullptr) TIDEMILL_RETURN_IF_ERROR(watch_.Hear(sample, *device->watch));
    if (result.outcome != Outcome::kAccepted) {
      if (result.outcome == Outcome::kLate && device->row) rows_.HoldLate(sample, *device, result);
      runner_.AddRepeat(device, result);
    } else if (!resampler_.in_use()) {
      counts_.missing_values +=
          stager_->Stage({.sample = sample, .device = *device, .result = result, .learn = training_, .counted = true});
    } else {
      TIDEMILL_RETURN_IF_ERROR(rows_.Join(sample, *device, result));
      runner_.AddRepeat(device, result);
    }
    if (options_.top_k > 0 && device != nullptr)
      TIDEMILL_RETURN_IF_ERROR(stager_->FindNextTokens(*device, rules_.TopK(0), result));
    return GoOn();
  }

  // Lets devices see all that the fleet has learnt, as the end of a round does. It requires a Drain just before.
  void Publish() {
    for (size_t input = 0; input < encoder_.inputs(); ++input) encoder_.EndRound(input);
    task_.Merge(0, /*ends_round=*/true);
  }

  absl::Status Train() {
    stager_->AddUpdate(schedule_.Choose(), /*averaged=*/true);
    return runner_.Submit();
  }

  absl::Status TrainIfDue() {
    while (training_ && schedule_.TakeDueStep(devices_.size())) TIDEMILL_RETURN_IF_ERROR(Train());
    return absl::OkStatus();
  }

  // After each entry that the runner is given.
  absl::Status GoOn() {
    TIDEMILL_RETURN_IF_ERROR(TrainIfDue());
    return runner_.full() ? runner_.Submit() : absl::OkStatus();
  }

  // Begins a result that no caller owns. It holds for as long as a step can take: two plans.
  Result& OwnResult(const Sample& sample, const std::string& device) {
    own_results_.resize(2 * StepRunner::kMostUncounted + 1);
    Result& result = own_results_[own_results_used_++ % own_results_.size()];
    rules_.Begin(sample, device, result);
    return result;
  }

  // `closer` is the result that is to tell of the row, if any is.
  absl::Status StepRow(const Sample& row, DeviceState& device, Result* closer) {
    Result& result = OwnResult(row, device.latest.device);
    if (closer != nullptr) {
      closer->row_time = result.time;
      closer->row_inputs = result.inputs;
    }
    counts_.missing_values +=
        stager_->Stage({.sample = row, .device = device, .result = result, .learn = training_, .closer = closer});
    return GoOn();
  }

  absl::Status BeginQuery(const std::string& name, int top_k, std::span<const KnownValues> what_if) {
    TIDEMILL_RETURN_IF_ERROR(CheckRange("top_k", top_k, 0, kMaxTopK));
    TIDEMILL_RETURN_IF_ERROR(rules_.CheckWhatIf(what_if));
    TIDEMILL_RETURN_IF_ERROR(Drain());
    task_.Suppose(devices_.Find(name), what_if);
    return absl::OkStatus();
  }

  const LearnerOptions options_;
  // The same, without inputs that come as whole sequences: nothing is kept of those for each device.
  const LearnerOptions stepwise_ = Stepwise(options_);
  std::unique_ptr<Backend> backend_;
  Shards shards_{BackendOptionsFor(options_), *backend_};
  SampleGate gate_{stepwise_};
  Resampler resampler_{stepwise_};
  InputEncoder encoder_{stepwise_};
  SequenceInputs sequences_{options_};
  SampleRules rules_{options_, sequences_};
  WindowPool pool_{BackendOptionsFor(options_), encoder_.kept_size()};
  TrainingSchedule schedule_{pool_, options_};
  ChosenTask chosen_ = ChooseTask(stepwise_, encoder_, sequences_, schedule_, shards_);
  Task& task_ = *chosen_.task;
  FleetWatch watching_{stepwise_, shards_.size(), devices_, runner_};
  IncidentWatch& watch_ = watching_.watch();
  StepRunner runner_{options_, *backend_, shards_, task_, watch_, pool_, devices_};
  std::unique_ptr<Stager> stager_ = chosen_.make_stager(runner_);
  DeviceTable devices_{[this] { return NewDevice(); }};
  DeviceRoom room_{options_};
  Reception reception_{options_.schema, rules_, resampler_, gate_, devices_, room_};
  Arrivals arrivals_{reception_, task_, watch_, shards_};

  uint64_t fed_ = 0;
  bool training_ = true;
  // Of samples, labels, values known ahead, missing values and expired devices. `alerts` and `samples_trained` are what
  // to add to the task's and the schedule's own, modulo 2^64.
  LearnerStats counts_;
  std::vector<Result> own_results_;
  size_t own_results_used_ = 0;

  RowRunner rows_{resampler_, devices_, runner_, std::bind_front(&OnlineLearner::StepRow, this),
                  [this] { return GoOn(); }};
  BatchRunner batches_{options_, rules_, devices_, *stager_, schedule_, runner_};
  HistoryRunner histories_{rules_,   resampler_, devices_, task_,
                           *stager_, pool_,      runner_,  std::bind_front(&OnlineLearner::OwnResult, this)};
  Surveyor surveyor_{options_.schema, *this, devices_, task_, watch_};
  WeightsInOut weights_{options_, encoder_, sequences_, task_, runner_, devices_};
  Records records_{options_, resampler_, task_, watch_, *stager_, schedule_, runner_};
  DeviceMover mover_{records_, devices_, gate_, sequences_, pool_, runner_};
  Snapshot snapshot_{std::bind_front(&OnlineLearner::TransferShared, this),
                     records_,
                     devices_,
                     pool_,
                     sequences_.vocabulary(),
                     runner_};
  SnapshotSize snapshot_size_{options_, records_.DeviceBytes(NewDevice()), encoder_.kept_size(), task_.truth_size()};
};

}  // namespace

absl::StatusOr<std::unique_ptr<Learner>> Learner::Create(const LearnerOptions& options) {
  TIDEMILL_RETURN_IF_ERROR(Check(options));
  LearnerOptions placed = options;
  placed.on_gpu = true;
  TIDEMILL_ASSIGN_OR_RETURN(OpenedBackend opened,
                            OpenBackend(options.backend, BackendOptionsFor(options), BackendOptionsFor(placed)));
  placed.on_gpu = opened.backend->asynchronous();
  Log(Severity::kInfo, absl::StrCat("model ", options.schema.model, " runs on ", opened.backend->name(), " (",
                                    opened.backend->description(), ")", opened.note.empty() ? "" : "; ", opened.note));
  return Create(placed, std::move(opened.backend));
}

std::unique_ptr<Learner> Learner::Create(const LearnerOptions& options, std::unique_ptr<Backend> backend) {
  return std::make_unique<OnlineLearner>(options, std::move(backend));
}

}  // namespace tidemill
