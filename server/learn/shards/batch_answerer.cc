#include "learn/shards/batch_answerer.h"

#include <algorithm>
#include <cmath>

#include "learn/devices/prefetch.h"

namespace tidemill {
namespace {

constexpr size_t kFetchedOutputs = 16;  // of a result; the processor foresees the rest

// About how long one core takes, which decides only how many share the work.
Nanos TimeToAnswer(const Schema& schema) {
  const size_t inputs = schema.kind().sequence_network() ? 0 : schema.inputs.size();
  return static_cast<Nanos>(200 + 30 * inputs + (schema.horizon > 1 ? 200 : 30) * schema.outputs());
}

}  // namespace

BatchAnswerer::BatchAnswerer(const LearnerOptions& options, Task& task, IncidentWatch& watch, Shards& shards)
    : repeats_(options.forecast_every == Cadence()),
      entry_time_(TimeToAnswer(options.schema)),
      task_(task),
      watch_(watch),
      shards_(shards),
      own_(shards.size()) {}

void BatchAnswerer::Answer(Batch& batch, std::span<const float> outputs, size_t width, int64_t updates) {
  const std::vector<Batch::Entry>& entries = batch.entries();
  if (entries.empty()) return;
  batch_ = &batch;
  outputs_ = outputs;
  width_ = width;
  updates_ = updates;
  if (task_.answers_in_order()) {
    for (const Batch::Entry& entry : entries) {
      if (entry.row != kNoRow)
        task_.Answer(outputs.subspan(entry.row * width, entry.rows * width), *entry.device, *entry.result);
    }
  }
  const size_t used =
      shards_.Run(batch.devices(), entry_time_ * std::ssize(entries) / static_cast<Nanos>(batch.devices()),
                  [this](size_t shard, size_t shards) { AnswerShard(shard, shards); });
  task_.Merge(used, batch.ends_round);
  watch_.Merge(used);
}

size_t BatchAnswerer::EndOfChunk(Own& own, size_t begin, size_t most) const {
  if (most == 1) return begin + 1;
  own.chunk_of.resize(std::max(own.chunk_of.size(), batch_->devices()));
  const size_t chunk = ++own.chunks, last = std::min(begin + most, own.entries.size());
  size_t end = begin;
  while (end < last && std::exchange(own.chunk_of[batch_->place(own.entries[end])], chunk) != chunk) ++end;
  return end;
}

void BatchAnswerer::Prefetch(const Own& own, size_t at) const {
  for (int stage = 0; stage < kPrefetchStages; ++stage) {
    const size_t ahead = at + kPrefetchStages - stage;
    if (ahead >= own.entries.size()) continue;
    const Batch::Entry& entry = batch_->entries()[own.entries[ahead]];
    if (entry.row == kNoRow) continue;
    const Result& latest = entry.device->latest;
    if (stage == 0) PrefetchOne(&latest);
    if (stage == 1) {
      for (const auto* list : {&latest.inputs, &latest.values, &latest.lower, &latest.upper}) tidemill::Prefetch(*list);
      tidemill::Prefetch(latest.forecast_times);
      for (const auto* list : {&entry.result->values, &entry.result->lower, &entry.result->upper})
        PrefetchBytes(list->data(), std::min(list->capacity(), kFetchedOutputs) * sizeof(double));
    }
    own.task->Prefetch(*entry.device, stage);
    watch_.PrefetchToScore(*entry.device->watch, stage);
  }
}

Answering BatchAnswerer::AnsweringOf(Seat seat, size_t slot) const {
  const Batch::Entry& entry = batch_->entries()[seat.entry];
  return {outputs_.subspan(entry.row * width_, entry.rows * width_),
          *entry.device,
          *entry.result,
          entry.facts,
          batch_->readings(entry.row),
          seat,
          slot};
}

void BatchAnswerer::AnswerShard(size_t shard, size_t shards) {
  Own& own = own_[shard];
  if (own.task == nullptr) own.task = task_.NewShard(shard);
  batch_->ListShard(shard, shards, own.entries);
  const size_t most = own.task->chunk_size();
  for (size_t begin = 0, end = 0; begin < own.entries.size(); begin = end) {
    end = EndOfChunk(own, begin, most);
    size_t slots = 0;
    for (size_t at = begin; at < end; ++at) {
      Prefetch(own, at);
      const uint32_t entry = own.entries[at];
      if (batch_->entries()[entry].row != kNoRow) own.task->Prepare(AnsweringOf({shard, entry}, slots++));
    }
    for (size_t at = begin, slot = 0; at < end; ++at) {
      const Batch::Entry& entry = batch_->entries()[own.entries[at]];
      entry.result->model_step = updates_;
      if (entry.row != kNoRow) {
        FinishStep({shard, own.entries[at]}, slot++);
      } else if (entry.device != nullptr) {
        FinishRepeat(entry);
      }
    }
  }
}

void BatchAnswerer::FinishStep(Seat seat, size_t slot) {
  Own& own = own_[seat.shard];
  const Batch::Entry& entry = batch_->entries()[seat.entry];
  DeviceState& device = *entry.device;
  Result& result = *entry.result;
  own.values = result.inputs;
  own.errors.assign(own.values.size(), kMissing);
  own.task->Answer(AnsweringOf(seat, slot), own.values, own.errors);

  // Only a `resample` row with no reading is a step of the stream that has no id.
  const bool unread = device.watch->device != nullptr && !entry.counted && result.id.empty();
  const bool empty = unread && std::ranges::all_of(result.inputs, [](double value) { return std::isnan(value); });
  watch_.Score({result, own.values, own.errors, empty, /*quiet=*/unread && !empty, seat}, *device.watch);
  own.task->Remember(result, device);
  AllowForMissed(device, result);
  watch_.HoldToLimits(result, *device.watch, seat);
  if (entry.closer == nullptr) return;
  entry.closer->loss = result.loss;
  entry.closer->anomaly = result.anomaly;
  entry.closer->alert = result.alert;
  if (repeats_) return;
  task_.Recall(device, *entry.closer);
  AllowForMissed(device, *entry.closer);
}

void BatchAnswerer::FinishRepeat(const Batch::Entry& entry) const {
  entry.result->model_step = entry.device->latest.model_step;
  if (!repeats_) return;
  task_.Recall(*entry.device, *entry.result);
  AllowForMissed(*entry.device, *entry.result);
}

void BatchAnswerer::AllowForMissed(const DeviceState& device, Result& result, double missed) const {
  if (missed == 0 && !device.watch->lacks_input) return;
  task_.AllowForMissed(device, [&](size_t input) { return missed + watch_.Overdue(*device.watch, input); }, result);
}

}  // namespace tidemill
