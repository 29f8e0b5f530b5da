// What comes before and after the LSTM in either engine: gathering inputs, the loss and the update.

#include "compute/cuda/runtime/items.cuh"
#include "compute/cuda/runtime/kernels.h"

namespace tidemill::cuda {
namespace {

__global__ void GatherRows(const InputParts parts, const Header* header, int rows, float* inputs) {
  const int width = Width(parts);
  for (int i = FirstItem(); i < rows * width; i += ItemStride()) {
    inputs[i] = i / width < header->rows ? Input(parts, i / width, i % width) : 0.0F;
  }
}

__global__ void GatherWindows(const WindowGather gather) {
  const int width = Width(gather.parts), windows = gather.windows, hidden = gather.hidden;
  for (int i = FirstItem(); i < gather.steps * windows * width; i += ItemStride()) {
    const int window = i / width % windows, step = i / width / windows;
    const bool real = step < gather.list[window].length;
    gather.inputs[i] = real ? Input(gather.parts, window * gather.steps + step, i % width) : 0.0F;
  }
  for (int i = FirstItem(); i < gather.layers * windows * hidden; i += ItemStride()) {
    const int slot = gather.list[i / hidden % windows].start, layer = i / hidden / windows;
    const size_t at = (static_cast<size_t>(slot) * gather.layers + layer) * 2 * hidden + i % hidden;
    gather.first_hidden[i] = slot < 0 ? 0.0F : gather.header->slots[at];
    gather.first_cell[i] = slot < 0 ? 0.0F : gather.header->slots[at + hidden];
  }
}

__global__ void LossByOutput(const LossPass pass) {
  double loss = 0;
  for (int i = FirstItem(); i < pass.steps * pass.windows * pass.outputs; i += ItemStride()) {
    const int index = i / pass.outputs % pass.windows, step = i / pass.outputs / pass.windows;
    const int in_plan = (index * pass.steps + step) * pass.outputs + i % pass.outputs;
    const Window window = pass.list[index];
    const bool real = step < window.length;
    const float output = pass.values[i], target = pass.targets[in_plan];
    float gradient = 0;
    if (real && !isnan(target) && pass.logistic) {
      const float small = expf(-fabsf(output));
      loss += static_cast<double>(window.weight) * (fmaxf(output, 0.0F) - output * target + log1pf(small));
      gradient = window.weight * ((output < 0 ? small : 1.0F) / (1.0F + small) - target);
    } else if (real && !isnan(target)) {
      const float error = output - target;
      const float slope = fabsf(error) > pass.huber_delta ? copysignf(pass.huber_delta, error) : error;
      loss += static_cast<double>(window.weight * slope) * (error - 0.5F * slope);
      gradient = window.weight * slope;
    }
    pass.returned[in_plan] = real ? output : 0.0F;
    pass.values[i] = gradient;
  }
  RecordLoss(loss, pass.totals);
}

// One warp for each step.
__global__ void CrossEntropyLoss(const LossPass pass) {
  const int lane = threadIdx.x % kWarp;
  double loss = 0;
  for (int position = FirstItem() / kWarp; position < pass.steps * pass.windows; position += ItemStride() / kWarp) {
    const int index = position % pass.windows, step = position / pass.windows;
    const int in_plan = (index * pass.steps + step) * pass.outputs;
    const Window window = pass.list[index];
    const bool real = step < window.length;
    float* const logits = pass.values + position * pass.outputs;
    const float* const targets = pass.targets + in_plan;

    float largest = -INFINITY, mass = 0;
    for (int k = lane; k < pass.outputs; k += kWarp) {
      largest = fmaxf(largest, logits[k]);
      mass += targets[k];
    }
    largest = LargestOfWarp(largest);
    mass = SumLanes(mass);
    float exponentials = 0;
    for (int k = lane; k < pass.outputs; k += kWarp) exponentials += expf(logits[k] - largest);
    const float log_sum = logf(SumLanes(exponentials));

    const bool scored = real && !isnan(mass);
    for (int k = lane; k < pass.outputs; k += kWarp) {
      const float log_probability = logits[k] - largest - log_sum;
      if (scored) loss -= window.weight * targets[k] * log_probability;
      pass.returned[in_plan + k] = real ? logits[k] : 0.0F;
      logits[k] = scored ? window.weight * (mass * expf(log_probability) - targets[k]) : 0.0F;
    }
  }
  RecordLoss(loss, pass.totals);
}

// A row's gradient is summed in two stages, or one frequent token would hold up the step. The first stays within
// stretches of the sorted uses.
constexpr int kStretch = 32;

__host__ __device__ int ThreadsOfUse(const TableUpdate& table) { return Min(table.width, kWarp); }
__device__ __forceinline__ int TokenOf(uint64_t use) { return static_cast<int32_t>(use >> 32); }
__device__ __forceinline__ int PlaceOf(uint64_t use) { return static_cast<int32_t>(use); }

// Calls `visit(table, use, column)` for each row's first use and, with `stretches`, for its first in every stretch.
template <typename Visit>
__device__ __forceinline__ void ForFirstUses(const Update& update, bool stretches, Visit visit) {
#pragma unroll 1
  for (int index = 0; index < kTables; ++index) {
    const TableUpdate& table = update.tables[index];
    const int threads = ThreadsOfUse(table);
    for (int i = FirstItem(); i < table.count * threads; i += ItemStride()) {
      const int use = i / threads, token = TokenOf(table.uses[use]);
      if (token < 0) break;
      if (use > 0 && TokenOf(table.uses[use - 1]) == token && !(stretches && use % kStretch == 0)) continue;
#pragma unroll 1
      for (int column = i % threads; column < table.width; column += threads) visit(table, use, column);
    }
  }
}

// Adds to a use's gradient those of its row's uses from `first`, `stride` apart and before `end`.
__device__ __forceinline__ float AddUses(const TableUpdate& table, int use, int column, int first, int stride,
                                         int end) {
  const uint64_t mine = table.uses[use];
  float sum = table.use_gradients[PlaceOf(mine) + column];
  for (int other = first; other < end && TokenOf(table.uses[other]) == TokenOf(mine); other += stride) {
    sum += table.use_gradients[PlaceOf(table.uses[other]) + column];
  }
  return table.use_gradients[PlaceOf(mine) + column] = sum;
}

__device__ __forceinline__ int NextStretch(int use) { return (use / kStretch + 1) * kStretch; }

__global__ void SumStretches(const __grid_constant__ Update update) {
  ForFirstUses(update, /*stretches=*/true, [](const TableUpdate& table, int use, int column) {
    AddUses(table, use, column, use + 1, 1, Min(NextStretch(use), table.count));
  });
}

__global__ void SumGradient(const __grid_constant__ Update update) {
  double squares = 0;
  for (int i = FirstItem(); i < update.dense_size; i += ItemStride()) {
    float sum = 0;
#pragma unroll 8
    for (int part = 0; part < update.parts; ++part) sum += update.gradient[part * update.dense_size + i];
    update.gradient[i] = sum;
    squares += static_cast<double>(sum) * sum;
  }
  ForFirstUses(update, /*stretches=*/false, [&](const TableUpdate& table, int use, int column) {
    const float sum = AddUses(table, use, column, NextStretch(use), kStretch, table.count);
    squares += static_cast<double>(sum) * sum;
  });
  squares = SumBlock(squares);
  if (threadIdx.x == 0) update.totals->squares[blockIdx.x] = squares;
  if (FirstItem() == 0) update.totals->this_update = update.totals->updates + 1;
}

// Takes the same grid as SumGradient. Every block adds up the same partial sums, so all reach the same verdict.
__global__ void ApplyGradient(const __grid_constant__ Update update) {
  Totals& totals = *update.totals;
  const auto loss = static_cast<float>(SumBlock(threadIdx.x < totals.loss_count ? totals.loss[threadIdx.x] : 0.0));
  const double squares = SumBlock(threadIdx.x < gridDim.x ? totals.squares[threadIdx.x] : 0.0);
  const auto norm = static_cast<float>(sqrt(squares));
  const bool finite = isfinite(loss) && isfinite(static_cast<float>(squares));  // Adam keeps squares as floats
  if (FirstItem() == 0) {
    *update.outcome = {loss, norm, finite ? 1 : 0};
    if (finite) totals.updates = totals.this_update;
  }
  if (!finite) return;

  const float learning_rate = update.header->learning_rate, averaging = update.header->averaging;
  const float scale = update.clip > 0 ? fminf(1.0F, update.clip / (norm + 1e-6F)) : 1.0F;
  // 1 - beta^n, without the cancellation that single precision would suffer at small n.
  const auto count = static_cast<float>(totals.this_update);
  const float first_correction = -expm1f(count * update.log_beta1);
  const float second_correction = -expm1f(count * update.log_beta2);
  const auto apply = [&](const Trained& trained, int at, float gradient) {
    float direction = gradient * scale;
    if (update.adam) {
      const float first = update.beta1 * trained.first_moment[at] + (1.0F - update.beta1) * direction;
      const float second = update.beta2 * trained.second_moment[at] + (1.0F - update.beta2) * direction * direction;
      trained.first_moment[at] = first;
      trained.second_moment[at] = second;
      direction = first / first_correction / (sqrtf(second / second_correction) + update.epsilon);
    }
    return trained.weights[at] -= learning_rate * (update.weight_decay * trained.weights[at] + direction);
  };

  for (int i = FirstItem(); i < update.dense_size; i += ItemStride()) {
    const float weight = apply(update.dense, i, update.gradient[i]), averaged = update.averaged[i];
    update.averaged[i] = averaging == 1.0F ? weight : averaged + averaging * (weight - averaged);
  }
  ForFirstUses(update, /*stretches=*/false, [&](const TableUpdate& table, int use, int column) {
    const uint64_t key = table.uses[use];
    apply(table.trained, TokenOf(key) * table.width + column, table.use_gradients[PlaceOf(key) + column]);
  });
}

__global__ void CopyRows(const RowCopy copy) {
  for (int i = FirstItem(); i < copy.count * 3 * copy.width; i += ItemStride()) {
    const int row = copy.rows[i / copy.width / 3], part = i / copy.width % 3;
    if (row < 0) continue;
    float* const array = part == 0   ? copy.table.weights
                         : part == 1 ? copy.table.first_moment
                                     : copy.table.second_moment;
    float& in_table = array[row * copy.width + i % copy.width];
    if (copy.to_table) {
      in_table = copy.values[i];
    } else {
      copy.values[i] = in_table;
    }
  }
}

__global__ void GatherSlots(const float* store, const int32_t* slots, int count, int state_size, float* states) {
  for (int i = FirstItem(); i < count * state_size; i += ItemStride()) {
    states[i] = store[static_cast<size_t>(slots[i / state_size]) * state_size + i % state_size];
  }
}

__global__ void CopySegments(const SegmentCopy copy) {
  const Segment segment = copy.segments[blockIdx.y];
  const float* const from = copy.from + (copy.to_ours ? segment.theirs : segment.ours);
  float* const to = copy.to + (copy.to_ours ? segment.ours : segment.theirs);
  for (int i = FirstItem(); i < segment.size; i += ItemStride()) to[i] = from[i];
}

}  // namespace

cudaError_t LaunchGatherRows(const InputParts& parts, const Header* header, int rows, float* inputs,
                             cudaStream_t stream) {
  return Launch(GatherRows, dim3(Blocks(rows * Width(parts))), kThreads, 0, stream, parts, header, rows, inputs);
}

cudaError_t LaunchGatherWindows(const WindowGather& gather, cudaStream_t stream) {
  const int items = gather.windows * Max(gather.steps * Width(gather.parts), gather.layers * gather.hidden);
  return Launch(GatherWindows, dim3(Blocks(items)), kThreads, 0, stream, gather);
}

cudaError_t LaunchLoss(const LossPass& pass, cudaStream_t stream) {
  const int items = pass.steps * pass.windows * (pass.cross_entropy ? kWarp : pass.outputs);
  return Launch(pass.cross_entropy ? CrossEntropyLoss : LossByOutput, dim3(Blocks(items, kMaxPartialSums)), kThreads,
                kSumBytes, stream, pass);
}

cudaError_t LaunchUpdate(const Update& update, cudaStream_t stream) {
  int items = 0;
  for (const TableUpdate& table : update.tables) items = Max(items, table.count * ThreadsOfUse(table));
  cudaError_t error = items > 0 ? Launch(SumStretches, dim3(Blocks(items)), kThreads, 0, stream, update) : cudaSuccess;
  const dim3 grid(Blocks(Max(items, update.dense_size), kMaxPartialSums));
  if (error == cudaSuccess) error = Launch(SumGradient, grid, kThreads, kSumBytes, stream, update);
  return error != cudaSuccess ? error : Launch(ApplyGradient, grid, kThreads, kSumBytes, stream, update);
}

cudaError_t LaunchCopyRows(const RowCopy& copy, cudaStream_t stream) {
  return Launch(CopyRows, dim3(Blocks(copy.count * 3 * copy.width)), kThreads, 0, stream, copy);
}

cudaError_t LaunchGatherSlots(const float* store, const int32_t* slots, int count, int state_size, float* states,
                              cudaStream_t stream) {
  return Launch(GatherSlots, dim3(Blocks(count * state_size)), kThreads, 0, stream, store, slots, count, state_size,
                states);
}

cudaError_t LaunchCopySegments(const SegmentCopy& copy, cudaStream_t stream) {
  return Launch(CopySegments, dim3(Blocks(copy.largest / 8 + 1, 64), copy.count), kThreads, 0, stream, copy);
}

}  // namespace tidemill::cuda
