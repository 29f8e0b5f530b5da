#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "compute/backend.h"
#include "compute/cpu/kernels/aligned_floats.h"
#include "compute/cpu/kernels/kernels.h"
#include "compute/cpu/kernels/packed_matrix.h"
#include "compute/parameters.h"

namespace tidemill::cpu {

// One weight matrix of the network.
struct Connection {
  // [biases + inputs, outputs]. A bias is a row that meets an input of 1, so it needs no code of its own. Outputs that
  // pad a vector have weights of 0, get a gradient of 0 and so stay 0.
  PackedMatrix forward;
  // The last `learnt_inputs` rows of `forward`, transposed: those of the inputs that a gradient flows back into.
  PackedMatrix backward;
  int learnt_inputs = 0;
  int first_strip = 0;  // among the strips of all connections
  int direction = -1;   // if it belongs to an LSTM layer
};

// A few rows of one panel of a connection: the unit in which threads share an update.
struct Strip {
  const Connection& connection;
  int index;  // among the strips of all connections
  int panel, first_row, rows;
  size_t start, size;  // in the weights
};

// Sets a step's loss and norm, given its gradient's sum of squares, and returns whether it may be applied.
bool Conclude(double loss, double squares, StepOutput& output);

// A TrainingState in the layout that the kernels read. The optimiser works in that layout too, so only Snapshot and
// Load convert.
class PackedModel {
 public:
  // Products are in bf16 if that is the `precision` and the kernels have it, and otherwise in fp32.
  PackedModel(const Network& network, const Kernels& kernels, Precision precision);

  void Load(const TrainingState& state);
  void Snapshot(TrainingState& state) const;

  // What a thread does of one direction's work, if any. An even number of threads keeps to a direction each, whose
  // weights and activations then stay in their caches.
  std::optional<Share> ShareOf(int direction, Share thread) const;

  void ForEachStrip(Share thread, absl::FunctionRef<void(const Strip&)> job) const;
  // Sets the sums of squares of a share of the strips. `gradient` is laid out as the weights.
  void SquareGradient(const float* gradient, Share share, float* squares) const;
  // Counts one more update and returns its constants.
  UpdateRule BeginUpdate(const Optimizer& optimizer, float learning_rate, float averaging, double gradient_norm);
  // Different shares may run at once.
  void UpdateDense(const UpdateRule& rule, const float* gradient, Share share);
  void UpdateEmbedding(const UpdateRule& rule, int32_t token, const float* gradient);

  const Network& network() const { return network_; }
  const Kernels& kernels() const { return kernels_; }
  const Connection& input(int layer, int direction = 0) const { return connections_[First(layer) + 2 * direction]; }
  const Connection& recurrent(int layer, int direction = 0) const {
    return connections_[First(layer) + 2 * direction + 1];
  }
  const Connection& dense(size_t layer) const { return connections_[First(network_.layers) + layer]; }
  const Connection& head() const { return connections_.back(); }
  size_t size() const { return size_; }
  int strips() const { return strips_; }
  bool bf16() const { return bf16_; }
  // Whether it is a step network that stays in a core's second-level cache, with a gradient and a transposed copy. Each
  // thread then makes that copy for itself, which is quicker than to fetch it from other cores.
  bool small() const { return small_; }
  size_t transposed_size() const { return transposed_size_; }

  // For Multiply.
  const float* weights() const { return (bf16_ ? paired_weights_ : weights_).at(0); }
  const float* averaged() const {
    return average_is_weights_ ? weights() : (bf16_ ? paired_averaged_ : averaged_).at(0);
  }
  const float* transposed() const { return transposed_.at(0); }  // unless small()
  // `transposed` must have started as zeros.
  void TransposeInto(float* transposed) const;
  const float* Embedding(size_t token) const { return &embedding_[token * network_.embedding]; }

 private:
  size_t First(size_t layer) const { return 2 * layer * network_.directions(); }
  const Connection& Connect(int depth, int columns, int learnt_inputs, int direction);
  // Brings the copies that products read up to date with the weights.
  void Repack(const Strip& strip);
  void Transpose(const Strip& strip, float* transposed) const;

  Network network_;
  Kernels kernels_;
  bool bf16_, small_ = false;
  std::vector<Connection> connections_;
  size_t size_ = 0;
  size_t transposed_size_ = 0;
  int strips_ = 0;
  std::vector<uint32_t> places_;  // by index in Layout: the index here

  AlignedFloats weights_, averaged_, first_moment_, second_moment_, transposed_;
  AlignedFloats paired_weights_, paired_averaged_;  // with bf16, when transposed_ is in pairs too
  std::vector<float> embedding_, embedding_first_moment_, embedding_second_moment_;
  bool average_is_weights_ = false;  // then averaged_ is out of date
  int64_t updates_ = 0;
};

}  // namespace tidemill::cpu
