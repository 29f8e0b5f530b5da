#include "learn/learner.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>

#include "base/limits.h"
#include "base/log.h"
#include "base/range.h"
#include "base/status.h"
#include "compute/open_backend.h"
#include "learn/state/snapshot.h"
#include "learn/state/weights_in_out.h"

namespace tidemill {
namespace {

class OnlineLearner final : public Learner, private LearnerParts {
 public:
  OnlineLearner(const LearnerOptions& given, std::unique_ptr<Backend> backend)
      : LearnerParts(given, std::move(backend)), snapshot_(*this) {}

  absl::Status Feed(const Sample& sample, Result& result) override {
    ++fed;
    DeviceState* const device = Admit(sample, result);
    ++counts.samples[static_cast<size_t>(result.outcome)];
    if (result.outcome != Outcome::kAccepted) {
      runner.AddRepeat(device, result);
    } else if (!resampler.in_use()) {
      stager->Stage({.sample = sample, .device = *device, .result = result, .counted = true});
    } else {
      OpenRow& row = *device->row;
      const auto step = [&](const Sample& made, bool empty) {
        return StepRow(made, *device, empty ? nullptr : &result);
      };
      TIDEMILL_RETURN_IF_ERROR(resampler.Join(sample, result, resampler.RowOf(sample, row), row, step));
      devices.SetDue(*device, resampler.Due(sample, row));
      runner.AddRepeat(device, result);
    }
    if (options.top_k > 0 && device != nullptr) TIDEMILL_RETURN_IF_ERROR(FindNextTokens(*device, 0, result));
    return GoOn();
  }

  absl::Status Flush() override { return runner.Submit(); }
  absl::Status Drain() override { return runner.Drain(); }
  uint64_t answered() const override { return runner.answered(); }

  absl::StatusOr<LabelAnswer> ApplyLabel(const Label& label) override {
    TIDEMILL_RETURN_IF_ERROR(Drain());
    LabelAnswer answer = label.problem.empty() ? task->ApplyLabel(label, FindToChange(label.device), training)
                                               : LabelAnswer{LabelOutcome::kRejected, 0, label.problem};
    ++counts.labels[static_cast<size_t>(answer.outcome)];
    TIDEMILL_RETURN_IF_ERROR(TrainIfDue());
    return answer;
  }

  absl::Status ResetDevice(const std::string& name) override {
    TIDEMILL_RETURN_IF_ERROR(Drain());
    DeviceState* const device = devices.Find(name);
    if (device == nullptr) return Unknown(name);
    Forget(*device);
    return absl::OkStatus();
  }

  absl::StatusOr<size_t> Expire(Nanos elapsed) override {
    if (options.device_expiry == 0) return 0;
    TIDEMILL_RETURN_IF_ERROR(Drain());
    if (elapsed > 0) devices.Advance(elapsed, options.device_expiry);
    size_t expired = 0;
    for (; expired < kMostExpired; ++expired) {
      DeviceState* const device = devices.NextIdle();
      if (device == nullptr) break;
      Forget(*device);
    }
    counts.devices_expired += expired;
    TIDEMILL_RETURN_IF_ERROR(TrainIfDue());
    return expired;
  }

  absl::Status CloseRows(Nanos now, Reusable<Result>& results) override {
    results.Resize(kMostClosed);  // at once, since they may not move
    size_t closed = 0;
    for (DeviceState* device = nullptr; closed < kMostClosed && (device = devices.NextDue(now)) != nullptr;) {
      devices.WillChange(*device);
      devices.SetDue(*device, kNever);
      if (device->row == nullptr || !device->row->open) continue;
      Result& result = results[closed++];
      result.Clear();
      TIDEMILL_RETURN_IF_ERROR(
          resampler.Close(*device->row, [&](const Sample& row, bool) { return StepRow(row, *device, &result); }));
      result.device = device->latest.device;
      result.time = result.row_time;
      result.inputs = result.row_inputs;
      runner.AddRepeat(device, result, /*counted=*/false);
      TIDEMILL_RETURN_IF_ERROR(GoOn());
    }
    results.Resize(closed);
    return Drain();
  }

  absl::Status SetTraining(bool on) override {
    training = on;
    return Drain();
  }

  absl::StatusOr<Result> Predict(const std::string& name, std::span<const Sample> history, int top_k) override {
    TIDEMILL_RETURN_IF_ERROR(CheckRange("top_k", top_k, 0, kMaxTopK));
    TIDEMILL_RETURN_IF_ERROR(Drain());
    if (!history.empty()) return PredictFrom(name, history, top_k);
    const DeviceState* const device = devices.Find(name);
    if (device == nullptr) return Unknown(name);
    if (!device->stepped()) return absl::NotFoundError("the first row of " + Quoted(name) + " has not closed yet");
    Result result = device->latest;
    TIDEMILL_RETURN_IF_ERROR(FindNextTokens(*device, top_k, result));
    return result;
  }

  absl::Status PredictBatch(std::span<const Sample> samples, int top_k, Reusable<Result>& results) override {
    TIDEMILL_RETURN_IF_ERROR(CheckRange("top_k", top_k, 0, kMaxTopK));
    TIDEMILL_RETURN_IF_ERROR(CheckBatch(samples));
    TIDEMILL_RETURN_IF_ERROR(CheckRanking(samples.size()));
    return AnswerEach(samples, Staging::Use::kQuery, top_k, results);
  }

  absl::StatusOr<double> TrainBatch(std::span<const Sample> samples, Reusable<Result>& results) override {
    const absl::Status usable = CheckUpdate(samples);
    counts.samples[static_cast<size_t>(usable.ok() ? Outcome::kAccepted : Outcome::kRejected)] += samples.size();
    TIDEMILL_RETURN_IF_ERROR(usable);
    TIDEMILL_RETURN_IF_ERROR(AnswerEach(samples, Staging::Use::kScore, options.top_k, results));
    double sum = 0, scored = 0;
    for (const Result& result : results) {
      if (std::isnan(result.loss)) continue;
      sum += result.loss;
      scored += 1;
    }
    if (!training) return sum / scored;

    std::vector<Window*> windows;
    for (const Sample& sample : samples) stager->MakeWindows(sample, windows);
    stager->AddUpdate(windows, /*averaged=*/false);
    for (Window* window : windows) schedule.StopAwaiting(*window);
    counts.samples_trained += windows.size();
    TIDEMILL_RETURN_IF_ERROR(Drain());
    return scored > 0 || windows.empty() ? sum / scored : runner.output().loss;
  }

  absl::StatusOr<size_t> ForgetDevices(const DeviceFilter& chosen) override {
    TIDEMILL_RETURN_IF_ERROR(Drain());
    const size_t before = devices.size();
    for (size_t place = before; place-- > 0;) {
      if (chosen(devices[place].latest.device)) Forget(devices[place]);
    }
    TIDEMILL_RETURN_IF_ERROR(TrainIfDue());
    return before - devices.size();
  }

  absl::StatusOr<size_t> AdoptDevices(Learner& donor, const DeviceFilter& chosen) override {
    auto* const other = dynamic_cast<OnlineLearner*>(&donor);
    if (other == nullptr || other == this) return absl::InvalidArgumentError("devices cannot come from that learner");
    return snapshot_.Adopt(other->snapshot_, chosen);
  }

  void ClearCounts() override {
    counts = {};
    LearnerStats stats;
    ReadStats(stats);
    counts.alerts = -stats.alerts;
    counts.samples_trained = -stats.samples_trained;
  }

  absl::Status ReadWeights(std::vector<float>& weights) override {
    TIDEMILL_RETURN_IF_ERROR(runner.ReadState(state_));
    weights = state_.averaged;
    return absl::OkStatus();
  }

  absl::Status AddToWeights(std::span<const float> change) override { return Reweigh(change, std::plus()); }

  absl::Status SetWeights(std::span<const float> weights) override {
    return Reweigh(weights, [](float /*own*/, float given) { return given; });
  }

  absl::StatusOr<NamedWeights> Export() override { return ExportWeights(*this); }
  absl::Status Import(const NamedWeights& weights) override { return ImportWeights(weights, *this); }

  void PutOffRehearsal() override { schedule.PutOffRehearsal(); }
  bool owes_rehearsal() const override { return training && schedule.owes(); }

  absl::Status Rehearse() override { return training && schedule.TakeOwedStep() ? Train() : absl::OkStatus(); }

  absl::Status BeginSnapshot() override { return snapshot_.Begin(); }
  absl::StatusOr<bool> ContinueSnapshot(size_t bytes, std::string& piece) override {
    return snapshot_.Continue(bytes, piece);
  }
  absl::Status Restore(const Compatibility& stored, const NextPiece& next) override {
    return snapshot_.Restore(stored, next);
  }

  bool failed() const override { return runner.failed(); }

  void ReadStats(LearnerStats& stats) const override {
    stats.samples = counts.samples;
    stats.labels = counts.labels;
    stats.missing_values = counts.missing_values;
    stats.samples_trained = schedule.samples_trained() + counts.samples_trained;
    stats.steps_shed = schedule.steps_shed();
    stats.devices = devices.size();
    stats.training = training;
    task->ReadStats(stats);
    stats.alerts += counts.alerts;
    runner.ReadStats(stats);
    stats.next_row_due = devices.earliest_due();
    stats.devices_expired = counts.devices_expired;
    stats.snapshot_bytes = snapshot_.EstimateBytes(stats.waiting_samples);
  }

 private:
  absl::Status Reweigh(std::span<const float> given, const auto& combine) {
    TIDEMILL_RETURN_IF_ERROR(runner.ReadState(state_));
    if (given.size() != state_.averaged.size() ||
        !std::ranges::all_of(given, [](float value) { return std::isfinite(value); })) {
      return absl::InvalidArgumentError(
          absl::StrCat("shared weights must be ", state_.averaged.size(), " finite numbers"));
    }
    for (std::vector<float>* own : {&state_.weights.dense, &state_.averaged}) {
      std::ranges::transform(*own, given, own->begin(), combine);
    }
    return runner.WriteState(state_, /*trusted=*/false);
  }

  DeviceState* FindToChange(const std::string& name) {
    DeviceState* const device = devices.Find(name);
    if (device != nullptr) devices.WillChange(*device);
    return device;
  }

  absl::Status Unknown(const std::string& name) const {
    return absl::NotFoundError(
        absl::StrCat("model ", options.schema.model, " has had no sample from device ", Quoted(name)));
  }

  std::string ProblemWith(const Sample& sample) const {
    std::string problem = ProblemWithSample(options.schema, sample);
    if (problem.empty() && options.schema.kind().sequence_network()) return sequences.ProblemWith(sample);
    const bool timeless = problem.empty() && resampler.in_use() && sample.when() == kNoTime;
    return timeless ? "with `resample` a sample needs a time: set the source's `time`" : problem;
  }

  void CopyInputs(const Sample& sample, Result& result) const {
    if (options.schema.sequence) return;
    result.inputs.resize(sample.values.size());
    std::ranges::transform(sample.values, result.inputs.begin(), UsableOrMissing);
  }

  // Starts the result and sets its outcome. Returns the device, or null if the sample is rejected.
  DeviceState* Admit(const Sample& sample, Result& result) {
    result.Clear();
    if (sample.device.size() <= kMaxNameBytes) result.device = sample.device;
    if (sample.id.size() <= kMaxNameBytes) result.id = sample.id;
    if (result.id.empty()) absl::StrAppend(&result.id, "#", fed);
    result.time = sample.when();
    result.outcome = Outcome::kRejected;
    if (std::string problem = ProblemWith(sample); !problem.empty()) {
      result.reason = std::move(problem);
      return nullptr;
    }
    DeviceState* device = FindToChange(sample.device);
    if (device == nullptr) {
      if (devices.size() >= static_cast<size_t>(options.max_devices)) {
        result.reason = absl::StrCat("the model has ", devices.size(), " devices already; raise max_devices");
        return nullptr;
      }
      device = &devices.Add(sample.device);
    }
    devices.NoteSample(*device);
    CopyInputs(sample, result);
    result.outcome =
        gate.Judge(sample, result.inputs, device->row ? resampler.RowOf(sample, *device->row) : sample.time, *device);
    return device;
  }

  absl::Status Train() {
    stager->AddUpdate(schedule.Choose(), /*averaged=*/true);
    return runner.Submit();
  }

  absl::Status TrainIfDue() {
    while (training && schedule.TakeDueStep()) TIDEMILL_RETURN_IF_ERROR(Train());
    return absl::OkStatus();
  }

  // After each entry that the runner is given.
  absl::Status GoOn() {
    TIDEMILL_RETURN_IF_ERROR(TrainIfDue());
    return runner.full() ? runner.Submit() : absl::OkStatus();
  }

  void Begin(const Sample& sample, const std::string& device, Result& result) const {
    result.Clear();
    result.device = device;
    result.id = sample.id;
    result.time = sample.when();
    CopyInputs(sample, result);
  }

  // Begins a result that no caller owns. It holds for as long as a step can take: two plans.
  Result& OwnResult(const Sample& sample, const std::string& device) {
    own_results_.resize(2 * StepRunner::kMostEntries + 1);
    Result& result = own_results_[own_results_used_++ % own_results_.size()];
    Begin(sample, device, result);
    return result;
  }

  // `closer` is the result that is to tell of the row, unless it is an empty one.
  absl::Status StepRow(const Sample& row, DeviceState& device, Result* closer) {
    Result& result = OwnResult(row, device.latest.device);
    if (closer != nullptr) {
      closer->row_time = result.time;
      closer->row_inputs = result.inputs;
    }
    stager->Stage({.sample = row, .device = device, .result = result, .closer = closer});
    return GoOn();
  }

  absl::StatusOr<Result> PredictFrom(const std::string& name, std::span<const Sample> history, int top_k) {
    if (history.size() > kMaxHistorySamples) {
      return absl::InvalidArgumentError(absl::StrCat("a history may have at most ", kMaxHistorySamples, " samples"));
    }
    TIDEMILL_RETURN_IF_ERROR(CheckEach(history, "history"));
    DeviceState device = NewDevice();
    const auto step = [&](const Sample& sample, bool /*empty*/) {
      stager->Stage({sample, device, OwnResult(sample, name), Staging::Use::kQuery});
      return runner.full() ? Drain() : absl::OkStatus();
    };
    Result reading;
    for (const Sample& sample : history) {
      reading.time = sample.when();
      reading.id = sample.id;
      CopyInputs(sample, reading);
      TIDEMILL_RETURN_IF_ERROR(
          device.row == nullptr
              ? step(sample, false)
              : resampler.Join(sample, reading, resampler.RowOf(sample, *device.row), *device.row, step));
    }
    if (device.row != nullptr) TIDEMILL_RETURN_IF_ERROR(resampler.Close(*device.row, step));
    TIDEMILL_RETURN_IF_ERROR(Drain());
    pool.ReturnSlot(device.slot);
    TIDEMILL_RETURN_IF_ERROR(FindNextTokens(device, top_k, device.latest));
    return std::move(device.latest);
  }

  // For a query.
  absl::Status FindNextTokens(const DeviceState& device, int top_k, Result& result) {
    constexpr int kFew = 5;
    return stager->FindNextTokens(device, top_k > 0 ? top_k : options.top_k > 0 ? options.top_k : kFew, result);
  }

  absl::Status CheckEach(std::span<const Sample> samples, const char* whole) const {
    for (size_t i = 0; i < samples.size(); ++i) {
      const std::string problem = ProblemWith(samples[i]);
      if (!problem.empty())
        return absl::InvalidArgumentError(absl::StrCat("sample ", i + 1, " of the ", whole, ": ", problem));
    }
    return absl::OkStatus();
  }

  absl::Status CheckBatch(std::span<const Sample> samples) const {
    if (options.schema.kind().sequence_network()) return CheckEach(samples, "batch");
    return absl::InvalidArgumentError(absl::StrCat(
        "model ", options.schema.model, R"( follows devices step by step; a batch needs sample = "sequence")"));
  }

  // So that finding the next tokens of a batch takes a few seconds at most.
  absl::Status CheckRanking(size_t samples) const {
    constexpr size_t kMostScores = size_t{1} << 27;
    const size_t known = stager->known_tokens();
    if (samples * known <= kMostScores) return absl::OkStatus();
    return absl::InvalidArgumentError(
        absl::StrCat("with ", known, " tokens to rank, a batch may have ", kMostScores / known, " samples"));
  }

  // Whether `samples` make one update.
  absl::Status CheckUpdate(std::span<const Sample> samples) const {
    TIDEMILL_RETURN_IF_ERROR(CheckBatch(samples));
    if (samples.empty()) return absl::InvalidArgumentError("the batch has no sample");
    if (options.top_k > 0) TIDEMILL_RETURN_IF_ERROR(CheckRanking(samples.size()));
    const Schema& schema = options.schema;
    const bool each_token = schema.task == TaskKind::kNextToken && schema.labels.empty();
    int64_t steps = 0;
    for (size_t i = 0; i < samples.size(); ++i) {
      const auto known = [](double value) { return !std::isnan(UsableOrMissing(value)); };
      if (!each_token && std::ranges::none_of(samples[i].label, known)) {
        return absl::InvalidArgumentError(absl::StrCat("sample ", i + 1, " of the batch has no label"));
      }
      steps += std::max<int64_t>(1, sequences.CountSteps(samples[i]));
    }
    const BackendOptions& shape = runner.shape();
    const int64_t room = shape.network.most_steps() / 4;  // about 2 GiB
    const int64_t most = each_token ? std::min<int64_t>(shape.max_windows, room / options.context) : room;
    if (steps <= most && std::ssize(samples) <= shape.max_windows) return absl::OkStatus();
    return absl::InvalidArgumentError(
        absl::StrCat("the batch has ", steps, " steps in all, and one update has room for ", most));
  }

  absl::Status AnswerEach(std::span<const Sample> samples, Staging::Use use, int top_k, Reusable<Result>& results) {
    TIDEMILL_RETURN_IF_ERROR(Drain());
    results.Resize(samples.size());
    std::vector<DeviceState> alone(samples.size());
    for (size_t i = 0; i < samples.size(); ++i) {
      alone[i] = NewDevice();
      Begin(samples[i], samples[i].device, results[i]);
      stager->Stage({samples[i], alone[i], results[i], use});
      if (runner.full()) TIDEMILL_RETURN_IF_ERROR(runner.Submit());
    }
    TIDEMILL_RETURN_IF_ERROR(Drain());
    for (size_t i = 0; i < samples.size(); ++i) {
      // Before its first label `regress` has nothing to say, but a training loop expects numbers.
      std::ranges::replace_if(results[i].values, [](double value) { return std::isnan(value); }, 0.0);
      if (top_k > 0 || use == Staging::Use::kQuery)
        TIDEMILL_RETURN_IF_ERROR(FindNextTokens(alone[i], top_k, results[i]));
    }
    return absl::OkStatus();
  }

  std::vector<Result> own_results_;
  size_t own_results_used_ = 0;
  TrainingState state_;  // while the weights are shared
  Snapshot snapshot_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Learner>> Learner::Create(const LearnerOptions& options) {
  TIDEMILL_RETURN_IF_ERROR(Check(options));
  TIDEMILL_ASSIGN_OR_RETURN(OpenedBackend opened, OpenBackend(options.backend, BackendOptionsFor(options)));
  Log(Severity::kInfo, absl::StrCat("model ", options.schema.model, " runs on ", opened.backend->name(), " (",
                                    opened.backend->description(), ")", opened.note.empty() ? "" : "; ", opened.note));
  return Create(options, std::move(opened.backend));
}

std::unique_ptr<Learner> Learner::Create(const LearnerOptions& options, std::unique_ptr<Backend> backend) {
  return std::make_unique<OnlineLearner>(options, std::move(backend));
}

}  // namespace tidemill
