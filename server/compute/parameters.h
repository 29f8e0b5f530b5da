#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "compute/network.h"

namespace tidemill {

// One row-major tensor within the dense buffer, under its name in PyTorch. A bias has one column.
struct Tensor {
  std::string name;
  size_t offset = 0;
  int rows = 0;
  int columns = 0;

  size_t size() const { return static_cast<size_t>(rows) * columns; }
};

// Where each tensor of a network lies in the dense buffer. There are no gaps.
struct Layout {
  // As in torch.nn.LSTM: 4 * hidden rows, gates in the order i, f, g, o.
  struct Layer {
    Tensor weight_ih, weight_hh, bias_ih, bias_hh;
  };

  struct Dense {
    Tensor weight, bias;
  };

  explicit Layout(const Network& network);

  // In the order in which they lie.
  std::vector<Tensor> Tensors() const;

  std::vector<Layer> layers;
  std::vector<Layer> reverse;  // one for each layer, if the network is bidirectional
  std::vector<Dense> dense;
  Tensor head_weight;  // [outputs, Network::top_size()]
  Tensor head_bias;
  size_t size = 0;
};

// One number for each weight of a network.
struct Parameters {
  std::vector<float> dense;      // as Layout says
  std::vector<float> embedding;  // [vocabulary, embedding]; empty for a sequence network (see Backend::ReadRows)

  bool operator==(const Parameters&) const = default;
};

// All that a back end has learnt, but for a sequence network's tables.
struct TrainingState {
  Parameters weights;           // what training moves
  std::vector<float> averaged;  // a moving average of weights.dense: what prediction rows use
  Parameters first_moment;      // Adam's
  Parameters second_moment;
  int64_t updates = 0;  // applied so far, for Adam's bias correction

  bool operator==(const TrainingState&) const = default;
};

// Small random LSTM weights and embeddings, a forget bias of 1, and a head of zeros, so that every output starts at 0.
TrainingState InitialState(const Network& network, uint64_t seed);
// The weights that one row of a sequence network's table starts with: small and random, or for Table::kOutput zeros.
void InitialRow(Table table, uint64_t seed, int32_t row, std::span<float> weights);

}  // namespace tidemill
