#pragma once

// The kernels' arguments and launchers. Every pointer here is to device memory, and every matrix is row-major.
// A window's step has the position `step * windows + window`: time comes first, as cuDNN wants it.

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

namespace tidemill::cuda {

// Kernels index with 32 bits, and step a little past an array's end before they stop.
constexpr int64_t kMostArrayFloats = 1 << 30;

// Arrays of this size are in the order of Table.
constexpr int kTables = 2;

// What changes from plan to plan. A graph freezes its kernels' arguments, so these travel with the data.
struct Header {
  float* slots;  // the store of LSTM states, which moves when it grows
  float learning_rate;
  float averaging;
  int32_t rows;
};

// Rows `first` to `first + length` are one device's. Runs of length 0 pad the list, and come last.
struct Run {
  int32_t first, length;
  int32_t from;  // a slot, or negative for zeros
};

// Windows of length 0 pad the list.
struct Window {
  int32_t start, length;
  float weight;
};

struct Outcome {
  float loss, gradient_norm;
  int32_t updated;
};

// out[r, c] = bias[c] + the sum over d of left(r, d) * right(c, d).
struct Product {
  struct Factor {
    const float* values;  // [rows or columns, depth]
    bool transposed;      // [depth, rows or columns] instead
  };
  Factor left, right;
  int rows, columns, depth;
  float* out;
  const float* bias = nullptr;
  float* left_sums = nullptr;  // [rows], if wanted: the sum over d of left(r, d)
  // The depth may be cut into parts, which write partial results `part_stride` floats apart.
  int parts = 1;
  int part_stride = 0;

  // If set, how much of `rows` or `depth` is real. Rows need `left` as it lies, and depth both factors transposed.
  const int32_t *live_rows = nullptr, *live_depth = nullptr;
  bool accumulate = false;      // adds to what `out` holds
  bool relu = false;            // a negative result becomes 0
  const float* mask = nullptr;  // [rows, columns]: where it is not positive, the result becomes 0
};

// Products that do not depend on each other.
struct Products {
  Product list[3];
  int count;
};

cudaError_t LaunchMultiply(const Products& products, cudaStream_t stream);

// Around a product of two transposed factors that cuBLASLt makes whole. Before it, this zeroes both factors past
// `live_depth`.
cudaError_t LaunchClearPadding(const Product& product, cudaStream_t stream);
// And this fills `left_sums`, and zeroes every part of `out` but the first.
cudaError_t LaunchCompleteParts(const Product& product, cudaStream_t stream);

struct LstmWeights {
  const float *weight_ih, *weight_hh, *bias_ih, *bias_hh;
  int inputs, hidden;
};

// One layer over the prediction rows.
struct RunPass {
  LstmWeights lstm;
  const Header* header;
  const Run* runs;    // [rows]
  const int32_t* to;  // [rows]: the slot that each row writes
  int rows;
  int state_size, state_offset;  // of a slot, and of this layer within it
  const float* inputs;           // [rows, inputs]
  const float* projected;        // [rows, 4 * hidden]: inputs * weight_ih' + bias_ih. Null leaves that to the kernel.
  float* hidden;                 // [rows, hidden]
  // With outputs above 0, the kernel applies the head too.
  int outputs;
  const float *head_weight, *head_bias;
  float* predictions;  // [rows, outputs]
};

// One layer over whole windows, padding included.
struct WindowPass {
  LstmWeights lstm;
  int windows, steps;
  const float* inputs;                     // [steps, windows, inputs]
  const float *first_hidden, *first_cell;  // [windows, hidden]
  // [steps, windows, 4 * hidden]. If `projected`, it comes in as RunPass::projected does. The forward pass leaves the
  // activated gates here, and the backward pass the gradients of their arguments.
  float* gates;
  bool projected;
  float *hidden, *cells;  // [1 + steps, windows, hidden], the starting state first
};

// The fused kernels hold weight_hh on chip. They hold weight_ih and the head too where these two allow.
constexpr int kMaxFusedHidden = 128;
constexpr int kMaxFusedInputs = 32;
__host__ __device__ constexpr bool FusesInputs(int hidden, int inputs) {
  return hidden <= 64 && inputs <= kMaxFusedInputs;
}
__host__ __device__ constexpr bool FusesHead(int hidden, int outputs) { return hidden <= 64 && outputs <= hidden; }
// The most shared memory that a block of them takes.
size_t FusedSharedBytes(int hidden);

cudaError_t LaunchFusedRuns(const RunPass& pass, int processors, cudaStream_t stream);
cudaError_t LaunchFusedForward(const WindowPass& pass, int processors, cudaStream_t stream);
// `hidden_gradient` is [steps, windows, hidden].
cudaError_t LaunchFusedBackward(const WindowPass& pass, const float* hidden_gradient, int processors,
                                cudaStream_t stream);
// For any size, with the weights read from memory once for every four runs. It needs `projected`, and applies no head.
cudaError_t LaunchWideRuns(const RunPass& pass, cudaStream_t stream);

// What the first layer's inputs are made of.
struct InputParts {
  const float* features;  // [steps, feature_count]
  const int32_t* tokens;  // [steps, token_count]
  const float* table;     // [vocabulary, embedding]
  int feature_count, token_count, embedding;
};

// Fills `inputs`, [rows, width], with zeros past Header::rows.
cudaError_t LaunchGatherRows(const InputParts& parts, const Header* header, int rows, float* inputs,
                             cudaStream_t stream);

struct WindowGather {
  InputParts parts;  // window by window, as in the plan
  const Header* header;
  const Window* list;
  int windows, steps, layers, hidden;
  float* inputs;                     // [steps, windows, width], zeros past a window's length
  float *first_hidden, *first_cell;  // [layers, windows, hidden]
};

cudaError_t LaunchGatherWindows(const WindowGather& gather, cudaStream_t stream);

// Sums over the whole grid go through one partial sum for each block, so that they come out the same on every run.
constexpr int kMaxPartialSums = 256;

struct Totals {
  double loss[kMaxPartialSums];
  double squares[kMaxPartialSums];  // of the gradient
  int32_t loss_count;
  int64_t updates;      // applied so far
  int64_t this_update;  // updates + 1, which the update kernel can read while it writes `updates`
};

struct LossPass {
  const Window* list;
  int windows, steps, outputs;
  bool cross_entropy, logistic;
  float huber_delta;     // infinite for the squared loss
  const float* targets;  // [windows, steps, outputs]
  float* values;         // [steps, windows, outputs]: the head's outputs come in, their gradients go out
  float* returned;       // [windows, steps, outputs]: the outputs, 0 past a window's length
  Totals* totals;
};

cudaError_t LaunchLoss(const LossPass& pass, cudaStream_t stream);

struct Trained {
  float *weights, *first_moment, *second_moment;
};

// The windows' uses of a table's rows, `each` for every step.
struct TokenUses {
  const int32_t* tokens;
  int count, each;
  // A step has `step_floats` in TableUpdate::use_gradients, where its uses lie side by side after `skipped_floats`.
  int step_floats, skipped_floats, width;
  // Either the steps lie window by window, as in a step network's plan,
  const Window* list = nullptr;
  int windows = 0;
  // or end to end, perhaps after others.
  const int32_t *live_steps = nullptr, *skipped_steps = nullptr;
};

// Fills `sorted` with `count` keys, each a token above the place of its use's gradient. Padding has the token -1, and
// comes last. `scratch` is as large.
cudaError_t LaunchSortUses(const TokenUses& uses, uint64_t* sorted, uint64_t* scratch, cudaStream_t stream);

struct TableUpdate {
  Trained trained;
  int width;
  const uint64_t* uses;  // as LaunchSortUses leaves them
  int count;
  float* use_gradients;  // a row's first use receives the sum of all
};

struct Update {
  const Header* header;
  Trained dense;
  float* averaged;
  int dense_size;
  float* gradient;  // [parts, dense_size]; the first part receives the sum
  int parts;
  TableUpdate tables[kTables];

  bool adam;
  float beta1, beta2, log_beta1, log_beta2, epsilon, weight_decay, clip;
  Totals* totals;
  Outcome* outcome;
};

// Sums the gradient and takes its norm; then, if that and the loss are finite, clips, updates and averages.
cudaError_t LaunchUpdate(const Update& update, cudaStream_t stream);

// Between a table and `values`, which are [count, 3, width] as in Backend::ReadRows. A negative row is passed over.
struct RowCopy {
  Trained table;
  const int32_t* rows;
  int count, width;
  float* values;
  bool to_table;
};

cudaError_t LaunchCopyRows(const RowCopy& copy, cudaStream_t stream);

// From the store of LSTM states to `states`, [count, state_size].
cudaError_t LaunchGatherSlots(const float* store, const int32_t* slots, int count, int state_size, float* states,
                              cudaStream_t stream);

// A stretch of floats in our dense buffer and its place in cuDNN's.
struct Segment {
  int32_t ours, theirs, size;
};

struct SegmentCopy {
  const Segment* segments;
  int count, largest;
  const float* from;
  float* to;
  bool to_ours;
};

cudaError_t LaunchCopySegments(const SegmentCopy& copy, cudaStream_t stream);

}  // namespace tidemill::cuda
