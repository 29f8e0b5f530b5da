#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "compute/network.h"
#include "compute/parameters.h"

namespace tidemill {

struct ReferenceGradient {
  using Rows = std::map<int32_t, std::vector<double>>;  // those that were used, by token

  std::vector<double> dense;  // as Layout says
  Rows embedding, output;
};

// What step networks and sequence networks are both made of, in double precision and one number at a time.
class ReferenceLayers {
 protected:
  using Vector = std::vector<double>;

  // What one layer saw and made in one step.
  struct Cell {
    Vector x, h_before, c_before, i, f, g, o, c, h;
  };
  // What a step passes back to the one before it.
  struct Later {
    Vector dh, dc;
  };

  // The weights must outlive it.
  ReferenceLayers(const Network& network, std::span<const float> dense);

  // y += weight x + bias.
  void Affine(const Tensor& weight, const Tensor& bias, const Vector& x, Vector& y) const;
  // Adds the gradients of Affine's weight and bias, and returns that of x.
  Vector AffineBackward(const Tensor& weight, const Tensor& bias, const Vector& x, const Vector& dy,
                        Vector& gradient) const;

  Cell CellForward(const Layout::Layer& tensors, Vector x, Vector h_before, Vector c_before) const;
  // `dh` is the gradient from above. Adds those of the tensors, moves `later` one step back, and returns that of x.
  Vector CellBackward(const Layout::Layer& tensors, const Cell& cell, const double* dh, Later& later,
                      Vector& gradient) const;
  // `dx` is the gradient of one step's input.
  void EmbeddingBackward(const int32_t* tokens, const Vector& dx, ReferenceGradient& gradient) const;

  // Returns `weight` times the loss, and sets `slope` to its derivative by each output.
  static double WeightedLoss(Loss kind, const Vector& outputs, const float* targets, double weight, Vector& slope);

  const Network& network() const { return network_; }
  const Layout& layout() const { return layout_; }

 private:
  Network network_;
  Layout layout_;
  std::span<const float> dense_;
};

// A step network's equations, for one sequence.
class ReferenceLstm : ReferenceLayers {
 public:
  // Starts from `state`, which is laid out as a slot. The weights must outlive it.
  ReferenceLstm(const Network& network, std::span<const float> dense, std::span<const float> embedding,
                std::span<const float> state);

  // Takes one step and returns its outputs.
  const std::vector<double>& Step(const float* features, const int32_t* tokens);
  // Returns `weight` times the loss of the steps taken, and adds its gradient. `targets` is [steps, outputs].
  double Backpropagate(const float* targets, double weight, ReferenceGradient& gradient) const;

  const std::vector<double>& state() const { return state_; }

 private:
  struct Record {
    std::vector<int32_t> tokens;
    std::vector<Cell> cells;  // by layer
    Vector outputs;
  };

  std::span<const float> embedding_;
  Vector state_;
  std::vector<Record> records_;
};

}  // namespace tidemill
