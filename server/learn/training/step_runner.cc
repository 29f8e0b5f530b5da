#include "learn/training/step_runner.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "base/extend.h"
#include "base/status.h"
#include "learn/state/stored_weights.h"

namespace tidemill {
namespace {

// Predictions use the average of the weights over about this many updates, which cancels much of their noise.
constexpr double kAveragedUpdates = 50;

// Past these, a plan's sequences gain nothing from more company.
constexpr int64_t kEnoughSteps = 8192, kEnoughFloats = 1 << 21;

}  // namespace

StepRunner::StepRunner(const LearnerOptions& options, std::unique_ptr<Backend> backend, Task& task,
                       IncidentWatch& watch, WindowPool& pool)
    : model_(options.schema.model),
      shape_(BackendOptionsFor(options)),
      learning_rate_(options.training.learning_rate),
      repeats_(options.forecast_every == Cadence()),
      backend_(std::move(backend)),
      backend_name_(backend_->name()),
      task_(task),
      watch_(watch),
      pool_(pool),
      guard_(model_, shape_),
      table_rows_(shape_.network),
      most_row_steps_(
          std::min({kEnoughSteps, kEnoughFloats / (shape_.network.features + 1), shape_.network.most_steps() / 2})),
      state_(shape_.network.state_size()) {}

StepRunner::Row StepRunner::AddRow(DeviceState& device, int32_t to, Result& result, bool counted, Result* closer) {
  const auto row = static_cast<int32_t>(plan_.rows.size());
  plan_.rows.push_back({device.slot, to, device.last_plan == submitted_ ? device.last_row : kNoRow});
  device.slot = to;
  device.watch->Prefetch();
  device.last_row = row;
  device.last_plan = submitted_;
  gathering().entries.push_back({&device, &result, row, 1, counted, closer});
  return {Extend(plan_.row_features, shape_.network.features), Extend(plan_.row_tokens, shape_.network.tokens)};
}

void StepRunner::AddSequences(DeviceState& device, size_t rows, Result& result, bool counted) {
  for (const PredictionRow& row : std::span(plan_.rows).last(rows)) row_steps_ += row.length;
  const auto first = static_cast<int32_t>(plan_.rows.size() - rows);
  gathering().entries.push_back({&device, &result, first, static_cast<int32_t>(rows), counted, nullptr});
}

void StepRunner::AddRepeat(DeviceState* device, Result& result, bool counted) {
  gathering().entries.push_back({device, &result, kNoRow, 0, counted, nullptr});
}

void StepRunner::PlanUpdate(double trivial_loss, bool averaged) {
  gathering().trivial_loss = trivial_loss;
  const auto updates = static_cast<double>(++updates_planned_);
  plan_.learning_rate = static_cast<float>(learning_rate_ * guard_.caution());
  // A young model improves too fast for a long average.
  plan_.averaging = averaged ? static_cast<float>(1 / std::min<double>(1 + updates / 8, kAveragedUpdates)) : 1;
}

absl::Status StepRunner::Submit() {
  Step& step = gathering();
  step.trains = !plan_.windows.empty();
  step.rows = plan_.rows.size();
  if (step.entries.empty() && step.rows == 0 && !step.trains) return absl::OkStatus();

  table_rows_.WillTrain(plan_);
  TIDEMILL_RETURN_IF_ERROR(FinishCopies());
  plan_.slots = pool_.slots();
  const Nanos began = SteadyTime();
  TIDEMILL_RETURN_IF_ERROR(Watched(backend_->Submit(plan_)));
  (backend_->asynchronous() ? launch_time_ : compute_time_) += SteadyTime() - began - backend_->last_copy_time();
  copy_time_ += backend_->last_copy_time();
  ++submitted_;
  plan_.Clear();
  row_steps_ = 0;
  pool_.PlanSubmitted();
  return Watched(CollectUntil(backend_->asynchronous() ? 1 : 0));
}

absl::Status StepRunner::Drain() {
  TIDEMILL_RETURN_IF_ERROR(Submit());
  return Watched(CollectUntil(0));
}

absl::Status StepRunner::CollectUntil(uint64_t left) {
  while (submitted_ - collected_ > (guard_.wants_to_act() ? 0 : left)) {
    const Nanos began = SteadyTime();
    TIDEMILL_ASSIGN_OR_RETURN(output_, backend_->Collect());
    const Nanos computed = SteadyTime();
    compute_time_ += computed - began;

    Step& step = steps_[collected_++ % 2];
    for (const Entry& entry : step.entries) Finish(entry, output_.row_outputs.size() / std::max<size_t>(step.rows, 1));
    step.entries.clear();
    if (step.trains) guard_.Record(output_, step.trivial_loss);
    if (output_.updated) ++updates_;
    scoring_time_ += SteadyTime() - computed;
  }
  if (std::string name = backend_->name(); name != backend_name_) {
    Log(Severity::kError,
        absl::StrCat("model ", model_, " has moved from ", backend_name_, " to ", name, ": ", backend_->description()));
    backend_name_ = std::move(name);
  }
  return guard_.wants_to_act() ? guard_.Act(*backend_) : absl::OkStatus();
}

void StepRunner::Finish(const Entry& entry, size_t width) {
  Result& result = *entry.result;
  result.model_step = static_cast<int64_t>(updates_);
  if (entry.row != kNoRow) {
    task_.Answer(output_.row_outputs.subspan(entry.row * width, entry.rows * width), *entry.device, result);
    Watch(entry);
    task_.Remember(result, *entry.device);
    AllowForMissed(*entry.device, result);
    watch_.HoldToLimits(result, *entry.device->watch);
    if (entry.closer != nullptr) {
      entry.closer->loss = result.loss;
      entry.closer->anomaly = result.anomaly;
      entry.closer->alert = result.alert;
      if (!repeats_) task_.Recall(*entry.device, *entry.closer);
      if (!repeats_) AllowForMissed(*entry.device, *entry.closer);
    }
  } else if (entry.device != nullptr) {
    result.model_step = entry.device->latest.model_step;
    if (repeats_) task_.Recall(*entry.device, result);
    if (repeats_) AllowForMissed(*entry.device, result);
  }
  if (entry.counted) ++answered_;
}

void StepRunner::Watch(const Entry& entry) {
  Result& result = *entry.result;
  WatchState& state = *entry.device->watch;
  values_ = result.inputs;
  errors_.assign(values_.size(), kMissing);
  task_.ReadErrors(values_, errors_);
  // Only a `resample` row with no reading is a step of the stream that has no id.
  const bool unread = state.device != nullptr && !entry.counted && result.id.empty();
  const bool empty = unread && std::ranges::all_of(result.inputs, [](double value) { return std::isnan(value); });
  watch_.Score({result, values_, errors_, empty, /*quiet=*/unread && !empty}, state);
}

void StepRunner::AllowForMissed(const DeviceState& device, Result& result, double missed) const {
  if (missed == 0 && !device.watch->lacks_input) return;
  task_.AllowForMissed(device, [&](size_t input) { return missed + watch_.Overdue(*device.watch, input); }, result);
}

absl::Status StepRunner::ReadState(TrainingState& state) {
  TIDEMILL_RETURN_IF_ERROR(Drain());
  return Watched(backend_->Snapshot(state));
}

absl::Status StepRunner::WriteState(const TrainingState& state, bool trusted) {
  TIDEMILL_RETURN_IF_ERROR(Drain());
  if (trusted) guard_.Trust(state);
  return Watched(backend_->Load(state));
}

absl::Status StepRunner::ReadRows(Table table, std::span<const int32_t> rows, std::span<float> values) {
  TIDEMILL_RETURN_IF_ERROR(Drain());
  return Watched(backend_->ReadRows(table, rows, values));
}

absl::Status StepRunner::WriteRows(Table table, std::span<const int32_t> rows, std::span<const float> values) {
  TIDEMILL_RETURN_IF_ERROR(Drain());
  return Watched(table_rows_.Write(table, rows, values, *backend_));
}

absl::Status StepRunner::Transfer(Archive& archive, const Renamings& names, const LearnerOptions& options) {
  TrainingState state;
  TIDEMILL_RETURN_IF_ERROR(Watched(backend_->Snapshot(state)));
  TransferWeights(archive, names, options, state);
  guard_.Transfer(archive, names, options);
  archive(updates_planned_, updates_);
  return archive.reading() && archive.ok() ? Watched(backend_->Load(state)) : absl::OkStatus();
}

void StepRunner::TransferState(Archive& archive, int32_t& slot) {
  bool has_state = slot != kZeroState;
  archive(has_state);
  if (!has_state) return;
  if (archive.reading()) slot = pool_.TakeSlot();
  if (state_.empty()) return;
  if (!archive.reading()) copies_.push_back({slot, &archive.output(), archive.output().size()});
  archive.Each(state_);
  if (archive.reading()) written_.Update(backend_->WriteSlots(slot, state_));
}

absl::Status StepRunner::FinishCopies() {
  if (copies_.empty() && !table_rows_.due()) return Watched(written_);
  TIDEMILL_RETURN_IF_ERROR(Watched(CollectUntil(0)));
  for (const auto [slot, bytes, offset] : copies_) {
    TIDEMILL_RETURN_IF_ERROR(Watched(backend_->ReadSlots(slot, state_)));
    std::memcpy(bytes->data() + offset, state_.data(), std::span(state_).size_bytes());
  }
  copies_.clear();
  return Watched(table_rows_.WriteDue(*backend_));
}

void StepRunner::ReadStats(LearnerStats& stats) const {
  stats.backend = backend_name_;
  stats.steps = updates_;
  stats.steps_skipped = guard_.steps_skipped();
  stats.divergences = guard_.divergences();
  stats.copy_time = copy_time_;
  stats.launch_time = launch_time_;
  stats.compute_time = compute_time_;
  stats.scoring_time = scoring_time_;
}

}  // namespace tidemill
