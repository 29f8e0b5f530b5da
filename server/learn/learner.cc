#include "learn/learner.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>

#include "base/limits.h"
#include "base/log.h"
#include "base/status.h"
#include "compute/open_backend.h"
#include "learn/forecast_task.h"
#include "learn/label_task.h"
#include "learn/snapshot.h"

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
      Advance(sample, *device, result, /*counted=*/true, nullptr);
    } else {
      OpenRow& row = *device->row;
      const auto step = [&](const Sample& made, bool empty) {
        return StepRow(made, *device, empty ? nullptr : &result);
      };
      TIDEMILL_RETURN_IF_ERROR(resampler.Join(sample, result, resampler.RowOf(sample, row), row, step));
      devices.SetDue(*device, resampler.Due(sample, row));
      runner.AddRepeat(device, result);
    }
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

  absl::StatusOr<Result> Predict(const std::string& name, std::span<const Sample> history) override {
    TIDEMILL_RETURN_IF_ERROR(Drain());
    if (!history.empty()) return PredictFrom(name, history);
    const DeviceState* const device = devices.Find(name);
    if (device == nullptr) return Unknown(name);
    if (!device->stepped()) return absl::NotFoundError("the first row of " + Quoted(name) + " has not closed yet");
    return device->latest;
  }

  void PutOffRehearsal() override { schedule.PutOffRehearsal(); }
  bool owes_rehearsal() const override { return training && schedule.owes(); }

  absl::Status Rehearse() override {
    return training && schedule.TakeOwedStep() ? runner.Submit(schedule.Choose()) : absl::OkStatus();
  }

  absl::Status BeginSnapshot() override { return snapshot_.Begin(); }
  absl::StatusOr<bool> ContinueSnapshot(size_t bytes, std::string& piece) override {
    return snapshot_.Continue(bytes, piece);
  }
  absl::Status Restore(const Description& stored, const NextPiece& next) override {
    return snapshot_.Restore(stored, next);
  }

  bool failed() const override { return runner.failed(); }

  void ReadStats(LearnerStats& stats) const override {
    stats.samples = counts.samples;
    stats.labels = counts.labels;
    stats.missing_values = counts.missing_values;
    stats.samples_trained = schedule.samples_trained();
    stats.steps_shed = schedule.steps_shed();
    stats.devices = devices.size();
    stats.training = training;
    task->ReadStats(stats);
    runner.ReadStats(stats);
    stats.next_row_due = devices.earliest_due();
    stats.devices_expired = counts.devices_expired;
    stats.snapshot_bytes = snapshot_.EstimateBytes(stats.waiting_samples);
  }

 private:
  DeviceState* FindToChange(const std::string& name) {
    DeviceState* const device = devices.Find(name);
    if (device != nullptr) devices.WillChange(*device);
    return device;
  }

  void Forget(DeviceState& device) {
    devices.WillChange(device);
    task->Forget(device);
    CloseWindow(device);
    pool.ReturnSlot(device.slot);
    devices.Remove(device);
  }

  absl::Status Unknown(const std::string& name) const {
    return absl::NotFoundError(
        absl::StrCat("model ", options.schema.model, " has had no sample from device ", Quoted(name)));
  }

  std::string ProblemWith(const Sample& sample) const {
    std::string problem = ProblemWithSample(options.schema, sample);
    const bool timeless = problem.empty() && resampler.in_use() && sample.when() == kNoTime;
    return timeless ? "with `resample` a sample needs a time: set the source's `time`" : problem;
  }

  static void CopyInputs(const Sample& sample, Result& result) {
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

  void Advance(const Sample& sample, DeviceState& device, Result& result, bool counted, Result* closer) {
    counts.missing_values += std::ranges::count_if(result.inputs, [](double value) { return std::isnan(value); });
    int32_t to = device.slot;
    if (device.window == nullptr) {
      // First windows differ in length, or devices that report together would all complete theirs at once.
      const int length = options.training.window;
      device.window_room = device.slot == kZeroState ? length - static_cast<int>(device.serial % length) : length;
      device.window = &pool.Open(device.slot);
      device.window->awaited = 1;
      to = pool.TakeSlot();
    }
    Window& window = *device.window;
    pool.WillChange(window);
    const StepRunner::Row row = runner.AddRow(device, to, result, counted, closer);
    const auto readings = Encode(sample, result, training, device, row);
    const size_t kept = encoder.kept_size();
    encoder.Keep(row.features, std::span(window.inputs).subspan(window.length * kept, kept));
    std::ranges::copy(row.tokens, window.tokens.begin() + window.length * std::ssize(row.tokens));
    ++window.length;
    task->Observe({sample, result, readings, &window, training}, device);
    if (--device.window_room == 0) CloseWindow(device);
  }

  std::span<const InputReading> Encode(const Sample& sample, const Result& result, bool learn, DeviceState& device,
                                       const StepRunner::Row& row) {
    encoder.Tokenize(sample, row.tokens);
    const double spacings = device.clock.Advance(result.time);
    return encoder.Encode(result.inputs, result.time, spacings, learn, device.serial, device.inputs, row.features);
  }

  void CloseWindow(DeviceState& device) {
    if (device.window != nullptr) schedule.StopAwaiting(*std::exchange(device.window, nullptr));
  }

  absl::Status TrainIfDue() {
    while (training && schedule.TakeDueStep()) TIDEMILL_RETURN_IF_ERROR(runner.Submit(schedule.Choose()));
    return absl::OkStatus();
  }

  // After each entry that the runner is given.
  absl::Status GoOn() {
    TIDEMILL_RETURN_IF_ERROR(TrainIfDue());
    return runner.full() ? runner.Submit() : absl::OkStatus();
  }

  // Begins a result that no caller owns. It holds for as long as a step can take: two plans.
  Result& OwnResult(const Sample& sample, const std::string& device) {
    own_results_.resize(2 * kPlanEntries + 1);
    Result& result = own_results_[own_results_used_++ % own_results_.size()];
    result.Clear();
    result.device = device;
    result.id = sample.id;
    result.time = sample.when();
    CopyInputs(sample, result);
    return result;
  }

  // `closer` is the result that is to tell of the row, unless it is an empty one.
  absl::Status StepRow(const Sample& row, DeviceState& device, Result* closer) {
    Result& result = OwnResult(row, device.latest.device);
    if (closer != nullptr) {
      closer->row_time = result.time;
      closer->row_inputs = result.inputs;
    }
    Advance(row, device, result, /*counted=*/false, closer);
    return GoOn();
  }

  absl::StatusOr<Result> PredictFrom(const std::string& name, std::span<const Sample> history) {
    if (history.size() > kMaxHistorySamples) {
      return absl::InvalidArgumentError(absl::StrCat("a history may have at most ", kMaxHistorySamples, " samples"));
    }
    for (size_t i = 0; i < history.size(); ++i) {
      const std::string problem = ProblemWith(history[i]);
      if (!problem.empty())
        return absl::InvalidArgumentError(absl::StrCat("sample ", i + 1, " of the history: ", problem));
    }
    DeviceState device = NewDevice();
    const int32_t slot = pool.TakeSlot();
    const auto step = [&](const Sample& sample, bool /*empty*/) {
      Result& result = OwnResult(sample, name);
      const StepRunner::Row row = runner.AddRow(device, slot, result, /*counted=*/false);
      task->Observe({sample, result, Encode(sample, result, false, device, row), nullptr, false}, device);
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
    pool.ReturnSlot(slot);
    return std::move(device.latest);
  }

  static constexpr size_t kPlanEntries = 256;

  std::vector<Result> own_results_;
  size_t own_results_used_ = 0;
  Snapshot snapshot_;
};

}  // namespace

LearnerParts::LearnerParts(const LearnerOptions& given, std::unique_ptr<Backend> backend)
    : options(given),
      gate(given.schema),
      resampler(given),
      encoder(given),
      pool(BackendOptionsFor(given), encoder.kept_size()),
      schedule(pool, given),
      task(given.schema.task == TaskKind::kForecast ? MakeForecastTask(given, schedule)
                                                    : MakeLabelTask(given, schedule)),
      runner(given, std::move(backend), encoder, *task, pool),
      devices([this] { return NewDevice(); }) {
  pool.SetTruthSize(task->truth_size());
}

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
