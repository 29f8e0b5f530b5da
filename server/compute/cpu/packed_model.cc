#include "compute/cpu/packed_model.h"

#include <algorithm>
#include <cmath>
#include <functional>

namespace tidemill::cpu {
namespace {

// Even, so that no pair of bf16 lies in two strips; and transposed, they fill a cache line.
constexpr int kStripRows = kLineFloats;
constexpr size_t kSmallNetwork = 48'000;  // weights

int StripsInPanel(const PackedMatrix& matrix) { return (matrix.depth + kStripRows - 1) / kStripRows; }

}  // namespace

bool Conclude(double loss, double squares, StepOutput& output) {
  output.loss = static_cast<float>(loss);
  output.gradient_norm = static_cast<float>(std::sqrt(squares));
  output.updated = std::isfinite(output.loss) && std::isfinite(static_cast<float>(squares));
  return output.updated;
}

PackedModel::PackedModel(const Network& network, const Kernels& kernels, Precision precision)
    : network_(network), kernels_(kernels), bf16_(precision == Precision::kBf16 && kernels.multiply_pairs != nullptr) {
  const Layout layout(network);
  places_.resize(layout.size);
  // A row of a tensor is a column here.
  const auto place = [&](const Tensor& tensor, const PackedMatrix& matrix, int first_row, auto column_of) {
    uint32_t* next = &places_[tensor.offset];
    for (int row = 0; row < tensor.rows; ++row) {
      const int column = column_of(row);
      for (int i = 0; i < tensor.columns; ++i) *next++ = matrix.Index(first_row + i, column);
    }
  };
  const int hidden = network.hidden;
  const auto gate_column = [&](int row) {
    const int unit = row % hidden;
    return (unit / kernels.lanes * 4 + row / hidden) * kernels.lanes + unit % kernels.lanes;
  };
  const int gates = 4 * kernels.Pad(hidden);
  for (int layer = 0; layer < network.layers; ++layer) {
    const int inputs = network.input_size(layer);
    const int learnt = layer == 0 ? inputs - network.features : inputs;
    for (int direction = 0; direction < network.directions(); ++direction) {
      const Layout::Layer& tensors = (direction == 0 ? layout.layers : layout.reverse)[layer];
      const PackedMatrix input = Connect(2 + inputs, gates, learnt, direction).forward;
      place(tensors.bias_ih, input, 0, gate_column);
      place(tensors.bias_hh, input, 1, gate_column);
      place(tensors.weight_ih, input, 2, gate_column);
      place(tensors.weight_hh, Connect(hidden, gates, hidden, direction).forward, 0, gate_column);
    }
  }
  const auto place_dense = [&](const Tensor& weight, const Tensor& bias) {
    const PackedMatrix matrix = Connect(1 + weight.columns, kernels.Pad(weight.rows), weight.columns, -1).forward;
    place(bias, matrix, 0, std::identity());
    place(weight, matrix, 1, std::identity());
  };
  for (const Layout::Dense& layer : layout.dense) place_dense(layer.weight, layer.bias);
  if (network.outputs > 0) place_dense(layout.head_weight, layout.head_bias);

  for (AlignedFloats* buffer : {&weights_, &averaged_, &first_moment_, &second_moment_}) *buffer = AlignedFloats(size_);
  small_ = !network.sequences() && size_ <= kSmallNetwork;
  transposed_ = AlignedFloats(small_ ? 0 : transposed_size_);
  for (AlignedFloats* buffer : {&paired_weights_, &paired_averaged_}) *buffer = AlignedFloats(bf16_ ? size_ : 0);
}

const Connection& PackedModel::Connect(int depth, int columns, int learnt_inputs, int direction) {
  const int width = kPanelVectors * kernels_.lanes;
  const Connection connection{.forward = {size_, depth, columns, width, bf16_},
                              .backward = {transposed_size_, columns, kernels_.Pad(learnt_inputs), width, bf16_},
                              .learnt_inputs = learnt_inputs,
                              .first_strip = strips_,
                              .direction = direction};
  size_ += connection.forward.size();
  transposed_size_ += connection.backward.size();
  strips_ += connection.forward.panels() * StripsInPanel(connection.forward);
  return connections_.emplace_back(connection);
}

void PackedModel::Load(const TrainingState& state) {
  const auto pack = [this](const std::vector<float>& dense, AlignedFloats& packed) {
    for (size_t i = 0; i < places_.size(); ++i) *packed.at(places_[i]) = dense[i];
  };
  pack(state.weights.dense, weights_);
  pack(state.averaged, averaged_);
  average_is_weights_ = false;
  pack(state.first_moment.dense, first_moment_);
  pack(state.second_moment.dense, second_moment_);
  embedding_ = state.weights.embedding;
  embedding_first_moment_ = state.first_moment.embedding;
  embedding_second_moment_ = state.second_moment.embedding;
  updates_ = state.updates;
  ForEachStrip({}, [this](const Strip& strip) { Repack(strip); });
}

void PackedModel::Snapshot(TrainingState& state) const {
  const auto unpack = [this](const AlignedFloats& packed, std::vector<float>& dense) {
    dense.resize(places_.size());
    for (size_t i = 0; i < places_.size(); ++i) dense[i] = *packed.at(places_[i]);
  };
  unpack(weights_, state.weights.dense);
  unpack(average_is_weights_ ? weights_ : averaged_, state.averaged);
  unpack(first_moment_, state.first_moment.dense);
  unpack(second_moment_, state.second_moment.dense);
  state.weights.embedding = embedding_;
  state.first_moment.embedding = embedding_first_moment_;
  state.second_moment.embedding = embedding_second_moment_;
  state.updates = updates_;
}

std::optional<Share> PackedModel::ShareOf(int direction, Share thread) const {
  if (!network_.bidirectional || direction < 0 || thread.count % 2 == 1) return thread;
  if (thread.index % 2 != direction) return std::nullopt;
  return Share{thread.index / 2, thread.count / 2};
}

void PackedModel::ForEachStrip(Share thread, absl::FunctionRef<void(const Strip&)> job) const {
  for (const Connection& connection : connections_) {
    const std::optional<Share> share = ShareOf(connection.direction, thread);
    if (!share) continue;
    const PackedMatrix& matrix = connection.forward;
    const int in_panel = StripsInPanel(matrix), strips = matrix.panels() * in_panel;
    for (int strip = share->Begin(strips), end = share->End(strips); strip < end; ++strip) {
      const int panel = strip / in_panel, first_row = strip % in_panel * kStripRows;
      const int rows = std::min(kStripRows, matrix.depth - first_row);
      const size_t width = matrix.Width(panel);
      job({connection, connection.first_strip + strip, panel, first_row, rows, matrix.Start(panel) + first_row * width,
           rows * width});
    }
  }
}

void PackedModel::SquareGradient(const float* gradient, Share share, float* squares) const {
  ForEachStrip(share, [&](const Strip& strip) {
    squares[strip.index] = kernels_.sum_of_squares(gradient + strip.start, strip.size);
  });
}

UpdateRule PackedModel::BeginUpdate(const Optimizer& optimizer, float learning_rate, float averaging,
                                    double gradient_norm) {
  ++updates_;
  if (average_is_weights_ && averaging != 1) std::copy_n(weights_.at(0), size_, averaged_.at(0));
  average_is_weights_ = averaging == 1;
  const auto correction = [this](double beta) { return 1 - std::pow(beta, static_cast<double>(updates_)); };
  const bool adam = optimizer.kind == Optimizer::Kind::kAdamW;
  const double scale = optimizer.clip > 0 ? std::min(1.0, optimizer.clip / (gradient_norm + 1e-6)) : 1;
  return {.optimizer = optimizer,
          .gradient_scale = static_cast<float>(scale),
          .retained = 1 - learning_rate * optimizer.weight_decay,
          .step_size = static_cast<float>(adam ? learning_rate / correction(optimizer.beta1) : learning_rate),
          .second_scale = static_cast<float>(1 / std::sqrt(correction(optimizer.beta2))),
          .averaging = averaging};
}

void PackedModel::UpdateDense(const UpdateRule& rule, const float* gradient, Share share) {
  ForEachStrip(share, [&](const Strip& strip) {
    const size_t start = strip.start;
    kernels_.update(rule, {.count = strip.size,
                           .gradient = gradient + start,
                           .weights = weights_.at(start),
                           .first_moment = first_moment_.at(start),
                           .second_moment = second_moment_.at(start),
                           .averaged = average_is_weights_ ? nullptr : averaged_.at(start)});
    Repack(strip);
  });
}

void PackedModel::UpdateEmbedding(const UpdateRule& rule, int32_t token, const float* gradient) {
  const size_t count = network_.embedding;
  kernels_.update(rule, {.count = count,
                         .gradient = gradient,
                         .weights = &embedding_[token * count],
                         .first_moment = &embedding_first_moment_[token * count],
                         .second_moment = &embedding_second_moment_[token * count],
                         .averaged = nullptr});
}

void PackedModel::Repack(const Strip& strip) {
  if (!small_) Transpose(strip, transposed_.at(0));
  if (!bf16_) return;
  const PackedMatrix& matrix = strip.connection.forward;
  const int width = matrix.Width(strip.panel);
  const size_t start = matrix.Index(strip.first_row / 2, strip.panel * matrix.panel_width);
  kernels_.pair_rows(weights_.at(strip.start), width, strip.rows, width, paired_weights_.at(start), width);
  if (average_is_weights_) return;
  kernels_.pair_rows(averaged_.at(strip.start), width, strip.rows, width, paired_averaged_.at(start), width);
}

void PackedModel::TransposeInto(float* transposed) const {
  ForEachStrip({}, [&](const Strip& strip) { Transpose(strip, transposed); });
}

void PackedModel::Transpose(const Strip& strip, float* transposed) const {
  const PackedMatrix& from = strip.connection.forward;
  const PackedMatrix& to = strip.connection.backward;
  // The input that the strip's first row belongs to, among those that are learnt.
  const int first = strip.first_row - (from.depth - strip.connection.learnt_inputs), end = first + strip.rows;
  if (end <= 0) return;
  const float* rows = weights_.at(strip.start);
  int width = from.Width(strip.panel), column = strip.panel * from.panel_width;
  alignas(64) float pairs[kStripRows * kPanelVectors * kLineFloats / 2];
  if (bf16_) {
    // Transposed, pairs of columns are pairs of rows.
    kernels_.pair_columns(rows, width, strip.rows, width, pairs, width / 2);
    rows = pairs;
    width /= 2;
    column /= 2;
  }
  for (int input = std::max(first, 0), count = 0; input < end; input += count) {
    count = std::min(end - input, to.panel_width - input % to.panel_width);
    kernels_.transpose(rows + (input - first) * width, width, count, width, transposed + to.Index(column, input),
                       to.Width(input / to.panel_width));
  }
}

}  // namespace tidemill::cpu
