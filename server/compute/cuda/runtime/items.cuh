#pragma once

// For kernels whose threads, or warps, stride over a list of items.

#include "compute/cuda/runtime/device.cuh"
#include "compute/cuda/runtime/kernels.h"

namespace tidemill::cuda {

constexpr int kThreads = 256;
constexpr int kMaxBlocks = 2048;
constexpr size_t kSumBytes = sizeof(double) * kThreads / kWarp;
static_assert(kMaxPartialSums <= kThreads, "one block adds them up, one to a thread");

inline int Blocks(int64_t items, int most = kMaxBlocks) {
  return items >= int64_t{most} * kThreads ? most : CeilDiv(static_cast<int>(items), kThreads);
}
__device__ __forceinline__ int FirstItem() { return blockIdx.x * kThreads + threadIdx.x; }
__device__ __forceinline__ int ItemStride() { return gridDim.x * kThreads; }

// Gives every thread the block's sum.
__device__ __forceinline__ double SumBlock(double value) {
  double* const of_warps = SharedMemory<double>();
  value = SumLanes(value);
  if (threadIdx.x % kWarp == 0) of_warps[threadIdx.x / kWarp] = value;
  __syncthreads();
  double sum = 0;
  for (int warp = 0; warp < kThreads / kWarp; ++warp) sum += of_warps[warp];
  __syncthreads();
  return sum;
}

__device__ __forceinline__ void RecordLoss(double loss, Totals* totals) {
  loss = SumBlock(loss);
  if (threadIdx.x == 0) totals->loss[blockIdx.x] = loss;
  if (FirstItem() == 0) totals->loss_count = gridDim.x;
}

__device__ __forceinline__ float LargestOfWarp(float value) {
  for (int bit = 1; bit < kWarp; bit *= 2) value = fmaxf(value, __shfl_xor_sync(kWholeWarp, value, bit));
  return value;
}

__host__ __device__ inline int Width(const InputParts& parts) {
  return parts.feature_count + parts.token_count * parts.embedding;
}

__device__ __forceinline__ float Input(const InputParts& parts, int step, int column) {
  if (column < parts.feature_count) return parts.features[step * parts.feature_count + column];
  column -= parts.feature_count;
  const int token = parts.tokens[step * parts.token_count + column / parts.embedding];
  return parts.table[token * parts.embedding + column % parts.embedding];
}

}  // namespace tidemill::cuda
