// Sorts the uses of a table's rows by token, so that one thread can own each number of the table's gradient: no
// atomics, and so the same sum on every run. No two keys are equal, so a key's place is the count of those below it.

#include "compute/cuda/runtime/items.cuh"
#include "compute/cuda/runtime/kernels.h"

namespace tidemill::cuda {
namespace {

constexpr int kWays = 8;  // sorted runs that one pass merges

__device__ __forceinline__ uint64_t KeyOf(const TokenUses& uses, int index) {
  int position = index / uses.each;
  bool live = index < uses.count;
  if (live && uses.list != nullptr) {
    const int steps = uses.count / uses.each / uses.windows, window = position / steps, step = position % steps;
    live = step < uses.list[window].length;
    position = step * uses.windows + window;
  } else if (live) {
    live = position < *uses.live_steps;
  }
  if (!live) return uint64_t{0xffffffffU} << 32 | static_cast<uint32_t>(index);
  const int skipped = uses.skipped_steps != nullptr ? *uses.skipped_steps * uses.each : 0;
  const int place = position * uses.step_floats + uses.skipped_floats + index % uses.each * uses.width;
  return static_cast<uint64_t>(uses.tokens[skipped + index]) << 32 | static_cast<uint32_t>(place);
}

// Leaves sorted runs of kThreads.
__global__ void SortRuns(const __grid_constant__ TokenUses uses, uint64_t* to) {
  uint64_t* const keys = SharedMemory<uint64_t>();
  const uint64_t key = keys[threadIdx.x] = KeyOf(uses, FirstItem());
  __syncthreads();
  int place = blockIdx.x * kThreads;
#pragma unroll 8
  for (int other = 0; other < kThreads; ++other) place += keys[other] < key ? 1 : 0;
  if (place < uses.count) to[place] = key;
}

// `run` is a power of two. A key's binary searches advance side by side, so that their loads overlap.
__global__ void MergeRuns(const uint64_t* from, int count, int run, uint64_t* to) {
  for (int i = FirstItem(); i < count; i += ItemStride()) {
    const uint64_t key = from[i];
    const int first = i / run / kWays * kWays * run;
    int below[kWays] = {};
#pragma unroll 1
    for (int stride = run; stride > 0; stride /= 2) {
#pragma unroll
      for (int way = 0; way < kWays; ++way) {
        const int64_t at = first + int64_t{way} * run + below[way] + stride - 1;
        if (below[way] + stride <= run && at < count && from[at] < key) below[way] += stride;
      }
    }
    int place = first;
#pragma unroll
    for (int way = 0; way < kWays; ++way) place += below[way];
    to[place] = key;
  }
}

}  // namespace

cudaError_t LaunchSortUses(const TokenUses& uses, uint64_t* sorted, uint64_t* scratch, cudaStream_t stream) {
  int passes = 0;
  for (int64_t run = kThreads; run < uses.count; run *= kWays) ++passes;
  uint64_t* const sides[] = {sorted, scratch};  // by the passes that are left
  cudaError_t error = Launch(SortRuns, dim3(CeilDiv(uses.count, kThreads)), kThreads, sizeof(uint64_t) * kThreads,
                             stream, uses, sides[passes % 2]);
  for (int64_t run = kThreads; passes > 0 && error == cudaSuccess; run *= kWays, --passes) {
    error = Launch(MergeRuns, dim3(Blocks(uses.count)), kThreads, 0, stream, sides[passes % 2], uses.count,
                   static_cast<int>(run), sides[1 - passes % 2]);
  }
  return error;
}

}  // namespace tidemill::cuda
