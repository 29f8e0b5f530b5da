// A step network's recurrence. A block takes one run or window at a time through all its steps.

#include "compute/cuda/runtime/kernels.h"
#include "compute/cuda/runtime/lstm_layers.cuh"

namespace tidemill::cuda {
namespace {

__device__ __forceinline__ float* LayerState(const RunPass& pass, int slot) {
  return pass.header->slots + static_cast<size_t>(slot) * pass.state_size + pass.state_offset;
}

template <int kHidden>
__global__ void __launch_bounds__(4 * kHidden, BlocksPerProcessor(kHidden))
    FusedRuns(const __grid_constant__ RunPass pass) {
  if (pass.runs[blockIdx.x].length == 0) return;
  const bool projected = pass.projected != nullptr;
  ForwardLayer<kHidden> layer(pass.lstm, projected ? pass.projected : pass.inputs, projected);
  const int hidden = pass.lstm.hidden, unit = layer.unit(), gate = layer.gate();

  // The four threads of the nth unit also share the nth output. Its weights stay in the cache: in registers they
  // would leave room for only one block on a processor.
  constexpr bool kHasHead = FusesHead(kHidden, 1);

  for (int index = blockIdx.x; index < pass.rows && pass.runs[index].length > 0; index += gridDim.x) {
    const Run run = pass.runs[index];
    const bool carried = layer.live() && run.from >= 0;
    float cell = carried ? LayerState(pass, run.from)[hidden + unit] : 0.0F;
    layer.Begin(carried ? LayerState(pass, run.from)[unit] : 0.0F, run.first);
    for (int row = run.first, end = run.first + run.length; row < end; ++row) {
      const int to = pass.to[row];
      const CellStep step = layer.Step(cell, row + 1 < end ? row + 1 : -1);
      cell = step.cell;
      if (layer.live() && gate < 2) LayerState(pass, to)[gate * hidden + unit] = gate == 0 ? step.hidden : cell;
      if (layer.live() && gate == 2) pass.hidden[row * hidden + unit] = step.hidden;
      if constexpr (kHasHead) {
        if (unit - unit % (kWarp / 4) >= pass.outputs) continue;
        float sum = 0;
#pragma unroll 4
        for (int k = unit < pass.outputs ? gate : hidden; k < hidden; k += 4) {
          sum += pass.head_weight[unit * hidden + k] * layer.hidden()[k];
        }
        sum = SumLanes(sum, 1, 4);
        if (gate == 0 && unit < pass.outputs) pass.predictions[row * pass.outputs + unit] = sum + pass.head_bias[unit];
      }
    }
  }
}

template <int kHidden>
__global__ void __launch_bounds__(4 * kHidden, BlocksPerProcessor(kHidden))
    FusedForward(const __grid_constant__ WindowPass pass) {
  ForwardLayer<kHidden> layer(pass.lstm, pass.projected ? pass.gates : pass.inputs, pass.projected);
  const int hidden = pass.lstm.hidden, unit = layer.unit(), gate = layer.gate();
  const int positions = pass.steps * pass.windows;
  const auto record = [&](int position, float output, float cell) {
    if (!layer.live() || gate >= 2) return;
    (gate == 0 ? pass.hidden : pass.cells)[position * hidden + unit] = gate == 0 ? output : cell;
  };

  for (int window = blockIdx.x; window < pass.windows; window += gridDim.x) {
    const float first = layer.live() ? pass.first_hidden[window * hidden + unit] : 0.0F;
    float cell = layer.live() ? pass.first_cell[window * hidden + unit] : 0.0F;
    record(window, first, cell);
    layer.Begin(first, window);
    for (int position = window; position < positions; position += pass.windows) {
      const int next = position + pass.windows;
      const CellStep step = layer.Step(cell, next < positions ? next : -1);
      cell = step.cell;
      record(next, step.hidden, cell);
      if (layer.live()) pass.gates[(4 * position + gate) * hidden + unit] = step.gate;
    }
  }
}

template <int kHidden>
__global__ void __launch_bounds__(4 * kHidden, BlocksPerProcessor(kHidden))
    FusedBackward(const __grid_constant__ WindowPass pass, const float* hidden_gradient) {
  const int hidden = pass.lstm.hidden, unit = threadIdx.x / 4, gate = threadIdx.x % 4;
  const bool live = unit < hidden;
  BackwardLayer<kHidden> layer(pass.lstm);
  const auto fetch = [&](int position) -> SavedStep {
    if (!live || position < 0) return {};
    const float* gates = pass.gates + 4 * position * hidden + unit;
    const int at = position * hidden + unit;
    return {gates[0], gates[hidden], gates[2 * hidden], gates[3 * hidden], pass.cells[at], hidden_gradient[at]};
  };

  for (int window = blockIdx.x; window < pass.windows; window += gridDim.x) {
    const int last = (pass.steps - 1) * pass.windows + window;
    SavedStep next = fetch(last);
    layer.Begin(live ? pass.cells[(last + pass.windows) * hidden + unit] : 0.0F);
    for (int position = last; position >= 0; position -= pass.windows) {
      const SavedStep now = next;
      next = fetch(position - pass.windows);
      const float gradient = layer.Step(now);
      if (live) pass.gates[(4 * position + gate) * hidden + unit] = gradient;
    }
  }
}

__global__ void __launch_bounds__(1024, 1) WideRuns(const __grid_constant__ RunPass pass) {
  if (pass.runs[blockIdx.x * kSeats].length == 0) return;
  const WideLayer layer(pass.lstm);
  const int hidden = pass.lstm.hidden, index = blockIdx.x * kSeats + layer.seat(), gate = layer.gate();
  const Run run = index < pass.rows ? pass.runs[index] : Run{};
  const float* from = run.length > 0 && run.from >= 0 ? LayerState(pass, run.from) : nullptr;
  const int steps = layer.Begin(from, run.length);

  for (int step = 0; step < steps; ++step) {
    const int row = run.first + step;
    float* const to = step < run.length ? LayerState(pass, pass.to[row]) : nullptr;
    const float* const projected = to != nullptr ? pass.projected + row * 4 * hidden : nullptr;
    for (int unit = threadIdx.x / kWarp; unit < hidden; unit += blockDim.x / kWarp) {
      const CellStep result = layer.Step(step, unit, projected, from != nullptr ? from[hidden + unit] : 0.0F);
      if (to == nullptr || !layer.writes()) continue;
      if (gate < 2) to[gate * hidden + unit] = gate == 0 ? result.hidden : result.cell;
      if (gate == 2) pass.hidden[row * hidden + unit] = result.hidden;
    }
    from = to;
    __syncthreads();
  }
}

}  // namespace

size_t FusedSharedBytes(int hidden) {
  return WithSize(hidden, [](auto size) -> size_t {
    constexpr int kSize = decltype(size)::value;
    return Max(ForwardLayer<kSize>::kSharedBytes, BackwardLayer<kSize>::kSharedBytes);
  });
}

cudaError_t LaunchFusedRuns(const RunPass& pass, int processors, cudaStream_t stream) {
  return WithSize(pass.lstm.hidden, [&](auto size) {
    constexpr int kSize = decltype(size)::value;
    return Launch(FusedRuns<kSize>, FusedGrid(pass.rows, kSize, processors), 4 * kSize,
                  ForwardLayer<kSize>::kSharedBytes, stream, pass);
  });
}

cudaError_t LaunchFusedForward(const WindowPass& pass, int processors, cudaStream_t stream) {
  return WithSize(pass.lstm.hidden, [&](auto size) {
    constexpr int kSize = decltype(size)::value;
    return Launch(FusedForward<kSize>, FusedGrid(pass.windows, kSize, processors), 4 * kSize,
                  ForwardLayer<kSize>::kSharedBytes, stream, pass);
  });
}

cudaError_t LaunchFusedBackward(const WindowPass& pass, const float* hidden_gradient, int processors,
                                cudaStream_t stream) {
  return WithSize(pass.lstm.hidden, [&](auto size) {
    constexpr int kSize = decltype(size)::value;
    return Launch(FusedBackward<kSize>, FusedGrid(pass.windows, kSize, processors), 4 * kSize,
                  BackwardLayer<kSize>::kSharedBytes, stream, pass, hidden_gradient);
  });
}

cudaError_t LaunchWideRuns(const RunPass& pass, cudaStream_t stream) {
  return Launch(WideRuns, dim3(CeilDiv(pass.rows, kSeats)), WideLayer::Threads(pass.lstm.hidden),
                WideLayer::SharedBytes(pass.lstm.hidden), stream, pass);
}

}  // namespace tidemill::cuda
