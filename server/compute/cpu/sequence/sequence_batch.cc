#include "compute/cpu/sequence/sequence_batch.h"

#include <algorithm>

#include "compute/cpu/kernels/row_buffer.h"

namespace tidemill::cpu {
namespace {

// The inputs' share of the gates does not wait for the step before, so it is taken this many rows ahead: enough to
// reuse its weights, and few enough that the gates are still in cache when their step comes.
constexpr int kInputRows = 48;

}  // namespace

SequenceBatch::SequenceBatch(const PackedModel& model, int sequences, int steps, bool training)
    : model_(model), units_(model.kernels().Pad(model.network().hidden)), first_rows_(steps + 2) {
  const Network& network = model.network();
  const size_t rows = sequences + steps;
  const auto set_ones = [rows](Rows inputs) {
    for (size_t row = 0; row < rows; ++row) std::fill_n(inputs[row], 2, 1.0F);
    return inputs;
  };
  Rows inputs = set_ones(Allocate(rows, SpreadStride(2 + network.input_size(0))));
  for (int layer = 0; layer < network.layers; ++layer) {
    Rows h = Allocate(rows, SpreadStride(kLineFloats + units_));
    h.first += kLineFloats;
    layers_.push_back({.inputs = inputs,
                       .gates = Allocate(rows, SpreadStride(4 * units_)),
                       .c = Allocate(rows, units_),
                       .tanh_c = Allocate(rows, units_),
                       .h = h});
    inputs = set_ones({h.first - 2, h.stride});
  }
  outputs_ = Allocate(rows, model.head().forward.columns);
  sequences_.reserve(sequences);
  if (!training) return;
  dh_ = Allocate(rows, units_);
  dc_ = Allocate(sequences, units_);
  embedding_slopes_ = Allocate(rows, model.input(0).backward.columns);
}

Rows SequenceBatch::Allocate(size_t rows, size_t stride) {
  return {buffers_.emplace_back(rows * stride).at(0), stride};
}

void SequenceBatch::Begin(std::span<const Sequence> sequences) {
  sequences_.assign(sequences.begin(), sequences.end());
  const auto before = [](Sequence a, Sequence b) { return a.length != b.length ? a.length > b.length : a.id < b.id; };
  if (!std::ranges::is_sorted(sequences_, before)) std::ranges::sort(sequences_, before);
  longest_ = sequences_.front().length;
  int running = static_cast<int>(sequences_.size());
  first_rows_[1] = running;
  for (int step = 0; step < longest_; ++step) {
    while (sequences_[running - 1].length <= step) --running;
    first_rows_[step + 2] = first_rows_[step + 1] + running;
  }
  steps_ = Row(0, longest_) - Row(0, 0);
}

void SequenceBatch::SetStart(int sequence, const float* state) {
  const int hidden = model_.network().hidden;
  for (const Layer& layer : layers_) {
    std::copy_n(state, hidden, layer.h[sequence]);
    std::copy_n(state + hidden, hidden, layer.c[sequence]);
    // An earlier batch may have left NaN here.
    std::fill(layer.c[sequence] + hidden, layer.c[sequence] + units_, 0.0F);
    state += 2 * hidden;
  }
}

void SequenceBatch::GetState(int row, float* state) const {
  const int hidden = model_.network().hidden;
  for (const Layer& layer : layers_) {
    state = std::copy_n(layer.h[row], hidden, state);
    state = std::copy_n(layer.c[row], hidden, state);
  }
}

void SequenceBatch::SetInput(int row, const float* features, const int32_t* tokens) {
  const Network& network = model_.network();
  float* next = std::copy_n(features, network.features, layers_.front().inputs[row] + 2);
  for (int i = 0; i < network.tokens; ++i) next = std::copy_n(model_.Embedding(tokens[i]), network.embedding, next);
}

CellRows SequenceBatch::Cells(const Layer& layer, int step) const {
  const int row = Row(0, step);
  return {.rows = Running(step),
          .units = units_,
          .gates = layer.gates[row],
          .gate_stride = layer.gates.stride,
          .c_before = layer.c[Row(0, step - 1)],
          .c = layer.c[row],
          .tanh_c = layer.tanh_c[row],
          .h = layer.h[row],
          .h_stride = layer.h.stride};
}

void SequenceBatch::Forward(const float* weights) {
  const Kernels& kernels = model_.kernels();
  const int first = Row(0, 0);
  for (int index = 0; index < layers_.size(); ++index) {
    const Layer& layer = layers_[index];
    for (int step = 0, ready = 0; step < longest_; ++step) {
      if (step == ready) {
        const int row = Row(0, step);
        while (ready < longest_ && Row(0, ready) - row < kInputRows) ++ready;
        Multiply(kernels, Row(0, ready) - row, layer.inputs.From(row), model_.input(index).forward, weights,
                 Write::kReplace, layer.gates.From(row));
      }
      Multiply(kernels, Running(step), layer.h.From(Row(0, step - 1)), model_.recurrent(index).forward, weights,
               Write::kAdd, layer.gates.From(Row(0, step)));
      kernels.cell_forward(Cells(layer, step));
    }
  }
  Multiply(kernels, steps_, HeadInputs().From(first), model_.head().forward, weights, Write::kReplace,
           outputs_.From(first));
}

void SequenceBatch::Backward(const float* weights) {
  const Kernels& kernels = model_.kernels();
  const int first = Row(0, 0);
  Multiply(kernels, steps_, outputs_.From(first), model_.head().backward, weights, Write::kReplace, dh_.From(first));
  for (int index = static_cast<int>(layers_.size()) - 1; index >= 0; --index) {
    const Layer& layer = layers_[index];
    std::fill(dc_[0], dc_[sequences_.size()], 0.0F);
    for (int step = longest_ - 1; step >= 0; --step) {
      kernels.cell_backward(Cells(layer, step), dh_[Row(0, step)], dc_[0]);
      if (step == 0) break;
      Multiply(kernels, Running(step), layer.gates.From(Row(0, step)), model_.recurrent(index).backward, weights,
               Write::kAdd, dh_.From(Row(0, step - 1)));
    }
    Multiply(kernels, steps_, layer.gates.From(first), model_.input(index).backward, weights, Write::kReplace,
             (index == 0 ? embedding_slopes_ : dh_).From(first));
  }
}

void SequenceBatch::WeightGradient(Share share, Write write, float* gradient) const {
  const Kernels& kernels = model_.kernels();
  const int first = Row(0, 0);
  MultiplyTransposed(kernels, steps_, HeadInputs().From(first), outputs_.From(first), share, write,
                     model_.head().forward, gradient);
  for (int index = 0; index < layers_.size(); ++index) {
    const Layer& layer = layers_[index];
    MultiplyTransposed(kernels, steps_, layer.inputs.From(first), layer.gates.From(first), share, write,
                       model_.input(index).forward, gradient);
    // While no sequence ends, each row lies the same distance after the h that fed it: one product covers them all.
    for (int step = 0, end = 1; step < longest_; step = end++) {
      while (end < longest_ && Running(end - 1) == Running(step - 1)) ++end;
      MultiplyTransposed(kernels, Row(0, end) - Row(0, step), layer.h.From(Row(0, step - 1)),
                         layer.gates.From(Row(0, step)), share, step == 0 ? write : Write::kAdd,
                         model_.recurrent(index).forward, gradient);
    }
  }
}

}  // namespace tidemill::cpu
