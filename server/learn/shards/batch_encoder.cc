#include "learn/shards/batch_encoder.h"

#include "learn/devices/prefetch.h"

namespace tidemill {
namespace {

// About how long one core takes, which decides only how many share the work.
constexpr Nanos kEncodeRow = 60, kEncodeInput = 5, kTeachVote = 10;

constexpr size_t kEncodeAhead = 6;  // entries

}  // namespace

std::span<float* const> BatchEncoder::TruthsOf(size_t row) const {
  const size_t begin = row == 0 ? 0 : rows_[row - 1].truths_end;
  return std::span(truths_).subspan(begin, rows_[row].truths_end - begin);
}

void BatchEncoder::Prefetch(const Batch::Entry& entry) const {
  if (entry.row == kNoRow || entry.facts.query) return;
  tidemill::Prefetch(entry.device->inputs.columns().bytes());
  PrefetchBytes(rows_[entry.row].kept, encoder_.kept_size() * sizeof(int16_t));
  for (const float* truth : TruthsOf(entry.row)) PrefetchBytes(truth, encoder_.inputs() * sizeof(float));
}

void BatchEncoder::EncodeRow(Batch& batch, Seat seat, std::span<float> features) {
  const Batch::Entry& entry = batch.entries()[seat.entry];
  InputStates& states = entry.device->inputs;
  InputEncoder::Work& work = own_[seat.shard].work;
  const Readings readings = batch.readings(entry.row);
  encoder_.Encode(entry.result->inputs, entry.result->time, entry.facts.spacings, states, features, readings, work);
  if (entry.facts.query) return;
  encoder_.KeepUnscaled(states, work, {rows_[entry.row].kept, encoder_.kept_size()});
  if (!entry.facts.training) return;
  for (const InputEncoder::JumpOutcome& outcome : work.outcomes) jumps_.Post(seat, outcome);
  for (size_t input = 0; input < states.size() && encoder_.takes_votes(); ++input)
    votes_[input * rows_.size() + entry.row] = {states.last(input), work.changes[input], states.scale(input)};
}

void BatchEncoder::KeepRow(Batch& batch, size_t row, std::span<const float> features) const {
  if (rows_[row].kept == nullptr) return;
  encoder_.KeepScaled(features, {rows_[row].kept, encoder_.kept_size()});
  for (float* truth : TruthsOf(row)) task_.WriteTruth(batch.readings(row), truth);
}

void BatchEncoder::TeachFleet(const Batch& batch, size_t shards) {
  jumps_.Empty(shards, [this](const InputEncoder::JumpOutcome& outcome) { encoder_.Teach(outcome); });
  if (!encoder_.takes_votes()) {
    for (size_t input = 0; input < encoder_.inputs() && batch.ends_round; ++input) encoder_.EndRound(input);
    return;
  }
  shards_.Split(encoder_.inputs(), kTeachVote * std::ssize(rows_), [&](size_t /*shard*/, size_t begin, size_t end) {
    for (size_t input = begin; input < end; ++input) {
      for (const Batch::Entry& entry : batch.entries()) {
        if (entry.facts.training) encoder_.Teach(input, entry.device->serial, votes_[input * rows_.size() + entry.row]);
      }
      if (batch.ends_round) encoder_.EndRound(input);
    }
  });
}

void BatchEncoder::Encode(Batch& batch, size_t features, StepPlan& plan) {
  if (rows_.empty()) return;
  const size_t inputs = encoder_.inputs();
  plan.row_features.resize(rows_.size() * features);
  batch.SizeReadings(rows_.size(), inputs);
  if (encoder_.takes_votes()) votes_.resize(std::max(votes_.size(), rows_.size() * inputs));
  const auto each = static_cast<Nanos>((kEncodeRow + kEncodeInput * inputs) * rows_.size() / batch.devices());
  const size_t used = shards_.Run(batch.devices(), each, [&](size_t shard, size_t shards) {
    std::vector<uint32_t>& list = own_[shard].entries;
    batch.ListShard(shard, shards, list);
    for (size_t i = 0; i < list.size(); ++i) {
      if (i + kEncodeAhead < list.size()) Prefetch(batch.entries()[list[i + kEncodeAhead]]);
      if (const int32_t row = batch.entries()[list[i]].row; row != kNoRow)
        EncodeRow(batch, {shard, list[i]}, std::span(plan.row_features).subspan(row * features, features));
    }
    // Apart from that, since a wide read of what has just been written in pieces stalls.
    for (const uint32_t entry : list) {
      if (const int32_t row = batch.entries()[entry].row; row != kNoRow)
        KeepRow(batch, row, std::span(plan.row_features).subspan(row * features, features));
    }
  });
  TeachFleet(batch, used);
  rows_.clear();
  truths_.clear();
}

}  // namespace tidemill
