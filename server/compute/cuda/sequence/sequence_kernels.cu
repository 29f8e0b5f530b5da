#include "compute/cuda/runtime/items.cuh"
#include "compute/cuda/runtime/lstm_layers.cuh"
#include "compute/cuda/sequence/sequence_kernels.h"

namespace tidemill::cuda {
namespace {

__global__ void GatherSequences(const Sequences batch, const InputParts parts, const int32_t* skipped_steps,
                                float* inputs) {
  const int width = Width(parts), items = batch.real->steps * width, skipped = *skipped_steps;
  for (int i = FirstItem(); i < items; i += ItemStride()) inputs[i] = Input(parts, skipped + i / width, i % width);
}

// A sequence's positions, in the order of the block's direction, which is blockIdx.y.
struct Walk {
  Walk() = default;
  __device__ __forceinline__ Walk(const Sequences& batch, int sequence) {
    const int begin = batch.starts[sequence], end = batch.starts[sequence + 1];
    length = end - begin;
    first = blockIdx.y == 0 ? begin : end - 1;
  }

  __device__ __forceinline__ int At(int step) const { return blockIdx.y == 0 ? first + step : first - step; }

  int first = 0, length = 0;
};

// Where a unit of the block's direction lies in SequencePass::outputs.
__device__ __forceinline__ int OutputIndex(int position, int hidden, int unit) {
  return (position * gridDim.y + blockIdx.y) * hidden + unit;
}

__device__ __forceinline__ SavedStep Recall(const SequencePass& pass, const Walk& walk, int step, int unit) {
  const SequencePass::Direction& mine = pass.directions[blockIdx.y];
  const int hidden = pass.directions[0].lstm.hidden, position = walk.At(step);
  const float* const gates = mine.gates + 4 * position * hidden + unit;
  return {gates[0],
          gates[hidden],
          gates[2 * hidden],
          gates[3 * hidden],
          step > 0 ? mine.cells[walk.At(step - 1) * hidden + unit] : 0.0F,
          pass.output_gradient[OutputIndex(position, hidden, unit)]};
}

template <int kHidden>
__global__ void __launch_bounds__(4 * kHidden, BlocksPerProcessor(kHidden))
    FusedSequencesForward(const __grid_constant__ SequencePass pass) {
  if (blockIdx.x >= pass.batch.real->sequences) return;
  const SequencePass::Direction& mine = pass.directions[blockIdx.y];
  ForwardLayer<kHidden> layer(mine.lstm, mine.gates, /*projected=*/true);
  const int hidden = pass.directions[0].lstm.hidden, unit = layer.unit(), gate = layer.gate();

  for (int sequence = blockIdx.x; sequence < pass.batch.real->sequences; sequence += gridDim.x) {
    const Walk walk(pass.batch, sequence);
    if (walk.length == 0) continue;
    CellStep last = {};
    layer.Begin(0.0F, walk.first);
    for (int step = 0; step < walk.length; ++step) {
      const int position = walk.At(step);
      if (layer.live() && gate == 0) mine.previous_hidden[position * hidden + unit] = last.hidden;
      last = layer.Step(last.cell, step + 1 < walk.length ? walk.At(step + 1) : -1);
      if (layer.live() && gate == 1) mine.cells[position * hidden + unit] = last.cell;
      if (layer.live() && gate == 2) pass.outputs[OutputIndex(position, hidden, unit)] = last.hidden;
      if (layer.live()) mine.gates[(4 * position + gate) * hidden + unit] = last.gate;
    }
  }
}

template <int kHidden>
__global__ void __launch_bounds__(4 * kHidden, BlocksPerProcessor(kHidden))
    FusedSequencesBackward(const __grid_constant__ SequencePass pass) {
  if (blockIdx.x >= pass.batch.real->sequences) return;
  const SequencePass::Direction& mine = pass.directions[blockIdx.y];
  BackwardLayer<kHidden> layer(mine.lstm);
  const int hidden = pass.directions[0].lstm.hidden, unit = threadIdx.x / 4, gate = threadIdx.x % 4;
  const bool live = unit < hidden;

  for (int sequence = blockIdx.x; sequence < pass.batch.real->sequences; sequence += gridDim.x) {
    const Walk walk(pass.batch, sequence);
    if (walk.length == 0) continue;
    SavedStep next = live ? Recall(pass, walk, walk.length - 1, unit) : SavedStep{};
    layer.Begin(live ? mine.cells[walk.At(walk.length - 1) * hidden + unit] : 0.0F);
    for (int step = walk.length - 1; step >= 0; --step) {
      const SavedStep now = next;
      if (live && step > 0) next = Recall(pass, walk, step - 1, unit);
      const float gradient = layer.Step(now);
      if (live) mine.gates[(4 * walk.At(step) + gate) * hidden + unit] = gradient;
    }
  }
}

__global__ void __launch_bounds__(1024, 1) WideSequencesForward(const __grid_constant__ SequencePass pass) {
  if (blockIdx.x * kSeats >= pass.batch.real->sequences) return;
  const SequencePass::Direction& mine = pass.directions[blockIdx.y];
  const WideLayer layer(mine.lstm);
  const int hidden = mine.lstm.hidden, sequence = blockIdx.x * kSeats + layer.seat(), gate = layer.gate();
  const Walk walk = sequence < pass.batch.real->sequences ? Walk(pass.batch, sequence) : Walk();
  const int steps = layer.Begin(nullptr, walk.length);

  for (int step = 0; step < steps; ++step) {
    const int position = walk.At(step);
    float* const gates = step < walk.length ? mine.gates + 4 * position * hidden : nullptr;
    for (int unit = threadIdx.x / kWarp; unit < hidden; unit += blockDim.x / kWarp) {
      const float cell = gates != nullptr && step > 0 ? mine.cells[walk.At(step - 1) * hidden + unit] : 0.0F;
      const CellStep result = layer.Step(step, unit, gates, cell);
      if (gates == nullptr || !layer.writes()) continue;
      gates[gate * hidden + unit] = result.gate;
      if (gate == 0) mine.previous_hidden[position * hidden + unit] = layer.Hidden(step, unit);
      if (gate == 1) mine.cells[position * hidden + unit] = result.cell;
      if (gate == 2) pass.outputs[OutputIndex(position, hidden, unit)] = result.hidden;
    }
    __syncthreads();
  }
}

// For each seat and unit, in shared memory: the gradients of its gates, and the two that it carries between steps.
constexpr size_t kWideBackwardBytes = 6 * sizeof(float);

// A unit has four neighbouring threads. Each finds the gates' gradients of one seat, and then carries a quarter of all
// seats' gradients through weight_hh. A card may have room for fewer than kSeats `seats`.
__global__ void __launch_bounds__(1024, 1) WideSequencesBackward(const __grid_constant__ SequencePass pass, int seats) {
  if (blockIdx.x * seats >= pass.batch.real->sequences) return;
  const SequencePass::Direction& mine = pass.directions[blockIdx.y];
  const int hidden = mine.lstm.hidden, seat = threadIdx.x % kSeats, sequence = blockIdx.x * seats + seat;
  const Walk walk = seat < seats && sequence < pass.batch.real->sequences ? Walk(pass.batch, sequence) : Walk();
  float4* const gradients = SharedMemory<float4>();                                // [hidden, seats]
  float* const from_later = reinterpret_cast<float*>(gradients + hidden * seats);  // likewise
  float* const cell_gradients = from_later + hidden * seats;
  int steps = walk.length;
  for (int bit = 1; bit < kSeats; bit *= 2) steps = Max(steps, __shfl_xor_sync(kWholeWarp, steps, bit));

  for (int step = steps - 1; step >= 0; --step) {
    const int position = walk.At(step);
#pragma unroll 1
    for (int unit = step < walk.length ? threadIdx.x / kSeats : hidden; unit < hidden; unit += blockDim.x / kSeats) {
      const int at = unit * seats + seat;
      const bool last = step == walk.length - 1;
      const SavedStep now = Recall(pass, walk, step, unit);
      const float squashed = Tanh(mine.cells[position * hidden + unit]);
      float cell_gradient = last ? 0.0F : cell_gradients[at];
      const float output_gradient = now.Arrive(squashed, last ? 0.0F : from_later[at], cell_gradient);
      float of_gates[4];
#pragma unroll
      for (int gate = 0; gate < 4; ++gate) {
        mine.gates[(4 * position + gate) * hidden + unit] = of_gates[gate] =
            now.Gradient(gate, squashed, output_gradient, cell_gradient);
      }
      gradients[at] = {of_gates[0], of_gates[1], of_gates[2], of_gates[3]};
      cell_gradients[at] = cell_gradient * now.f;
    }
    __syncthreads();
    // The sums of a seat that has not begun are of whatever its memory holds, and are not kept.
#pragma unroll 1
    for (int first = 0; first < hidden; first += blockDim.x / kSeats) {
      const int unit = first + threadIdx.x / kSeats, square = hidden * hidden;
      float shares[kSeats] = {};
#pragma unroll 2
      for (int from = unit < hidden ? seat : hidden; from < hidden; from += kSeats) {
        const float* const weights = mine.lstm.weight_hh + from * hidden + unit;
        const float i = weights[0], f = weights[square], g = weights[2 * square], o = weights[3 * square];
#pragma unroll
        for (int s = 0; s < kSeats; ++s) {
          const float4 slopes = gradients[from * seats + Min(s, seats - 1)];
          shares[s] += i * slopes.x + f * slopes.y + g * slopes.z + o * slopes.w;
        }
      }
      const float sum = DealSums(shares, 1);
      if (unit < hidden && step < walk.length) from_later[unit * seats + seat] = sum;
    }
    __syncthreads();
  }
}

__global__ void Pool(const PoolPass pass) {
  const int items = pass.batch.real->sequences * pass.width;
  for (int i = FirstItem(); i < items; i += ItemStride()) {
    const int begin = pass.batch.starts[i / pass.width], end = pass.batch.starts[i / pass.width + 1];
    const int column = i % pass.width;
    int chosen = pass.largest || column >= pass.hidden ? begin : end - 1;
    float pooled = begin < end ? pass.steps[chosen * pass.width + column] : 0.0F;
    for (int position = pass.largest ? begin + 1 : end; position < end; ++position) {
      const float value = pass.steps[position * pass.width + column];
      if (value <= pooled || isnan(pooled)) continue;
      pooled = value;
      chosen = position;
    }
    pass.pooled[i] = pooled;
    pass.chosen[i] = chosen;
  }
}

__global__ void Unpool(const PoolPass pass) {
  const int items = pass.batch.real->sequences * pass.width;
  for (int i = FirstItem(); i < items; i += ItemStride()) {
    const int end = pass.batch.starts[i / pass.width + 1], chosen = pass.chosen[i];
    const float gradient = pass.pooled[i];
    for (int position = pass.batch.starts[i / pass.width]; position < end; ++position) {
      pass.steps[position * pass.width + i % pass.width] = position == chosen ? gradient : 0.0F;
    }
  }
}

// The table's row behind a sequence's nth score.
__device__ __forceinline__ const float* ScoredRow(const ScorePass& pass, int sequence, int n) {
  return pass.table + (n == 0 ? pass.next[sequence] : pass.shared[n - 1]) * (pass.width + 1);
}

// [top, 1].
__device__ __forceinline__ float Extended(const ScorePass& pass, int sequence, int column) {
  return column < pass.width ? pass.top[sequence * pass.width + column] : 1.0F;
}

// One warp for each score.
__global__ void Score(const ScorePass pass) {
  const int each = 1 + pass.batch.real->shared, items = pass.batch.real->sequences * each, lane = threadIdx.x % kWarp;
  for (int i = FirstItem() / kWarp; i < items; i += ItemStride() / kWarp) {
    const float* const row = ScoredRow(pass, i / each, i % each);
    float sum = 0;
    for (int column = lane; column <= pass.width; column += kWarp)
      sum += row[column] * Extended(pass, i / each, column);
    sum = SumLanes(sum);
    if (lane == 0) pass.scores[i] = sum;
  }
}

// One warp for each window, whose first score is its target's.
__global__ void SoftmaxOfScores(const SampledLoss pass) {
  const SequenceSizes real = *pass.scored.batch.real;
  const int each = 1 + real.shared, lane = threadIdx.x % kWarp;
  double loss = 0;
  for (int window = FirstItem() / kWarp; window < real.sequences; window += ItemStride() / kWarp) {
    float* const scores = pass.scored.scores + window * each;
    const float weight = pass.list[window].weight;
    float largest = -INFINITY, exponentials = 0;
    for (int n = lane; n < each; n += kWarp) largest = fmaxf(largest, scores[n]);
    largest = LargestOfWarp(largest);
    for (int n = lane; n < each; n += kWarp) exponentials += expf(scores[n] - largest);
    const float log_sum = logf(SumLanes(exponentials));
    for (int n = lane; n < each; n += kWarp) {
      const float log_probability = scores[n] - largest - log_sum;
      if (n == 0) loss -= weight * log_probability;
      scores[n] = weight * (n == 0 ? expm1f(log_probability) : expf(log_probability));
    }
  }
  RecordLoss(loss, pass.totals);
}

__global__ void SpreadScoreGradients(const SampledLoss pass) {
  const ScorePass& scored = pass.scored;
  const int windows = scored.batch.real->sequences, each = 1 + scored.batch.real->shared, width = scored.width;
  for (int i = FirstItem(); i < windows * width; i += ItemStride()) {
    const int window = i / width;
    float sum = 0;
#pragma unroll 4
    for (int n = 0; n < each; ++n) sum += scored.scores[window * each + n] * ScoredRow(scored, window, n)[i % width];
    pass.top_gradient[i] = pass.relu && scored.top[i] <= 0 ? 0.0F : sum;
  }
  for (int i = FirstItem(); i < (windows + each - 1) * (width + 1); i += ItemStride()) {
    // A target has its own window's gradient, and a negative that of all windows.
    const int use = i / (width + 1), n = Max(use - windows + 1, 0), end = Min(use + 1, windows);
    float sum = 0;
#pragma unroll 4
    for (int window = n == 0 ? use : 0; window < end; ++window) {
      sum += scored.scores[window * each + n] * Extended(scored, window, i % (width + 1));
    }
    pass.use_gradients[i] = sum;
  }
}

dim3 BlocksFor(int64_t count, int64_t each, int most = kMaxBlocks) { return dim3(Blocks(count * each, most)); }

dim3 FusedSequenceGrid(const SequencePass& pass, int size) {
  const int processors = CeilDiv(pass.processors, pass.direction_count);
  return dim3(FusedGrid(pass.batch.most.sequences, size, processors).x, pass.direction_count);
}

}  // namespace

cudaError_t LaunchGatherSequences(const Sequences& batch, const InputParts& parts, const int32_t* skipped_steps,
                                  float* inputs, cudaStream_t stream) {
  return Launch(GatherSequences, BlocksFor(batch.most.steps, Width(parts)), kThreads, 0, stream, batch, parts,
                skipped_steps, inputs);
}

cudaError_t LaunchSequencesForward(const SequencePass& pass, cudaStream_t stream) {
  const int hidden = pass.directions[0].lstm.hidden;
  if (!pass.fused) {
    return Launch(WideSequencesForward, dim3(CeilDiv(pass.batch.most.sequences, kSeats), pass.direction_count),
                  WideLayer::Threads(hidden), WideLayer::SharedBytes(hidden), stream, pass);
  }
  return WithSize(hidden, [&](auto size) {
    constexpr int kSize = decltype(size)::value;
    return Launch(FusedSequencesForward<kSize>, FusedSequenceGrid(pass, kSize), 4 * kSize,
                  ForwardLayer<kSize>::kSharedBytes, stream, pass);
  });
}

cudaError_t LaunchSequencesBackward(const SequencePass& pass, cudaStream_t stream) {
  const int hidden = pass.directions[0].lstm.hidden;
  if (!pass.fused) {
    const int seats = Min(kSeats, static_cast<int>(pass.shared_bytes / (kWideBackwardBytes * hidden)));
    return Launch(WideSequencesBackward, dim3(CeilDiv(pass.batch.most.sequences, seats), pass.direction_count),
                  Min(CeilDiv(kSeats * hidden, kWarp) * kWarp, 1024), kWideBackwardBytes * hidden * seats, stream, pass,
                  seats);
  }
  return WithSize(hidden, [&](auto size) {
    constexpr int kSize = decltype(size)::value;
    return Launch(FusedSequencesBackward<kSize>, FusedSequenceGrid(pass, kSize), 4 * kSize,
                  BackwardLayer<kSize>::kSharedBytes, stream, pass);
  });
}

cudaError_t LaunchPool(const PoolPass& pass, cudaStream_t stream) {
  return Launch(Pool, BlocksFor(pass.batch.most.sequences, pass.width), kThreads, 0, stream, pass);
}

cudaError_t LaunchUnpool(const PoolPass& pass, cudaStream_t stream) {
  return Launch(Unpool, BlocksFor(pass.batch.most.sequences, pass.width), kThreads, 0, stream, pass);
}

cudaError_t LaunchScores(const ScorePass& pass, cudaStream_t stream) {
  const SequenceSizes& most = pass.batch.most;
  return Launch(Score, BlocksFor(most.sequences, (1 + most.shared) * kWarp), kThreads, 0, stream, pass);
}

cudaError_t LaunchSampledLoss(const SampledLoss& loss, cudaStream_t stream) {
  const SequenceSizes& most = loss.scored.batch.most;
  const cudaError_t error =
      Launch(SoftmaxOfScores, BlocksFor(most.sequences, kWarp, kMaxPartialSums), kThreads, kSumBytes, stream, loss);
  if (error != cudaSuccess) return error;
  return Launch(SpreadScoreGradients, BlocksFor(most.sequences + most.shared, loss.scored.width + 1), kThreads, 0,
                stream, loss);
}

}  // namespace tidemill::cuda
