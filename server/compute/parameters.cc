#include "compute/parameters.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/random.h"

namespace tidemill {

Layout::Layout(const Network& network) {
  const auto next = [this](std::string name, int rows, int columns) {
    Tensor tensor{std::move(name), size, rows, columns};
    size += tensor.size();
    return tensor;
  };
  const int gates = 4 * network.hidden;
  for (int layer = 0; layer < network.layers; ++layer) {
    for (int direction = 0; direction < network.directions(); ++direction) {
      const std::string suffix = absl::StrCat("_l", layer, direction == 0 ? "" : "_reverse");
      (direction == 0 ? layers : reverse)
          .push_back({next("lstm.weight_ih" + suffix, gates, network.input_size(layer)),
                      next("lstm.weight_hh" + suffix, gates, network.hidden), next("lstm.bias_ih" + suffix, gates, 1),
                      next("lstm.bias_hh" + suffix, gates, 1)});
    }
  }
  int below = network.directions() * network.hidden;
  for (const int width : network.dense) {
    const std::string name = absl::StrCat("dense.", dense.size());
    dense.push_back({next(name + ".weight", width, std::exchange(below, width)), next(name + ".bias", width, 1)});
  }
  head_weight = next("head.weight", network.outputs, below);
  head_bias = next("head.bias", network.outputs, 1);
}

std::vector<Tensor> Layout::Tensors() const {
  std::vector<Tensor> all;
  for (const std::vector<Layer>* direction : {&layers, &reverse}) {
    for (const Layer& each : *direction)
      all.insert(all.end(), {each.weight_ih, each.weight_hh, each.bias_ih, each.bias_hh});
  }
  for (const Dense& each : dense) all.insert(all.end(), {each.weight, each.bias});
  if (head_bias.rows > 0) all.insert(all.end(), {head_weight, head_bias});
  std::ranges::sort(all, {}, &Tensor::offset);
  return all;
}

TrainingState InitialState(const Network& network, uint64_t seed) {
  const Layout layout(network);
  const size_t table = network.sequences() ? 0 : static_cast<size_t>(network.vocabulary) * network.embedding;
  const Parameters zeros{std::vector<float>(layout.size), std::vector<float>(table)};
  TrainingState state{.weights = zeros, .first_moment = zeros, .second_moment = zeros};

  Random random(seed);
  double bound = 1 / std::sqrt(network.hidden);
  const auto draw = [&] { return static_cast<float>((2 * random.Uniform() - 1) * bound); };
  float* const dense = state.weights.dense.data();
  for (const std::vector<Layout::Layer>* direction : {&layout.layers, &layout.reverse}) {
    for (const Layout::Layer& layer : *direction) {
      std::generate_n(dense + layer.weight_ih.offset, layer.weight_ih.size(), draw);
      std::generate_n(dense + layer.weight_hh.offset, layer.weight_hh.size(), draw);
      std::fill_n(dense + layer.bias_ih.offset + network.hidden, network.hidden, 1.0F);
    }
  }
  std::ranges::generate(state.weights.embedding, draw);
  for (const Layout::Dense& layer : layout.dense) {
    bound = std::sqrt(6.0 / layer.weight.columns);  // which keeps the size of a signal through ReLU
    std::generate_n(dense + layer.weight.offset, layer.weight.size(), draw);
  }
  state.averaged = state.weights.dense;
  return state;
}

void InitialRow(Table table, uint64_t seed, int32_t row, std::span<float> weights) {
  if (table == Table::kOutput) {
    std::ranges::fill(weights, 0.0F);
    return;
  }
  Random random(Mix(Mix(seed) + row));
  for (float& weight : weights) weight = static_cast<float>(0.1 * random.Uniform() - 0.05);
}

}  // namespace tidemill
