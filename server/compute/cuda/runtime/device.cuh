#pragma once

// What the kernels have in common. Shuffles name the whole warp, so all 32 threads must reach each of them.

#include <cuda_runtime.h>

#include <cstddef>

namespace tidemill::cuda {

constexpr int kWarp = 32;
constexpr unsigned kWholeWarp = 0xffffffffU;

__host__ __device__ constexpr int CeilDiv(int a, int b) { return (a + b - 1) / b; }
__host__ __device__ constexpr int Min(int a, int b) { return a < b ? a : b; }
__host__ __device__ constexpr int Max(int a, int b) { return a > b ? a : b; }

template <typename... Parameters, typename... Arguments>
cudaError_t Launch(void (*kernel)(Parameters...), dim3 grid, int threads, size_t shared_bytes, cudaStream_t stream,
                   const Arguments&... arguments) {
  if (shared_bytes > 48 * 1024) {
    const cudaError_t error =
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, static_cast<int>(shared_bytes));
    if (error != cudaSuccess) return error;
  }
  cudaLaunchConfig_t config = {};
  config.gridDim = grid;
  config.blockDim = dim3(threads);
  config.dynamicSmemBytes = shared_bytes;
  config.stream = stream;
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}

// The block's dynamic shared memory, the only kind used: the tests can then poison it and check its bounds.
template <typename T>
__device__ __forceinline__ T* SharedMemory() {
#ifdef __CUDACC__
  extern __shared__ float4 shared_memory[];
  return reinterpret_cast<T*>(shared_memory);
#else
  return static_cast<T*>(emulation::SharedMemory());
#endif
}

// The sum over the threads whose lanes differ only in the bits from `lowest` up to but not including `end`.
template <typename T>
__device__ __forceinline__ T SumLanes(T value, int lowest = 1, int end = kWarp) {
#pragma unroll
  for (int bit = lowest; bit < end; bit *= 2) value += __shfl_xor_sync(kWholeWarp, value, bit);
  return value;
}

// Four threads, `stride` lanes apart, each hold a share of four sums. The nth of them receives the nth sum.
__device__ __forceinline__ float DealSums(const float (&shares)[4], int stride) {
  const bool upper = (threadIdx.x & (2 * stride)) != 0;
  const bool odd = (threadIdx.x & stride) != 0;
  const float a =
      (upper ? shares[2] : shares[0]) + __shfl_xor_sync(kWholeWarp, upper ? shares[0] : shares[2], 2 * stride);
  const float b =
      (upper ? shares[3] : shares[1]) + __shfl_xor_sync(kWholeWarp, upper ? shares[1] : shares[3], 2 * stride);
  return (odd ? b : a) + __shfl_xor_sync(kWholeWarp, odd ? a : b, stride);
}

__device__ __forceinline__ float Sigmoid(float x) { return __fdividef(1.0F, 1.0F + __expf(-x)); }
__device__ __forceinline__ float Tanh(float x) { return 2.0F * Sigmoid(2.0F * x) - 1.0F; }

struct CellStep {
  float gate;  // this thread's, activated
  float hidden, cell;
};

// One step of one unit. Four neighbouring threads bring the arguments of its gates, in the order i, f, g, o.
__device__ __forceinline__ CellStep StepCell(float argument, float cell) {
  const float scale = threadIdx.x % 4 == 2 ? 2.0F : 1.0F;  // makes g's sigmoid a tanh without a branch
  const float gate = scale * Sigmoid(scale * argument) - (scale - 1.0F);
  const float i = __shfl_sync(kWholeWarp, gate, 0, 4);
  const float f = __shfl_sync(kWholeWarp, gate, 1, 4);
  const float g = __shfl_sync(kWholeWarp, gate, 2, 4);
  const float o = __shfl_sync(kWholeWarp, gate, 3, 4);
  const float next = f * cell + i * g;
  return {gate, o * Tanh(next), next};
}

}  // namespace tidemill::cuda
