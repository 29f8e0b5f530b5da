#pragma once

#include <cstddef>
#include <vector>

#include "compute/mixer.h"
#include "compute/network.h"

namespace tidemill::cpu {

// Matrices are cut into panels this many vectors wide: a panel of gates holds i, f, g and o of one vector of units.
inline constexpr int kPanelVectors = 4;

// c (+)= a b, for one panel of b. Each sum is taken in order of depth, whatever the number of rows, so a row's result
// does not depend on its neighbours or on how the depth is cut into calls.
struct Product {
  int rows;
  int depth;
  int columns;  // whole vectors, at most kPanelVectors
  const float* a;
  size_t a_row_stride;
  size_t a_depth_stride;
  const float* b;  // [depth, columns], aligned
  size_t b_stride;
  float* c;  // [rows, columns], aligned
  size_t c_stride;
  bool accumulate;
};

// One time step of one layer for several sequences. Everything is aligned, and nothing overlaps.
struct CellRows {
  int rows;
  int units;     // whole vectors
  float* gates;  // [rows, units / lanes, 4, lanes]
  size_t gate_stride;
  const float* c_before;  // [rows, units]
  float* c;               // [rows, units]
  float* tanh_c;          // [rows, units]
  float* h;               // [rows, units]
  size_t h_stride;
};

// One update's constants.
struct UpdateRule {
  Optimizer optimizer;
  float gradient_scale;  // from clipping
  float retained;        // of a weight, after decay
  float step_size;       // the learning rate, for Adam with the first moment's bias corrected
  float second_scale;    // corrects the bias of the second moment's root
  float averaging;
};

// `count` consecutive weights and what belongs to them, in any alignment.
struct UpdateSpan {
  size_t count;
  const float* gradient;
  float* weights;
  float* first_moment;
  float* second_moment;
  float* averaged;  // may be null
};

// The vector code for one instruction set. All else in this folder is plain C++ that calls it through this table.
struct Kernels {
  const char* name;
  int lanes;  // floats in a vector

  void (*multiply)(const Product& product);
  // to[column, row] = from[row, column]. Both must have room for a multiple of 4 columns, except with one lane.
  void (*transpose)(const float* from, size_t from_stride, int rows, int columns, float* to, size_t to_stride);
  // Replaces the gates' sums by their activations, and sets c, tanh_c and h.
  void (*cell_forward)(const CellRows& cells);
  // Replaces the activations by the gradient of the sums, and moves dc one step back. dh and dc are [rows, units].
  void (*cell_backward)(const CellRows& cells, const float* dh, float* dc);
  // Returns one step's loss, and replaces `outputs` (aligned, padded to whole vectors) by `weight` times its gradient.
  float (*loss)(Loss kind, float* outputs, const float* targets, int count, float weight);
  float (*sum_of_squares)(const float* numbers, size_t count);
  float (*dot)(const float* a, const float* b, size_t count);
  // to += scale * from, in any alignment.
  void (*add_scaled)(const float* from, float scale, size_t count, float* to);
  // One step of max pooling, on whole aligned vectors: where h is larger, or NaN, or as large and earlier, it replaces
  // `largest`, and `steps` notes the step.
  void (*keep_largest)(const float* h, int step, size_t count, float* largest, float* steps);
  // Its gradient: adds `slopes` to dh where `steps` holds the step.
  void (*add_where_largest)(const float* slopes, const float* steps, int step, size_t count, float* dh);
  void (*update)(const UpdateRule& rule, const UpdateSpan& span);
  // The seasonal mixer's, on aligned rows of kMixerHidden or kMixerOutputs. sums = relu(sums + bias) + skip, which may
  // be null.
  void (*rectify)(int rows, const float* bias, const float* skip, float* sums);
  // From the `slopes` of the `units` that this gave, sets those of its sums and of its bias. `sums` may be `slopes`.
  void (*rectify_backward)(int rows, const float* units, const float* skip, const float* slopes, float* sums,
                           float* bias);
  void (*mix_steps)(int rows, const float* sums, const float* bias, const MixerOrigin& origin, const MixerStep* steps,
                    MixerForecast* forecasts);
  // Returns `weight` times one example's loss, and replaces `sums` by the gradient of that.
  float (*mixer_loss)(const MixerExample& example, float weight, const float* bias, float* sums);
  // Does nothing but independent multiply-adds, and returns how many floating-point operations that was.
  double (*multiply_adds)(int rounds);

  // These are null unless the processor multiplies bf16. A pair is two numbers, rounded to the nearest bf16, in the
  // place of one float. The last of an odd number is paired with 0. As `multiply`, where a and b hold pairs of
  // neighbours in depth, and the depth counts pairs.
  void (*multiply_pairs)(const Product& product) = nullptr;
  // to[row / 2, column] = from[row, column] and from[row + 1, column]. `to` is aligned and padded to whole vectors.
  void (*pair_rows)(const float* from, size_t from_stride, int rows, int columns, float* to,
                    size_t to_stride) = nullptr;
  // to[row, column / 2] = from[row, column] and from[row, column + 1], in any alignment.
  void (*pair_columns)(const float* from, size_t from_stride, int rows, int columns, float* to,
                       size_t to_stride) = nullptr;

  // Rounds up to whole vectors.
  int Pad(int count) const { return (count + lanes - 1) / lanes * lanes; }
};

// Those that this machine can run, fastest first. Never empty.
std::vector<Kernels> SupportedKernels();

}  // namespace tidemill::cpu
