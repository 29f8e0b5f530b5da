#pragma once

// One step of an LSTM layer, for a block that takes a sequence through all its steps.
// The fused layers have four threads for each of kHidden units, one for each gate, and one barrier a step; units past
// the real size hold zeros.

#include <type_traits>

#include "compute/cuda/runtime/device.cuh"
#include "compute/cuda/runtime/kernels.h"

namespace tidemill::cuda {

// That leaves each thread 128 registers.
__host__ __device__ constexpr int BlocksPerProcessor(int size) { return kMaxFusedHidden / size; }

// A thread's share of a matrix: four rows, and of their kColumns columns every kLanes-th group of four.
// 64 weights fit in its registers. The rest, which only 128 units have, go to shared memory.
template <int kColumns, int kLanes, int kThreads>
class MatrixShare {
  static constexpr int kGroups = kColumns / (4 * kLanes);
  static constexpr int kInRegisters = Min(kGroups, 4);

 public:
  static constexpr size_t SharedBytes() { return sizeof(float4) * 4 * (kGroups - kInRegisters) * kThreads; }

  // `at(row, column)` gives a weight, for rows 0 to 3.
  template <typename At>
  __device__ __forceinline__ void Load(float4* shared, At at) {
    overflow_ = shared + threadIdx.x;
#pragma unroll 1
    for (int index = 0; index < 4 * (kGroups - kInRegisters); ++index) {
      overflow_[index * kThreads] = Read(at, index % 4, kInRegisters + index / 4);
    }
#pragma unroll
    for (int index = 0; index < 4 * kInRegisters; ++index) weights_[index] = Read(at, index % 4, index / 4);
  }

  // Adds this thread's share of each row's product with `vector`, which is aligned for float4.
  __device__ __forceinline__ void Accumulate(const float* vector, float (&shares)[4]) const {
    const float4* mine = reinterpret_cast<const float4*>(vector) + threadIdx.x % kLanes;
#pragma unroll
    for (int group = 0; group < kInRegisters; ++group) {
      const float4 x = mine[group * kLanes];
#pragma unroll
      for (int row = 0; row < 4; ++row) shares[row] = AddDot(shares[row], weights_[4 * group + row], x);
    }
#pragma unroll 1
    for (int group = 0; group < kGroups - kInRegisters; ++group) {
      const float4 x = mine[(kInRegisters + group) * kLanes];
#pragma unroll
      for (int row = 0; row < 4; ++row) shares[row] = AddDot(shares[row], overflow_[(4 * group + row) * kThreads], x);
    }
  }

 private:
  template <typename At>
  static __device__ __forceinline__ float4 Read(At at, int row, int group) {
    const int column = 4 * (group * kLanes + threadIdx.x % kLanes);
    return {at(row, column), at(row, column + 1), at(row, column + 2), at(row, column + 3)};
  }

  static __device__ __forceinline__ float AddDot(float sum, const float4& a, const float4& b) {
    return sum + a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
  }

  float4 weights_[4 * kInRegisters];
  float4* overflow_;
};

template <int kHidden>
class ForwardLayer {
  using Recurrent = MatrixShare<kHidden, 4, 4 * kHidden>;
  static constexpr bool kCanProject = FusesInputs(kHidden, 1);
  // Two sides, so that a step can write the next one's vectors while others still read its own.
  struct Vectors {
    float hidden[2][kHidden];
    float inputs[2][kMaxFusedInputs];
  };

 public:
  static constexpr size_t kSharedBytes = sizeof(Vectors) + Recurrent::SharedBytes();

  // `source` holds the inputs by position, or with `projected` their projections.
  __device__ __forceinline__ ForwardLayer(const LstmWeights& lstm, const float* source, bool projected)
      : projected_(projected || !kCanProject), live_(unit() < lstm.hidden) {
    const auto load = [&](auto& share, const float* matrix, int columns) {
      share.Load(reinterpret_cast<float4*>(vectors() + 1), [&](int gate, int column) {
        return live_ && column < columns ? matrix[(gate * lstm.hidden + unit()) * columns + column] : 0.0F;
      });
    };
    const int row = gate() * lstm.hidden + unit();
    load(recurrent_, lstm.weight_hh, lstm.hidden);
    if constexpr (kCanProject) load(input_, lstm.weight_ih, projected_ ? 0 : lstm.inputs);
    bias_ = live_ ? lstm.bias_hh[row] + (projected_ ? 0.0F : lstm.bias_ih[row]) : 0.0F;
    const int thread = threadIdx.x;
    source_width_ = projected_ ? 4 * lstm.hidden : lstm.inputs;
    source_ = (projected_ ? live_ : thread < lstm.inputs) ? source + (projected_ ? row : thread) : nullptr;
  }

  static __device__ __forceinline__ int unit() { return threadIdx.x / 4; }
  static __device__ __forceinline__ int gate() { return threadIdx.x % 4; }
  __device__ __forceinline__ bool live() const { return live_; }
  // All units' newest outputs.
  __device__ __forceinline__ const float* hidden() const { return vectors()->hidden[side_]; }

  __device__ __forceinline__ void Begin(float hidden, int position) { Publish(hidden, Fetch(position)); }

  // `next_position` is fetched now so that its latency hides behind this step. It is negative at the last one.
  __device__ __forceinline__ CellStep Step(float cell, int next_position) {
    const float next = next_position < 0 ? 0.0F : Fetch(next_position);
    float shares[4] = {};
    recurrent_.Accumulate(hidden(), shares);
    if constexpr (kCanProject) {
      if (!projected_) input_.Accumulate(vectors()->inputs[side_], shares);
    }
    const CellStep step = StepCell(DealSums(shares, 1) + bias_ + (projected_ ? fetched_ : 0.0F), cell);
    Publish(step.hidden, next);
    return step;
  }

 private:
  static __device__ __forceinline__ Vectors* vectors() { return SharedMemory<Vectors>(); }

  __device__ __forceinline__ float Fetch(int position) const {
    return source_ != nullptr ? source_[position * source_width_] : 0.0F;
  }

  __device__ __forceinline__ void Publish(float hidden, float fetched) {
    side_ ^= 1;
    fetched_ = fetched;
    if (gate() == 0) vectors()->hidden[side_][unit()] = live_ ? hidden : 0.0F;
    if (!projected_ && threadIdx.x < kMaxFusedInputs) vectors()->inputs[side_][threadIdx.x] = fetched;
    __syncthreads();
  }

  const bool projected_, live_;
  Recurrent recurrent_;
  MatrixShare<kMaxFusedInputs, 4, 4 * kHidden> input_;
  float bias_;
  const float* source_;  // this thread's column
  int source_width_;
  float fetched_ = 0;
  int side_ = 0;
};

// What going back through one step of one unit needs.
struct SavedStep {
  float i, f, g, o, previous_cell, from_above;

  // Turns `cell_gradient` from the next step's share into this step's whole, and returns the output's gradient.
  __device__ __forceinline__ float Arrive(float squashed_cell, float from_later, float& cell_gradient) const {
    const float output_gradient = from_above + from_later;
    cell_gradient += output_gradient * o * (1.0F - squashed_cell * squashed_cell);
    return output_gradient;
  }

  // Of a gate's argument.
  __device__ __forceinline__ float Gradient(int gate, float squashed_cell, float output_gradient,
                                            float cell_gradient) const {
    const float slope = gate == 0   ? g * i * (1.0F - i)
                        : gate == 1 ? previous_cell * f * (1.0F - f)
                        : gate == 2 ? i * (1.0F - g * g)
                                    : squashed_cell * o * (1.0F - o);
    return slope * (gate == 3 ? output_gradient : cell_gradient);
  }
};

template <int kHidden>
class BackwardLayer {
  // weight_hh transposed: sixteen threads share the rows of four units.
  using Transposed = MatrixShare<4 * kHidden, 16, 4 * kHidden>;

 public:
  static constexpr size_t kSharedBytes = sizeof(float) * 2 * 4 * kHidden + Transposed::SharedBytes();

  explicit __device__ __forceinline__ BackwardLayer(const LstmWeights& lstm) {
    const int hidden = lstm.hidden, unit = threadIdx.x / 4;
    transposed_.Load(reinterpret_cast<float4*>(gradients() + 2 * 4 * kHidden), [&](int row, int thread) {
      const int to = unit - unit % 4 + row, from = thread / 4;
      return to < hidden && from < hidden ? lstm.weight_hh[(thread % 4 * hidden + from) * hidden + to] : 0.0F;
    });
  }

  // At a sequence's last step. Every thread must have fetched that step, whose gates are about to be overwritten.
  __device__ __forceinline__ void Begin(float cell) {
    cell_ = cell;
    from_later_ = cell_gradient_ = 0;
    __syncthreads();
  }

  // Returns the gradient of this thread's gate's argument.
  __device__ __forceinline__ float Step(const SavedStep& now) {
    const float squashed = Tanh(cell_);
    const float output_gradient = now.Arrive(squashed, from_later_, cell_gradient_);
    const float gradient = now.Gradient(threadIdx.x % 4, squashed, output_gradient, cell_gradient_);
    cell_gradient_ *= now.f;
    cell_ = now.previous_cell;

    side_ ^= 1;
    gradients()[side_ * 4 * kHidden + threadIdx.x] = gradient;
    __syncthreads();
    float shares[4] = {};
    transposed_.Accumulate(gradients() + side_ * 4 * kHidden, shares);
    from_later_ = SumLanes(DealSums(shares, 4), 1, 4);
    return gradient;
  }

 private:
  // [2 sides, kHidden, 4]: each thread's at its own index.
  static __device__ __forceinline__ float* gradients() { return SharedMemory<float>(); }

  Transposed transposed_;
  float cell_, from_later_, cell_gradient_;
  int side_ = 0;
};

// The wide kernels serve any size. They read weight_hh from memory at every step, so a block seats several sequences,
// which share each weight that it reads. A sequence's sums are the same in any seat and any company.
constexpr int kSeats = 4;

// A warp takes one unit of all the seats a step on. Each seat has four neighbouring lanes, one for each gate, in both
// halves of the warp, of which the first writes the results.
class WideLayer {
 public:
  static int Threads(int hidden) { return Min(CeilDiv(hidden, 4) * kWarp, 1024); }
  static size_t SharedBytes(int hidden) { return sizeof(float4) * 2 * hidden; }

  static __device__ __forceinline__ int gate() { return threadIdx.x % 4; }
  static __device__ __forceinline__ int seat() { return threadIdx.x / 4 % kSeats; }
  static __device__ __forceinline__ bool writes() { return threadIdx.x % kWarp < 4 * kSeats; }

  explicit __device__ __forceinline__ WideLayer(const LstmWeights& lstm) : lstm_(lstm) {}

  // `first` is the h that this thread's seat starts from, or null for zeros. Returns the most steps of any seat.
  __device__ __forceinline__ int Begin(const float* first, int steps) const {
    for (int unit = threadIdx.x / (4 * kSeats) * 4 + gate(); unit < lstm_.hidden; unit += blockDim.x / kSeats) {
      Hidden(0, unit) = first != nullptr ? first[unit] : 0.0F;
    }
    __syncthreads();
    for (int bit = 4; bit < 4 * kSeats; bit *= 2) steps = Max(steps, __shfl_xor_sync(kWholeWarp, steps, bit));
    return steps;
  }

  // This seat's h before a step.
  __device__ __forceinline__ float& Hidden(int step, int unit) const {
    return SharedMemory<float>()[(step % 2 * lstm_.hidden + unit) * kSeats + seat()];
  }

  // `projected` is the step's row of inputs * weight_ih' + bias_ih, or null for a seat that has no such step. The block
  // must pass a barrier between steps.
  __device__ __forceinline__ CellStep Step(int step, int unit, const float* projected, float cell) const {
    const int hidden = lstm_.hidden, row = gate() * hidden + unit;
    const float from_inputs = projected != nullptr ? projected[row] + lstm_.bias_hh[row] : 0.0F;
    const float4* const before = SharedMemory<float4>() + step % 2 * hidden;
    float shares[kSeats][4] = {};
#pragma unroll 2
    for (int k = threadIdx.x % kWarp; k < hidden; k += kWarp) {
      const float4 h = before[k];
#pragma unroll
      for (int g = 0; g < 4; ++g) {
        const float weight = lstm_.weight_hh[(g * hidden + unit) * hidden + k];
        shares[0][g] += weight * h.x;
        shares[1][g] += weight * h.y;
        shares[2][g] += weight * h.z;
        shares[3][g] += weight * h.w;
      }
    }
    float of_seats[kSeats];
#pragma unroll
    for (int s = 0; s < kSeats; ++s) of_seats[s] = DealSums(shares[s], 1);
    const CellStep result = StepCell(SumLanes(DealSums(of_seats, 4), 4 * kSeats) + from_inputs, cell);
    if (writes() && gate() == 0) Hidden(step + 1, unit) = result.hidden;
    return result;
  }

 private:
  const LstmWeights& lstm_;
};

// Calls `function` with the smallest size that the kernels are built for and that holds `hidden`.
template <typename Function>
auto WithSize(int hidden, Function function) {
  if (hidden <= 32) return function(std::integral_constant<int, 32>());
  if (hidden <= 64) return function(std::integral_constant<int, 64>());
  return function(std::integral_constant<int, kMaxFusedHidden>());
}

// About as many blocks as the card holds at once, so that each loads the weights once for several sequences.
inline dim3 FusedGrid(int sequences, int size, int processors) {
  return dim3(Min(sequences, processors * BlocksPerProcessor(size)));
}

}  // namespace tidemill::cuda
