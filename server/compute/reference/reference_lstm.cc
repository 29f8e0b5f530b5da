#include "compute/reference/reference_lstm.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace tidemill {
namespace {

double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

// Each returns one step's loss and sets its derivative by each output in `slope`, which starts as zeros.

double RegressionLoss(Loss kind, const std::vector<double>& outputs, const float* targets, std::vector<double>& slope) {
  double loss = 0;
  for (size_t k = 0; k < outputs.size(); ++k) {
    if (std::isnan(targets[k])) continue;
    const double error = outputs[k] - targets[k];
    if (kind == Loss::kHuber && std::abs(error) > kHuberDelta) {
      loss += kHuberDelta * (std::abs(error) - kHuberDelta / 2);
      slope[k] = std::copysign(kHuberDelta, error);
    } else {
      loss += error * error / 2;
      slope[k] = error;
    }
  }
  return loss;
}

double LogisticLoss(const std::vector<double>& logits, const float* targets, std::vector<double>& slope) {
  double loss = 0;
  for (size_t k = 0; k < logits.size(); ++k) {
    if (std::isnan(targets[k])) continue;
    loss += std::max(logits[k], 0.0) - logits[k] * targets[k] + std::log1p(std::exp(-std::abs(logits[k])));
    slope[k] = Sigmoid(logits[k]) - targets[k];
  }
  return loss;
}

double CrossEntropyLoss(const std::vector<double>& logits, const float* targets, std::vector<double>& slope) {
  if (std::any_of(targets, targets + logits.size(), [](float target) { return std::isnan(target); })) return 0;
  const double largest = std::ranges::max(logits);
  double sum = 0;
  double mass = 0;
  for (size_t k = 0; k < logits.size(); ++k) {
    sum += std::exp(logits[k] - largest);
    mass += targets[k];
  }
  double loss = 0;
  for (size_t k = 0; k < logits.size(); ++k) {
    const double log_probability = logits[k] - largest - std::log(sum);
    loss -= targets[k] * log_probability;
    slope[k] = mass * std::exp(log_probability) - targets[k];
  }
  return loss;
}

}  // namespace

ReferenceLayers::ReferenceLayers(const Network& network, std::span<const float> dense)
    : network_(network), layout_(network), dense_(dense) {}

void ReferenceLayers::Affine(const Tensor& weight, const Tensor& bias, const Vector& x, Vector& y) const {
  for (size_t row = 0; row < y.size(); ++row) {
    double sum = dense_[bias.offset + row];
    for (size_t column = 0; column < x.size(); ++column) {
      sum += dense_[weight.offset + row * x.size() + column] * x[column];
    }
    y[row] += sum;
  }
}

ReferenceLayers::Vector ReferenceLayers::AffineBackward(const Tensor& weight, const Tensor& bias, const Vector& x,
                                                        const Vector& dy, Vector& gradient) const {
  Vector dx(x.size());
  for (size_t row = 0; row < dy.size(); ++row) {
    gradient[bias.offset + row] += dy[row];
    for (size_t column = 0; column < x.size(); ++column) {
      const size_t index = weight.offset + row * x.size() + column;
      gradient[index] += dy[row] * x[column];
      dx[column] += dy[row] * dense_[index];
    }
  }
  return dx;
}

ReferenceLayers::Cell ReferenceLayers::CellForward(const Layout::Layer& tensors, Vector x, Vector h_before,
                                                   Vector c_before) const {
  const int hidden = network_.hidden;
  Cell cell{.x = std::move(x), .h_before = std::move(h_before), .c_before = std::move(c_before)};
  Vector gates(4 * hidden);
  Affine(tensors.weight_ih, tensors.bias_ih, cell.x, gates);
  Affine(tensors.weight_hh, tensors.bias_hh, cell.h_before, gates);
  for (int j = 0; j < hidden; ++j) {
    cell.i.push_back(Sigmoid(gates[j]));
    cell.f.push_back(Sigmoid(gates[hidden + j]));
    cell.g.push_back(std::tanh(gates[2 * hidden + j]));
    cell.o.push_back(Sigmoid(gates[3 * hidden + j]));
    cell.c.push_back(cell.f[j] * cell.c_before[j] + cell.i[j] * cell.g[j]);
    cell.h.push_back(cell.o[j] * std::tanh(cell.c[j]));
  }
  return cell;
}

ReferenceLayers::Vector ReferenceLayers::CellBackward(const Layout::Layer& tensors, const Cell& cell, const double* dh,
                                                      Later& later, Vector& gradient) const {
  const int hidden = network_.hidden;
  later.dh.resize(hidden);
  later.dc.resize(hidden);
  Vector dgates(4 * hidden);
  for (int j = 0; j < hidden; ++j) {
    const double tanh_c = std::tanh(cell.c[j]);
    const double whole_dh = dh[j] + later.dh[j];
    const double dc = whole_dh * cell.o[j] * (1 - tanh_c * tanh_c) + later.dc[j];
    dgates[j] = dc * cell.g[j] * cell.i[j] * (1 - cell.i[j]);
    dgates[hidden + j] = dc * cell.c_before[j] * cell.f[j] * (1 - cell.f[j]);
    dgates[2 * hidden + j] = dc * cell.i[j] * (1 - cell.g[j] * cell.g[j]);
    dgates[3 * hidden + j] = whole_dh * tanh_c * cell.o[j] * (1 - cell.o[j]);
    later.dc[j] = dc * cell.f[j];
  }
  later.dh = AffineBackward(tensors.weight_hh, tensors.bias_hh, cell.h_before, dgates, gradient);
  return AffineBackward(tensors.weight_ih, tensors.bias_ih, cell.x, dgates, gradient);
}

void ReferenceLayers::EmbeddingBackward(const int32_t* tokens, const Vector& dx, ReferenceGradient& gradient) const {
  size_t column = network_.features;
  for (int i = 0; i < network_.tokens; ++i) {
    Vector& row = gradient.embedding.try_emplace(tokens[i], network_.embedding).first->second;
    for (double& sum : row) sum += dx[column++];
  }
}

double ReferenceLayers::WeightedLoss(Loss kind, const Vector& outputs, const float* targets, double weight,
                                     Vector& slope) {
  slope.assign(outputs.size(), 0);
  const double loss = kind == Loss::kCrossEntropy ? CrossEntropyLoss(outputs, targets, slope)
                      : kind == Loss::kLogistic   ? LogisticLoss(outputs, targets, slope)
                                                  : RegressionLoss(kind, outputs, targets, slope);
  for (double& each : slope) each *= weight;
  return weight * loss;
}

ReferenceLstm::ReferenceLstm(const Network& network, std::span<const float> dense, std::span<const float> embedding,
                             std::span<const float> state)
    : ReferenceLayers(network, dense), embedding_(embedding), state_(state.begin(), state.end()) {}

const std::vector<double>& ReferenceLstm::Step(const float* features, const int32_t* tokens) {
  Record& record = records_.emplace_back();
  record.tokens.assign(tokens, tokens + network().tokens);
  Vector x(features, features + network().features);
  for (const size_t token : record.tokens) {
    const std::span<const float> row = embedding_.subspan(token * network().embedding, network().embedding);
    x.insert(x.end(), row.begin(), row.end());
  }

  const int hidden = network().hidden;
  for (int layer = 0; layer < network().layers; ++layer) {
    double* const h = &state_[2 * layer * hidden];
    double* const c = h + hidden;
    const Cell& cell =
        record.cells.emplace_back(CellForward(layout().layers[layer], x, {h, h + hidden}, {c, c + hidden}));
    std::ranges::copy(cell.h, h);
    std::ranges::copy(cell.c, c);
    x = cell.h;
  }

  record.outputs.resize(network().outputs);
  Affine(layout().head_weight, layout().head_bias, x, record.outputs);
  return record.outputs;
}

double ReferenceLstm::Backpropagate(const float* targets, double weight, ReferenceGradient& gradient) const {
  gradient.dense.resize(layout().size);
  std::vector<Later> later(network().layers);
  double loss = 0;
  for (size_t step = records_.size(); step-- > 0;) {
    const Record& record = records_[step];
    Vector dy;
    loss += WeightedLoss(network().loss, record.outputs, targets + step * network().outputs, weight, dy);
    Vector dx = AffineBackward(layout().head_weight, layout().head_bias, record.cells.back().h, dy, gradient.dense);
    for (int layer = network().layers - 1; layer >= 0; --layer) {
      dx = CellBackward(layout().layers[layer], record.cells[layer], dx.data(), later[layer], gradient.dense);
    }
    EmbeddingBackward(record.tokens.data(), dx, gradient);
  }
  return loss;
}

}  // namespace tidemill
