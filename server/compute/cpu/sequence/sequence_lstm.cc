#include "compute/cpu/sequence/sequence_lstm.h"

#include <algorithm>

namespace tidemill::cpu {
namespace {

// Going by token costs two more copies of each row of gates, which is about as much as this many more inputs.
constexpr int64_t kCopyCost = 24;

void Fill(Rows rows, int begin, int end, float value) { std::fill(rows[begin], rows[end], value); }

}  // namespace

SequenceLstm::SequenceLstm(const PackedModel& model, SparseTable& embedding, ThreadTeam& team)
    : model_(model),
      network_(model.network()),
      kernels_(model.kernels()),
      embedding_(embedding),
      team_(team),
      units_(kernels_.Pad(network_.hidden)),
      may_go_by_token_(network_.features == 0 && network_.tokens == 1 && network_.embedding > kCopyCost),
      layers_(network_.layers) {}

void SequenceLstm::Reserve(size_t sequences, size_t steps, bool training) {
  for (int index = 0; index < network_.layers; ++index) {
    layers_[index].inputs.Fit(steps, SpreadStride(2 + network_.input_size(index)));
    for (Pass& pass : std::span(layers_[index].passes).first(network_.directions())) {
      pass.gates.Fit(steps, SpreadStride(4 * units_));
      pass.c.Fit(steps, units_);
      pass.tanh_c.Fit(steps, units_);
      if (!training) continue;
      pass.h_before.Fit(steps, SpreadStride(units_));
      pass.input_slopes.Fit(steps, SpreadStride(model_.input(index).backward.columns));
    }
  }
  const size_t tokens = may_go_by_token_ ? steps : 0;
  for (Direction& own : std::span(directions_).first(network_.directions())) {
    own.by_token.Fit(std::min<size_t>(tokens, network_.vocabulary), SpreadStride(4 * units_));
    for (RowBuffer* buffer :
         {&own.h, &own.dh, &own.dc, &own.zeros, &own.largest, &own.largest_steps, &own.pooled_slopes}) {
      buffer->Fit(sequences, units_);
    }
  }
  distinct_.Reset(tokens);
  ReserveFor(tokens, token_places_);
  ReserveFor(steps + 1, first_rows_);
  ReserveFor(steps, origins_);
  ReserveFor(steps * network_.tokens, input_tokens_);
}

void SequenceLstm::Forward(const LstmBatch& batch) {
  batch_ = batch;
  weights_ = batch.training ? model_.weights() : model_.averaged();
  LayOut();
  ChooseInputs();
  team_.Run(batch.threads, true, [&](int thread) { GatherInputs({thread, batch.threads}); });
  for (int layer = 0; layer < network_.layers; ++layer) {
    ForEachDirection([&](int direction, Share share) {
      const int first = share.Begin(InputRows(layer));
      Multiply(kernels_, share.End(InputRows(layer)) - first, layers_[layer].inputs.From(first),
               model_.input(layer, direction).forward, weights_, Write::kReplace,
               InputGates(layer, direction).From(first));
    });
    ForEachDirection([&](int direction, Share share) { Recur(layer, direction, share); });
  }
}

void SequenceLstm::Backward(Write write, float* gradient) {
  for (int layer = network_.layers - 1; layer >= 0; --layer) {
    ForEachDirection([&](int direction, Share share) { RecurBackward(layer, direction, share); });
    if (ByToken(layer)) ForEachDirection([&](int direction, Share share) { SumByToken(direction, share); });
    ForEachDirection([&](int direction, Share share) { MultiplyBackward(layer, direction, share, write, gradient); });
  }
  if (network_.tokens == 0) return;
  team_.Run(batch_.threads, true, [&](int thread) { AddEmbeddingGradient({thread, batch_.threads}); });
}

void SequenceLstm::LayOut() {
  longest_ = batch_.sequences.front().length;
  first_rows_.assign(1, 0);
  origins_.clear();
  for (int step = 0; step < longest_; ++step) {
    for (const WholeSequence& sequence : batch_.sequences) {
      if (sequence.length <= step) break;
      origins_.push_back(sequence.first_step + step);
    }
    first_rows_.push_back(static_cast<int>(origins_.size()));
  }
  steps_ = first_rows_.back();
}

void SequenceLstm::ChooseInputs() {
  by_token_ = false;
  if (may_go_by_token_) {
    distinct_.Reset(steps_);
    token_places_.clear();
    for (const int32_t origin : origins_) token_places_.push_back(distinct_.Add(batch_.tokens[origin]));
    const auto repeats = static_cast<int64_t>(steps_ - distinct_.tokens().size());
    by_token_ = repeats * network_.embedding > steps_ * kCopyCost;
  }
  if (by_token_) {
    // Any step of a token stands for all. No place is past its row, so none overwrites a row still to be read.
    for (int row = 0; row < steps_; ++row) origins_[token_places_[row]] = origins_[row];
    origins_.resize(distinct_.tokens().size());
  }
  input_tokens_.clear();
  for (int i = 0; i < network_.tokens; ++i) {
    for (const size_t origin : origins_) input_tokens_.push_back(batch_.tokens[origin * network_.tokens + i]);
  }
}

void SequenceLstm::GatherInputs(Share share) {
  const Rows inputs = layers_.front().inputs;
  const int begin = share.Begin(InputRows(0));
  const int end = share.End(InputRows(0));
  const size_t features = network_.features;
  for (int row = begin; row < end; ++row) {
    std::copy_n(batch_.features + origins_[row] * features, features, std::fill_n(inputs[row], 2, 1.0F));
  }
  for (size_t i = 0; i < network_.tokens; ++i) {
    embedding_.ReadWeights(std::span(input_tokens_).subspan(i * origins_.size() + begin, end - begin),
                           {inputs[begin] + 2 + features + i * network_.embedding, inputs.stride});
  }
}

void SequenceLstm::ForEachDirection(absl::FunctionRef<void(int, Share)> job) {
  team_.Run(batch_.threads, true, [&](int thread) {
    for (int direction = 0; direction < network_.directions(); ++direction) {
      if (const auto share = model_.ShareOf(direction, {thread, batch_.threads})) job(direction, *share);
    }
  });
}

int SequenceLstm::FirstSequence(Share share) const {
  int sequence = 0;
  for (int steps = share.Begin(steps_); steps > 0; ++sequence) steps -= batch_.sequences[sequence].length;
  return sequence;
}

SequenceLstm::Live SequenceLstm::LiveAt(int direction, int step, int begin, int end) const {
  const int before = direction == 0 ? step - 1 : step + 1;
  end = std::clamp(Running(step), begin, end);
  return {.begin = begin,
          .carried = std::clamp(Running(before), begin, end),
          .end = end,
          .row = first_rows_[step],
          .row_before = first_rows_[std::max(before, 0)]};
}

CellRows SequenceLstm::Cells(int layer, int direction, const Live& live, int begin, int end) const {
  const Pass& pass = layers_[layer].passes[direction];
  const Direction& own = directions_[direction];
  return {.rows = end - begin,
          .units = units_,
          .gates = pass.gates[live.row + begin],
          .gate_stride = pass.gates.stride,
          .c_before = begin < live.carried ? pass.c[live.row_before + begin] : own.zeros[0],
          .c = pass.c[live.row + begin],
          .tanh_c = pass.tanh_c[live.row + begin],
          .h = own.h[begin],
          .h_stride = own.h.stride};
}

Rows SequenceLstm::InputGates(int layer, int direction) const {
  return ByToken(layer) ? directions_[direction].by_token : layers_[layer].passes[direction].gates;
}

void SequenceLstm::Recur(int layer, int direction, Share share) {
  const Pass& pass = layers_[layer].passes[direction];
  const Direction& own = directions_[direction];
  const int begin = FirstSequence(share);
  const int end = FirstSequence({share.index + 1, share.count});
  if (begin == end) return;
  Fill(own.h, begin, end, 0);
  Fill(own.largest, begin, end, -2);  // below any h
  const int length = batch_.sequences[begin].length;
  for (int turn = 0; turn < length; ++turn) {
    const int step = direction == 0 ? turn : length - 1 - turn;
    const Live live = LiveAt(direction, step, begin, end);
    for (int i = begin; i < live.end; ++i) {
      const int row = live.row + i;
      if (ByToken(layer)) std::copy_n(own.by_token[token_places_[row]], 4 * units_, pass.gates[row]);
      if (batch_.training) std::copy_n(own.h[i], units_, pass.h_before[row]);
    }
    Multiply(kernels_, live.carried - begin, own.h.From(begin), model_.recurrent(layer, direction).forward, weights_,
             Write::kAdd, pass.gates.From(live.row + begin));
    kernels_.cell_forward(Cells(layer, direction, live, begin, live.carried));
    kernels_.cell_forward(Cells(layer, direction, live, live.carried, live.end));
    PassUp(layer, direction, step, live);
  }
}

void SequenceLstm::PassUp(int layer, int direction, int step, const Live& live) {
  const Direction& own = directions_[direction];
  if (layer + 1 < network_.layers) {
    for (int i = live.begin; i < live.end; ++i) {
      float* const inputs = layers_[layer + 1].inputs[live.row + i];
      if (direction == 0) std::fill_n(inputs, 2, 1.0F);
      std::copy_n(own.h[i], network_.hidden, inputs + 2 + direction * network_.hidden);
    }
  } else if (network_.pooling == Pooling::kMax) {
    kernels_.keep_largest(own.h[live.begin], step, (live.end - live.begin) * own.h.stride, own.largest[live.begin],
                          own.largest_steps[live.begin]);
  }
}

void SequenceLstm::GetPooled(int sequence, float* pooled) const {
  for (const Direction& own : std::span(directions_).first(network_.directions())) {
    const RowBuffer& kept = network_.pooling == Pooling::kMax ? own.largest : own.h;
    pooled =
        std::copy_n(batch_.sequences[sequence].length > 0 ? kept[sequence] : own.zeros[0], network_.hidden, pooled);
  }
}

void SequenceLstm::SetPooledSlopes(int sequence, const float* slopes) {
  for (int direction = 0; direction < network_.directions(); ++direction) {
    // The padding keeps the zeros that it was made with.
    std::copy_n(slopes + direction * network_.hidden, network_.hidden, directions_[direction].pooled_slopes[sequence]);
  }
}

void SequenceLstm::RecurBackward(int layer, int direction, Share share) {
  const Pass& pass = layers_[layer].passes[direction];
  const Direction& own = directions_[direction];
  const int begin = FirstSequence(share);
  const int end = FirstSequence({share.index + 1, share.count});
  if (begin == end) return;
  const bool from_final_state = layer + 1 == network_.layers && network_.pooling == Pooling::kLast;
  std::copy_n(from_final_state ? own.pooled_slopes[begin] : own.zeros[0], (end - begin) * own.dh.stride, own.dh[begin]);
  Fill(own.dc, begin, end, 0);
  const int length = batch_.sequences[begin].length;
  for (int turn = length - 1; turn >= 0; --turn) {
    const int step = direction == 0 ? turn : length - 1 - turn;
    const Live live = LiveAt(direction, step, begin, end);
    TakeFromAbove(layer, direction, step, live);
    kernels_.cell_backward(Cells(layer, direction, live, begin, live.carried), own.dh[begin], own.dc[begin]);
    kernels_.cell_backward(Cells(layer, direction, live, live.carried, live.end), own.dh[live.carried],
                           own.dc[live.carried]);
    Multiply(kernels_, live.carried - begin, pass.gates.From(live.row + begin),
             model_.recurrent(layer, direction).backward, model_.transposed(), Write::kReplace, own.dh.From(begin));
  }
}

void SequenceLstm::TakeFromAbove(int layer, int direction, int step, const Live& live) {
  const Direction& own = directions_[direction];
  if (layer + 1 < network_.layers) {
    for (const Pass& above : std::span(layers_[layer + 1].passes).first(network_.directions())) {
      for (int i = live.begin; i < live.end; ++i) {
        kernels_.add_scaled(above.input_slopes[live.row + i] + direction * network_.hidden, 1, network_.hidden,
                            own.dh[i]);
      }
    }
  } else if (network_.pooling == Pooling::kMax) {
    kernels_.add_where_largest(own.pooled_slopes[live.begin], own.largest_steps[live.begin], step,
                               (live.end - live.begin) * own.dh.stride, own.dh[live.begin]);
  }
}

void SequenceLstm::SumByToken(int direction, Share share) {
  const Rows gates = layers_.front().passes[direction].gates;
  const Rows sums = directions_[direction].by_token;
  for (int row = 0, met = 0; row < steps_; ++row) {
    const int place = token_places_[row];
    const bool first = place == met;
    if (first) ++met;
    if (place % share.count != share.index) continue;
    if (first) {
      std::copy_n(gates[row], 4 * units_, sums[place]);
    } else {
      kernels_.add_scaled(gates[row], 1, 4 * units_, sums[place]);
    }
  }
}

void SequenceLstm::MultiplyBackward(int layer, int direction, Share share, Write write, float* gradient) {
  const Pass& pass = layers_[layer].passes[direction];
  // Every sequence starts from zeros, which add nothing: forward at the first step, and in reverse at the last.
  const int skipped = direction == 0 ? Running(0) : 0;
  MultiplyTransposed(kernels_, steps_ - Running(direction == 0 ? 0 : longest_ - 1), pass.h_before.From(skipped),
                     pass.gates.From(skipped), share, write, model_.recurrent(layer, direction).forward, gradient);

  const Connection& input = model_.input(layer, direction);
  const Rows slopes = InputGates(layer, direction);
  MultiplyTransposed(kernels_, InputRows(layer), layers_[layer].inputs, slopes, share, write, input.forward, gradient);
  const int first = share.Begin(InputRows(layer));
  Multiply(kernels_, share.End(InputRows(layer)) - first, slopes.From(first), input.backward, model_.transposed(),
           Write::kReplace, pass.input_slopes.From(first));
}

void SequenceLstm::AddEmbeddingGradient(Share share) {
  for (size_t row = 0; row < origins_.size(); ++row) {
    for (size_t i = 0; i < network_.tokens; ++i) {
      for (const Pass& pass : std::span(layers_.front().passes).first(network_.directions())) {
        embedding_.AddGradient(input_tokens_[i * origins_.size() + row],
                               pass.input_slopes[row] + i * network_.embedding, 1, share);
      }
    }
  }
}

}  // namespace tidemill::cpu
