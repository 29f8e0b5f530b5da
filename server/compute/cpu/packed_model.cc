#include "compute/cpu/packed_model.h"

#include <algorithm>
#include <cmath>
#include <functional>

namespace tidemill::cpu {

bool Conclude(double loss, double squares, StepOutput& output) {
  output.loss = static_cast<float>(loss);
  output.gradient_norm = static_cast<float>(std::sqrt(squares));
  output.updated = std::isfinite(output.loss) && std::isfinite(static_cast<float>(squares));
  return output.updated;
}

PackedModel::PackedModel(const Network& network, const Kernels& kernels) : network_(network), kernels_(kernels) {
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
  transposed_ = AlignedFloats(transposed_size_);
}

const Connection& PackedModel::Connect(int depth, int columns, int learnt_inputs, int direction) {
  const int width = kPanelVectors * kernels_.lanes;
  const Connection connection{.forward = {size_, depth, columns, width},
                              .backward = {transposed_size_, columns, kernels_.Pad(learnt_inputs), width},
                              .learnt_inputs = learnt_inputs,
                              .first_panel = panels_,
                              .direction = direction};
  size_ += connection.forward.size();
  transposed_size_ += connection.backward.size();
  panels_ += connection.forward.panels();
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
  for (const Connection& connection : connections_) {
    for (int panel = 0; panel < connection.forward.panels(); ++panel) Transpose(connection, panel);
  }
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

void PackedModel::ForEachPanel(Share thread, absl::FunctionRef<void(const Connection&, int)> job) const {
  for (const Connection& connection : connections_) {
    const std::optional<Share> share = ShareOf(connection.direction, thread);
    if (!share) continue;
    const int panels = connection.forward.panels();
    for (int panel = share->Begin(panels); panel < share->End(panels); ++panel) job(connection, panel);
  }
}

void PackedModel::SquareGradient(const float* gradient, Share share, float* squares) const {
  ForEachPanel(share, [&](const Connection& connection, int panel) {
    const PackedMatrix& matrix = connection.forward;
    squares[connection.first_panel + panel] = kernels_.sum_of_squares(
        gradient + matrix.Start(panel), static_cast<size_t>(matrix.depth) * matrix.Width(panel));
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
  ForEachPanel(share, [&](const Connection& connection, int panel) {
    const PackedMatrix& matrix = connection.forward;
    const size_t start = matrix.Start(panel);
    kernels_.update(rule, {.count = static_cast<size_t>(matrix.depth) * matrix.Width(panel),
                           .gradient = gradient + start,
                           .weights = weights_.at(start),
                           .first_moment = first_moment_.at(start),
                           .second_moment = second_moment_.at(start),
                           .averaged = average_is_weights_ ? nullptr : averaged_.at(start)});
    Transpose(connection, panel);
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

void PackedModel::Transpose(const Connection& connection, int panel) {
  const PackedMatrix& from = connection.forward;
  const PackedMatrix& to = connection.backward;
  const int column = panel * from.panel_width;
  for (int input = 0; input < connection.learnt_inputs; input += to.panel_width) {
    kernels_.transpose(weights_.at(from.Index(from.depth - connection.learnt_inputs + input, column)),
                       from.Width(panel), std::min(to.panel_width, connection.learnt_inputs - input), from.Width(panel),
                       transposed_.at(to.Index(column, input)), to.Width(input / to.panel_width));
  }
}

}  // namespace tidemill::cpu
