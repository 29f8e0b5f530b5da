// A block takes a tile of steps through the whole network, and in training back again, with every activation in shared
// memory. The weights are 59 KB, and stay in the cache.

#include "compute/cuda/mixer/mixer_kernels.h"
#include "compute/cuda/runtime/items.cuh"

namespace tidemill::cuda::mixer {
namespace {

constexpr int kRows = kWarp;  // of a tile: one warp mixes them, a row to a thread

template <int kWidth>
using Matrix = float[kRows][kWidth];

struct Tile {
  Matrix<kInputs> inputs;
  Matrix<kHidden> first, second;
  Matrix<kOutputs + 4> outputs;  // the padding spreads a column over the banks
};

// A thread's share of a tile's rows of kColumns: one column of several neighbouring rows.
template <int kColumns>
struct Share {
  static constexpr int kCount = kRows * kColumns / kThreads;

  static __device__ __forceinline__ int column() { return threadIdx.x % kColumns; }
  static __device__ __forceinline__ int row(int n) { return threadIdx.x / kColumns * kCount + n; }

  // Adds the product of `in`, [kRows, kDepth], and a matrix of which `at(d)` gives this column's rows from d to d + 3.
  template <int kDepth, int kStride, typename At>
  __device__ __forceinline__ void Add(const Matrix<kStride>& in, At at) {
#pragma unroll 2
    for (int d = 0; d < kDepth; d += 4) {
      const float4 w = at(d);
#pragma unroll
      for (int n = 0; n < kCount; ++n) {
        const float4 x = *reinterpret_cast<const float4*>(&in[row(n)][d]);
        sums[n] = sums[n] + x.x * w.x + x.y * w.y + x.z * w.z + x.w * w.w;
      }
    }
  }

  template <int kDepth, int kStride>
  __device__ __forceinline__ void AddLayer(const Matrix<kStride>& in, const float* layer) {
    const float* const mine = layer + column();
#pragma unroll
    for (int n = 0; n < kCount; ++n) sums[n] += mine[kDepth * kColumns];
    Add<kDepth>(in, [mine](int d) -> float4 {
      return {mine[d * kColumns], mine[(d + 1) * kColumns], mine[(d + 2) * kColumns], mine[(d + 3) * kColumns]};
    });
  }

  // The other way, from the slopes of the layer's kDepth outputs.
  template <int kDepth, int kStride>
  __device__ __forceinline__ void AddBackThrough(const Matrix<kStride>& slopes, const float* layer) {
    const float* const mine = layer + column() * kDepth;
    Add<kDepth>(slopes, [mine](int d) { return *reinterpret_cast<const float4*>(mine + d); });
  }

  float sums[kCount] = {};
};

// Adds a tile's share to the gradient of a layer. The same thread has the same numbers for every tile.
template <int kDepth, int kColumns, int kStride>
__device__ __forceinline__ void AddGradient(const Matrix<kDepth>& in, const Matrix<kStride>& slopes, float* layer) {
  const int column = threadIdx.x % kColumns;
#pragma unroll 1
  for (int d = threadIdx.x / kColumns * 4; d < kDepth; d += kThreads / kColumns * 4) {
    float sums[4] = {}, of_bias = 0;
#pragma unroll 4
    for (int row = 0; row < kRows; ++row) {
      const float4 x = *reinterpret_cast<const float4*>(&in[row][d]);
      const float slope = slopes[row][column];
      sums[0] += x.x * slope;
      sums[1] += x.y * slope;
      sums[2] += x.z * slope;
      sums[3] += x.w * slope;
      of_bias += slope;
    }
#pragma unroll
    for (int n = 0; n < 4; ++n) layer[(d + n) * kColumns + column] += sums[n];
    if (d == 0) layer[kDepth * kColumns + column] += of_bias;
  }
}

__device__ __forceinline__ float Rectified(float x) { return x < 0 ? 0.0F : x; }
__device__ __forceinline__ float Limited(float x, float most) { return fminf(fmaxf(x, -most), most); }

// From `input(row, column)` for the first `rows`, and zeros after them, to Tile::outputs.
template <typename Input>
__device__ __forceinline__ void Forward(const float* weights, int rows, Input input, Tile& tile) {
#pragma unroll 4
  for (int i = threadIdx.x; i < kRows * kInputs; i += kThreads) {
    tile.inputs[i / kInputs][i % kInputs] = i / kInputs < rows ? input(i / kInputs, i % kInputs) : 0.0F;
  }
  __syncthreads();
  Share<kHidden> first, second;
  first.AddLayer<kInputs>(tile.inputs, weights + kFirstLayer);
#pragma unroll
  for (int n = 0; n < first.kCount; ++n) tile.first[first.row(n)][first.column()] = Rectified(first.sums[n]);
  __syncthreads();
  second.AddLayer<kHidden>(tile.first, weights + kSecondLayer);
#pragma unroll
  for (int n = 0; n < second.kCount; ++n) {
    tile.second[second.row(n)][second.column()] = Rectified(first.sums[n]) + Rectified(second.sums[n]);
  }
  __syncthreads();
  Share<kOutputs> out;
  out.AddLayer<kHidden>(tile.second, weights + kOutLayer);
#pragma unroll
  for (int n = 0; n < out.kCount; ++n) tile.outputs[out.row(n)][out.column()] = out.sums[n];
  __syncthreads();
}

// What one step's outputs make of its experts. It leaves the shares in place of the logits, and the distances between
// the knots in place of their logarithms.
struct Mixture {
  __device__ __forceinline__ Mixture(const Constants& constants, const Origin& origin, const Step& step, float* outputs)
      : origin(origin), step(step) {
#pragma unroll
    for (int kind = 0; kind < kKinds; ++kind) gates[kind] = outputs[kGates + kind];
    float all_odds = 0, weighted = 0;
#pragma unroll 4
    for (int expert = 0; expert < kExpertCount; ++expert) {
      const float odds = outputs[expert] = expf(Limited(outputs[expert], constants.largest_logit));
      all_odds += odds;
      weighted += odds * Expert(expert);
    }
    const float per_odds = 1 / all_odds;
    for (int expert = 0; expert < kExpertCount; ++expert) outputs[expert] *= per_odds;
    mixed = weighted * per_odds;

    float* const widths = outputs + kWidths;
#pragma unroll
    for (int gap = 0; gap < kKnotCount - 1; ++gap) {
      widths[gap] = step.unit * constants.usual_widths[gap] * expf(Limited(widths[gap], constants.largest_log_width));
    }
    knots[kMiddle] = mixed + step.unit * outputs[kMedianShift];
    mean = knots[kMiddle] + step.unit * outputs[kMeanShift];
#pragma unroll
    for (int away = 0; away < kMiddle; ++away) {
      knots[kMiddle + away + 1] = knots[kMiddle + away] + widths[kMiddle + away];
      knots[kMiddle - away - 1] = knots[kMiddle - away] - widths[kMiddle - away - 1];
    }
  }

  // With its offsets.
  __device__ __forceinline__ float Expert(int expert) const {
    float value = step.experts[expert];
#pragma unroll
    for (int kind = 0; kind < kKinds; ++kind) value += gates[kind] * origin.offsets[kind][expert];
    return value;
  }

  const Origin& origin;
  const Step& step;
  float gates[kKinds], knots[kKnotCount], mixed, mean;
};

// Returns the loss times `weight`, and leaves its slopes in place of the outputs.
__device__ __forceinline__ float Learn(const Constants& constants, const Example& example, float weight,
                                       float* outputs) {
  const Mixture mix(constants, example.origin, example.step, outputs);
  const float unit = example.step.unit, error = (mix.mean - example.actual) / unit;
  const float limited = Limited(error, constants.mean_delta), of_mean = weight * constants.mean_share * limited;
  float loss = of_mean * unit * (error - limited / 2), of_median = of_mean, of_knots[kKnotCount];
#pragma unroll
  for (int knot = 0; knot < kKnotCount; ++knot) {
    const float over = mix.knots[knot] - example.actual;
    of_knots[knot] = weight * constants.knot_shares[knot] * ((over > 0 ? 1.0F : 0.0F) - constants.knot_levels[knot]);
    loss += of_knots[knot] * over;
    of_median += of_knots[knot];
  }

  float below = 0, above = 0, of_gates[kKinds] = {};
#pragma unroll
  for (int gap = 0; gap < kMiddle; ++gap) {
    outputs[kWidths + gap] *= below -= of_knots[gap];
    outputs[kWidths + kKnotCount - 2 - gap] *= above += of_knots[kKnotCount - 1 - gap];
  }
#pragma unroll 4
  for (int expert = 0; expert < kExpertCount; ++expert) {
    const float share = of_median * outputs[expert];
    outputs[expert] = share * (mix.Expert(expert) - mix.mixed);
#pragma unroll
    for (int kind = 0; kind < kKinds; ++kind) of_gates[kind] += share * example.origin.offsets[kind][expert];
  }
#pragma unroll
  for (int kind = 0; kind < kKinds; ++kind) outputs[kGates + kind] = of_gates[kind];
  outputs[kMedianShift] = of_median * unit;
  outputs[kMeanShift] = of_mean * unit;
  for (int unused = kMeanShift + 1; unused < kWidths; ++unused) outputs[unused] = 0;
  return loss;
}

// From the slopes in Tile::outputs. Each layer's units give way to the slopes of its sums.
__device__ __forceinline__ void Backward(const float* weights, Tile& tile, float* gradient) {
  AddGradient<kHidden, kOutputs>(tile.second, tile.outputs, gradient + kOutLayer);
  Share<kHidden> slopes;
  slopes.AddBackThrough<kOutputs>(tile.outputs, weights + kOutLayer);
  __syncthreads();
#pragma unroll
  for (int n = 0; n < slopes.kCount; ++n) {
    float& unit = tile.second[slopes.row(n)][slopes.column()];
    unit = unit > tile.first[slopes.row(n)][slopes.column()] ? slopes.sums[n] : 0.0F;
  }
  __syncthreads();
  AddGradient<kHidden, kHidden>(tile.first, tile.second, gradient + kSecondLayer);
  slopes.AddBackThrough<kHidden>(tile.second, weights + kSecondLayer);
  __syncthreads();
#pragma unroll
  for (int n = 0; n < slopes.kCount; ++n) {
    float& unit = tile.first[slopes.row(n)][slopes.column()];
    unit = unit > 0 ? slopes.sums[n] : 0.0F;
  }
  __syncthreads();
  AddGradient<kInputs, kHidden>(tile.inputs, tile.first, gradient + kFirstLayer);
  __syncthreads();
}

__device__ __forceinline__ float InputOf(const Origin& origin, const Step& step, int column) {
  return column < kOfOrigin ? origin.inputs[column] : step.inputs[column - kOfOrigin];
}

__global__ void __launch_bounds__(kThreads, 2) Predict(const __grid_constant__ PredictPass pass) {
  Tile& tile = *SharedMemory<Tile>();
  const int first = blockIdx.x * kRows, rows = Min(kRows, pass.count - first);
  const auto origin = [&](int row) -> const Origin& { return pass.origins[(pass.skipped + first + row) / pass.each]; };
  const Step* const steps = pass.steps + first;
  Forward(pass.weights, rows, [&](int row, int column) { return InputOf(origin(row), steps[row], column); }, tile);

  const int row = threadIdx.x;
  if (row >= rows) return;
  const Mixture mix(pass.constants, origin(row), steps[row], tile.outputs[row]);
  Forecast& forecast = pass.forecasts[first + row];
#pragma unroll
  for (int knot = 0; knot < kKnotCount; ++knot) forecast.knots[knot] = mix.knots[knot];
  forecast.mean = mix.mean;
  forecast.mixed = mix.mixed;
  for (int expert = 0; expert < kExpertCount; ++expert) forecast.shares[expert] = tile.outputs[row][expert];
#pragma unroll
  for (int kind = 0; kind < kKinds; ++kind) forecast.gates[kind] = mix.gates[kind];
}

__global__ void __launch_bounds__(kThreads, 1) Gradient(const __grid_constant__ GradientPass pass) {
  Tile& tile = *SharedMemory<Tile>();
  Sums& part = pass.parts[blockIdx.x];
  for (int i = threadIdx.x; i < kWeights; i += kThreads) part.gradient[i] = 0;
  double loss = 0;
  for (int first = blockIdx.x * kRows; first < pass.count; first += gridDim.x * kRows) {
    const Example* const examples = pass.examples + first;
    const int rows = Min(kRows, pass.count - first), mine = threadIdx.x;
    const auto input = [&](int row, int column) { return InputOf(examples[row].origin, examples[row].step, column); };
    Forward(pass.weights, rows, input, tile);
    if (mine < rows) {
      loss += Learn(pass.constants, examples[mine], pass.scale * examples[mine].weight, tile.outputs[mine]);
    } else if (mine < kRows) {
      for (int column = 0; column < kOutputs; ++column) tile.outputs[mine][column] = 0;
    }
    __syncthreads();
    Backward(pass.weights, tile, part.gradient);
  }
  if (threadIdx.x >= kWarp) return;
  loss = SumLanes(loss);
  if (threadIdx.x == 0) part.loss = loss;
}

__global__ void SumParts(const Sums* parts, int count, Sums* total) {
  for (int i = FirstItem(); i < kWeights; i += ItemStride()) {
    float sum = 0;
#pragma unroll 8
    for (int part = 0; part < count; ++part) sum += parts[part].gradient[i];
    total->gradient[i] = sum;
  }
  if (FirstItem() != 0) return;
  double loss = 0;
  for (int part = 0; part < count; ++part) loss += parts[part].loss;
  total->loss = loss;
}

}  // namespace

cudaError_t LaunchPredict(const PredictPass& pass, cudaStream_t stream) {
  return Launch(Predict, dim3(CeilDiv(pass.count, kRows)), kThreads, sizeof(Tile), stream, pass);
}

cudaError_t LaunchGradient(const GradientPass& pass, cudaStream_t stream) {
  const int parts = Min(CeilDiv(pass.count, kRows), kMostParts);
  const cudaError_t error = Launch(Gradient, dim3(parts), kThreads, sizeof(Tile), stream, pass);
  if (error != cudaSuccess) return error;
  return Launch(SumParts, dim3(Blocks(kWeights)), kThreads, 0, stream, pass.parts, parts, pass.total);
}

}  // namespace tidemill::cuda::mixer
