#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <vector>

namespace tidemill {

enum class Loss {
  kHuber,         // per output: e^2 / 2 up to |e| = kHuberDelta, linear beyond
  kSquared,       // per output: e^2 / 2
  kCrossEntropy,  // per step: outputs are logits, targets are class probabilities
  // The rest are for sequence networks.
  kLogistic,  // per output: it is a logit, and its target a probability
  // There is no head. A token's score is its row of Table::kOutput times [the last layer, 1]. A window's loss is the
  // cross-entropy of its target token among itself and all the plan's negatives, any of which may repeat it.
  kSampledSoftmax,
};

// What a sequence network makes of its top LSTM layer's steps. A sequence of no steps gives zeros.
enum class Pooling {
  kNone,  // it is a step network
  kLast,  // each direction's final state
  kMax,   // each unit's largest value; of equal ones, that of the earliest step gets the gradient
};

// A sequence network's tables, which have a row for each token.
enum class Table { kEmbedding, kOutput };

inline constexpr float kHuberDelta = 2;

inline constexpr int kMaxHidden = 2048;
inline constexpr int kMaxLayers = 8;  // of the LSTM, and as many dense ones
inline constexpr int kMaxDenseWidth = 4096;
inline constexpr int kMaxVocabulary = 1 << 24;
inline constexpr int kMaxEmbedding = 1024;

// Stacked LSTM layers under a linear head that gives `outputs` numbers. A step's input is its `features`, followed by
// one row of the embedding table for each of its `tokens`.
//
// A step network gives outputs at every step, and carries its state in slots. A sequence network starts each sequence
// from zeros, pools its steps, and passes that through the `dense` layers to the head.
struct Network {
  int features = 0;
  int tokens = 0;
  int vocabulary = 0;  // rows of the embedding table; 0 with no tokens
  int embedding = 0;   // its columns
  int hidden = 64;
  int layers = 1;
  int outputs = 0;  // 0 with kSampledSoftmax
  Loss loss = Loss::kHuber;
  Pooling pooling = Pooling::kNone;
  bool bidirectional = false;  // a layer's output is then [forward, reverse]
  std::vector<int> dense;      // the widths of layers with ReLU

  bool sequences() const { return pooling != Pooling::kNone; }
  int directions() const { return bidirectional ? 2 : 1; }
  int input_size(int layer) const { return layer == 0 ? features + tokens * embedding : directions() * hidden; }
  // Of what the head reads.
  int top_size() const { return dense.empty() ? directions() * hidden : dense.back(); }
  // 0 if it has no such table.
  int table_width(Table table) const {
    return table == Table::kEmbedding ? embedding : loss == Loss::kSampledSoftmax ? top_size() + 1 : 0;
  }
  // Floats in one state slot: [layers, 2, hidden], h before c.
  int state_size() const { return sequences() ? 0 : layers * 2 * hidden; }
  // How many time steps the rows of one plan may have together, and likewise its windows, before a sequence network
  // would need more than about 8 GiB.
  int64_t most_steps() const { return (int64_t{1} << 31) / (input_size(0) + 8 * hidden * layers * directions()); }
  // Of the matrix products in one step of a step network, forward.
  double step_flops() const { return 2.0 * hidden * (outputs + 4.0 * (input_size(0) + (2.0 * layers - 1) * hidden)); }
};

// Follows torch.optim.AdamW and torch.optim.SGD (no momentum) after torch.nn.utils.clip_grad_norm_.
// Weight decay is decoupled for both. Of a table, only the rows that a step's windows use, as inputs, targets or
// negatives, are touched.
struct Optimizer {
  enum class Kind { kAdamW, kSgd };
  Kind kind = Kind::kAdamW;
  float beta1 = 0.9F;
  float beta2 = 0.999F;
  float epsilon = 1e-8F;
  float weight_decay = 0.1F;
  float clip = 1;  // largest norm of the whole gradient; 0 for none
};

// Refuses sizes that are not positive or that no machine could hold, and parts that do not go together.
absl::Status Check(const Network& network);

}  // namespace tidemill
