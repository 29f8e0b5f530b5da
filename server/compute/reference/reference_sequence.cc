#include "compute/reference/reference_sequence.h"

#include <algorithm>
#include <cmath>

namespace tidemill {

std::span<float> ReferenceTables::Row(Table table, int32_t token) {
  const size_t width = network_.table_width(table);
  const auto [row, is_new] = rows_.try_emplace({table, token}, 3 * width);
  if (is_new) InitialRow(table, seed_, token, std::span(row->second).first(width));
  return row->second;
}

const std::vector<double>& ReferenceSequence::Forward(int length, const float* features, const int32_t* tokens,
                                                      std::vector<int32_t> scored) {
  length_ = length;
  tokens_.assign(tokens, tokens + static_cast<size_t>(length) * network().tokens);
  scored_ = std::move(scored);
  std::vector<Vector> steps;
  for (int step = 0; step < length; ++step, features += network().features) {
    Vector& x = steps.emplace_back(features, features + network().features);
    for (int i = 0; i < network().tokens; ++i) {
      const std::span<const float> row = tables_.Row(Table::kEmbedding, *tokens++).first(network().embedding);
      x.insert(x.end(), row.begin(), row.end());
    }
  }
  for (int layer = 0; layer < network().layers; ++layer) steps = LayerForward(layer, steps);

  tops_ = {Pool(steps)};
  for (const Layout::Dense& layer : layout().dense) {
    Vector y(layer.bias.rows);
    Affine(layer.weight, layer.bias, tops_.back(), y);
    for (double& each : y) each = std::max(each, 0.0);  // which keeps NaN
    tops_.push_back(std::move(y));
  }

  const Vector& top = tops_.back();
  outputs_.resize(network().outputs);
  Affine(layout().head_weight, layout().head_bias, top, outputs_);
  for (const int32_t token : scored_) {
    const std::span<const float> row = tables_.Row(Table::kOutput, token);
    double& score = outputs_.emplace_back(row[top.size()]);
    for (size_t j = 0; j < top.size(); ++j) score += row[j] * top[j];
  }
  return outputs_;
}

std::vector<ReferenceSequence::Vector> ReferenceSequence::LayerForward(int layer, const std::vector<Vector>& inputs) {
  std::vector<Vector> outputs(length_);
  for (int direction = 0; direction < network().directions(); ++direction) {
    Vector h(network().hidden);
    Vector c(network().hidden);
    for (int turn = 0; turn < length_; ++turn) {
      const int step = StepOf(direction, turn);
      const Cell& cell =
          cells_[{layer, direction}].emplace_back(CellForward(Tensors(layer, direction), inputs[step], h, c));
      h = cell.h;
      c = cell.c;
      outputs[step].insert(outputs[step].end(), h.begin(), h.end());
    }
  }
  return outputs;
}

ReferenceSequence::Vector ReferenceSequence::Pool(const std::vector<Vector>& steps) {
  Vector pooled(static_cast<size_t>(network().directions()) * network().hidden);
  if (length_ == 0) return pooled;
  for (int unit = 0; unit < pooled.size(); ++unit) {
    int taken = StepOf(unit / network().hidden, length_ - 1);
    if (network().pooling == Pooling::kMax) {
      taken = 0;
      for (int step = 1; step < length_; ++step) {
        if (steps[step][unit] > steps[taken][unit] || std::isnan(steps[step][unit])) taken = step;
      }
    }
    pooled_steps_.push_back(taken);
    pooled[unit] = steps[taken][unit];
  }
  return pooled;
}

double ReferenceSequence::Backpropagate(const float* targets, double weight, ReferenceGradient& gradient) const {
  gradient.dense.resize(layout().size);
  double loss = 0;
  Vector dy;
  if (network().loss == Loss::kSampledSoftmax) {
    std::vector<float> first_only(scored_.size());
    first_only.front() = 1;
    loss = WeightedLoss(Loss::kCrossEntropy, outputs_, first_only.data(), weight, dy);
    dy = ScoresBackward(dy, gradient);
  } else {
    loss = WeightedLoss(network().loss, outputs_, targets, weight, dy);
    dy = AffineBackward(layout().head_weight, layout().head_bias, tops_.back(), dy, gradient.dense);
  }
  for (size_t layer = layout().dense.size(); layer-- > 0;) {
    for (size_t j = 0; j < dy.size(); ++j) dy[j] = tops_[layer + 1][j] > 0 ? dy[j] : 0;
    dy = AffineBackward(layout().dense[layer].weight, layout().dense[layer].bias, tops_[layer], dy, gradient.dense);
  }

  std::vector<Vector> slopes(length_, Vector(dy.size()));
  for (size_t unit = 0; unit < pooled_steps_.size(); ++unit) slopes[pooled_steps_[unit]][unit] = dy[unit];
  for (int layer = network().layers - 1; layer >= 0; --layer) slopes = LayerBackward(layer, slopes, gradient.dense);
  for (size_t step = 0; step < length_; ++step) {
    EmbeddingBackward(tokens_.data() + step * network().tokens, slopes[step], gradient);
  }
  return loss;
}

ReferenceSequence::Vector ReferenceSequence::ScoresBackward(const Vector& dy, ReferenceGradient& gradient) const {
  const Vector& top = tops_.back();
  Vector dtop(top.size());
  for (size_t k = 0; k < scored_.size(); ++k) {
    const std::span<const float> row = tables_.Row(Table::kOutput, scored_[k]);
    Vector& sums = gradient.output.try_emplace(scored_[k], top.size() + 1).first->second;
    for (size_t j = 0; j < top.size(); ++j) {
      sums[j] += dy[k] * top[j];
      dtop[j] += dy[k] * row[j];
    }
    sums.back() += dy[k];
  }
  return dtop;
}

std::vector<ReferenceSequence::Vector> ReferenceSequence::LayerBackward(int layer, const std::vector<Vector>& slopes,
                                                                        Vector& gradient) const {
  std::vector<Vector> below(length_, Vector(network().input_size(layer)));
  for (int direction = 0; direction < network().directions(); ++direction) {
    Later later;
    for (int turn = length_ - 1; turn >= 0; --turn) {
      const int step = StepOf(direction, turn);
      const Vector dx = CellBackward(Tensors(layer, direction), cells_.at({layer, direction})[turn],
                                     &slopes[step][static_cast<size_t>(direction) * network().hidden], later, gradient);
      for (size_t j = 0; j < dx.size(); ++j) below[step][j] += dx[j];
    }
  }
  return below;
}

}  // namespace tidemill
