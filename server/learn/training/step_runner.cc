#include "learn/training/step_runner.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/status.h"
#include "learn/state/stored_weights.h"

namespace tidemill {
namespace {

// Predictions use the average of the weights over about this many updates, which cancels much of their noise.
constexpr double kAveragedUpdates = 50;

// Past these, a plan's sequences gain nothing from more company.
constexpr int64_t kEnoughSteps = 8192, kEnoughFloats = 1 << 21;

// A GPU is waited for once for so many of a checkpoint's LSTM states.
constexpr size_t kStatesInACopy = 1024;

}  // namespace

StepRunner::StepRunner(const LearnerOptions& options, Backend& backend, Shards& shards, Task& task,
                       IncidentWatch& watch, WindowPool& pool, const DeviceTable& devices)
    : model_(options.schema.model),
      shape_(BackendOptionsFor(options)),
      learning_rate_(options.training.learning_rate),
      backend_(backend),
      backend_name_(backend.name()),
      shards_(shards),
      devices_(devices),
      pool_(pool),
      guard_(model_, shape_),
      table_rows_(shape_.network),
      answerer_(options, task, watch, shards),
      most_entries_(MostEntries(options)),
      most_row_steps_(
          std::min({kEnoughSteps, kEnoughFloats / (shape_.network.features + 1), shape_.network.most_steps() / 2})),
      state_(shape_.network.state_size()) {}

Batch::Entry& StepRunner::AddRow(DeviceState& device, int32_t to, Result& result, bool counted) {
  Batch::Entry& entry = batch().Add(&device, result, counted);
  entry.row = static_cast<int32_t>(plan_.rows.size());
  entry.rows = 1;
  PredictionRow& row = plan_.rows.emplace_back();
  row.from = std::exchange(device.slot, to);
  row.to = to;
  row.previous = std::exchange(device.last_row, entry.row);
  return entry;
}

void StepRunner::JoinStream(StepFacts& facts) {
  facts.query = false;
  facts.ordinal = batch().stream_steps++;
  facts.place = rounds_.Step(devices_.size(), facts.hurried ? most_entries_ : 1);
  batch().ends_round = rounds_.ended();
  if (batch().ends_round) shards_.Hurry(facts.hurried);
}

void StepRunner::AddSequences(DeviceState& device, size_t rows, Result& result, bool counted) {
  for (const PredictionRow& row : std::span(plan_.rows).last(rows)) row_steps_ += row.length;
  Batch::Entry& entry = batch().Add(&device, result, counted);
  entry.row = static_cast<int32_t>(plan_.rows.size() - rows);
  entry.rows = static_cast<int32_t>(rows);
}

void StepRunner::AddRepeat(DeviceState* device, Result& result, bool counted) { batch().Add(device, result, counted); }

void StepRunner::SizeWindows(size_t windows) {
  plan_.window_features.swap(spare_features_);
  plan_.window_targets.swap(spare_targets_);
  plan_.window_features.resize(windows * shape_.window * shape_.network.features);
  plan_.window_targets.resize(windows * shape_.window * shape_.network.outputs);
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
  if (step.batch.entries().empty() && step.rows == 0 && !step.trains) return absl::OkStatus();
  if (finish_) finish_();

  table_rows_.WillTrain(plan_);
  TIDEMILL_RETURN_IF_ERROR(FinishCopies());
  plan_.slots = pool_.slots();
  const Nanos began = SteadyTime();
  TIDEMILL_RETURN_IF_ERROR(Watched(backend_.Submit(plan_)));
  (backend_.asynchronous() ? launch_time_ : compute_time_) += SteadyTime() - began - backend_.last_copy_time();
  copy_time_ += backend_.last_copy_time();
  ++submitted_;
  if (step.trains && !shape_.network.sequences()) {
    plan_.window_features.swap(spare_features_);
    plan_.window_targets.swap(spare_targets_);
  }
  plan_.Clear();
  row_steps_ = 0;
  pool_.PlanSubmitted();
  const absl::Status collected = CollectUntil(backend_.asynchronous() ? 1 : 0);
  batch().Begin(submitted_);
  return Watched(collected);
}

absl::Status StepRunner::Drain() {
  TIDEMILL_RETURN_IF_ERROR(Submit());
  return Watched(CollectUntil(0));
}

absl::Status StepRunner::CollectUntil(uint64_t left) {
  while (submitted_ - collected_ > (guard_.wants_to_act() ? 0 : left)) {
    const Nanos began = SteadyTime();
    TIDEMILL_ASSIGN_OR_RETURN(output_, backend_.Collect());
    const Nanos computed = SteadyTime();
    compute_time_ += computed - began;
    if (backend_.asynchronous()) gpu_wait_ += computed - began;

    Step& step = steps_[collected_++ % 2];
    answerer_.Answer(step.batch, output_.row_outputs, output_.row_outputs.size() / std::max<size_t>(step.rows, 1),
                     static_cast<int64_t>(updates_));
    answered_ += step.batch.counted;
    if (step.trains) guard_.Record(output_, step.trivial_loss);
    if (output_.updated) ++updates_;
    scoring_time_ += SteadyTime() - computed;
  }
  if (std::string name = backend_.name(); name != backend_name_) {
    Log(Severity::kError,
        absl::StrCat("model ", model_, " has moved from ", backend_name_, " to ", name, ": ", backend_.description()));
    backend_name_ = std::move(name);
  }
  return guard_.wants_to_act() ? guard_.Act(backend_) : absl::OkStatus();
}

absl::Status StepRunner::ReadState(TrainingState& state) {
  TIDEMILL_RETURN_IF_ERROR(Drain());
  return Watched(backend_.Snapshot(state));
}

absl::Status StepRunner::WriteState(const TrainingState& state, bool trusted) {
  TIDEMILL_RETURN_IF_ERROR(Drain());
  if (trusted) guard_.Trust(state);
  return Watched(backend_.Load(state));
}

absl::Status StepRunner::ReadRows(Table table, std::span<const int32_t> rows, std::span<float> values) {
  TIDEMILL_RETURN_IF_ERROR(Drain());
  return Watched(backend_.ReadRows(table, rows, values));
}

absl::Status StepRunner::WriteRows(Table table, std::span<const int32_t> rows, std::span<const float> values) {
  TIDEMILL_RETURN_IF_ERROR(Drain());
  return Watched(table_rows_.Write(table, rows, values, backend_));
}

absl::Status StepRunner::Transfer(Archive& archive, const Renamings& names, const LearnerOptions& options,
                                  uint64_t samples) {
  TrainingState state;
  TIDEMILL_RETURN_IF_ERROR(Watched(backend_.Snapshot(state)));
  TransferWeights(archive, names, options, state);
  guard_.Transfer(archive, names, options);
  archive(updates_planned_, updates_);
  rounds_.Transfer(archive, samples);
  return archive.reading() && archive.ok() ? Watched(backend_.Load(state)) : absl::OkStatus();
}

void StepRunner::TransferState(Archive& archive, int32_t& slot) {
  bool has_state = slot != kZeroState;
  archive(has_state);
  if (!has_state) return;
  if (archive.reading()) slot = pool_.TakeSlot();
  if (state_.empty()) return;
  if (!archive.reading()) copies_.push_back({slot, &archive.output(), archive.output().size()});
  archive.Each(state_);
  if (!archive.reading()) return;
  if (slot != first_unwritten_ + std::ssize(unwritten_) / std::ssize(state_) ||
      unwritten_.size() == kStatesInACopy * state_.size())
    WriteStates();
  if (unwritten_.empty()) first_unwritten_ = slot;
  unwritten_.insert(unwritten_.end(), state_.begin(), state_.end());
}

void StepRunner::WriteStates() {
  if (!unwritten_.empty()) written_.Update(backend_.WriteSlots(first_unwritten_, unwritten_));
  unwritten_.clear();
}

absl::Status StepRunner::FinishCopies() {
  WriteStates();
  if (copies_.empty() && !table_rows_.due()) return Watched(written_);
  TIDEMILL_RETURN_IF_ERROR(Watched(CollectUntil(0)));
  for (size_t begin = 0; begin < copies_.size(); begin += kStatesInACopy) {
    const auto some = std::span(copies_).subspan(begin, std::min(kStatesInACopy, copies_.size() - begin));
    copied_slots_.clear();
    for (const Copy& copy : some) copied_slots_.push_back(copy.slot);
    copied_states_.resize(some.size() * state_.size());
    TIDEMILL_RETURN_IF_ERROR(Watched(backend_.GatherSlots(copied_slots_, copied_states_)));
    for (size_t i = 0; i < some.size(); ++i) {
      std::memcpy(some[i].bytes->data() + some[i].offset, &copied_states_[i * state_.size()],
                  std::span(state_).size_bytes());
    }
  }
  copies_.clear();
  return Watched(table_rows_.WriteDue(backend_));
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
  stats.parallel_time = shards_.time() + gpu_wait_;
  stats.threads = static_cast<int>(shards_.size());
}

}  // namespace tidemill
