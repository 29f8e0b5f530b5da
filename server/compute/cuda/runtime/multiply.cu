// Our own matrix products. Several go in one launch, each with its bias or its bias's gradient, which cuBLAS
// would need further launches for. A block makes one tile of one product, and a thread four by four of the tile.

#include <cstdint>

#include "compute/cuda/runtime/device.cuh"
#include "compute/cuda/runtime/kernels.h"

namespace tidemill::cuda {
namespace {

constexpr int kTile = 64;
constexpr int kDepth = 32;
constexpr int kThreads = 256;
constexpr int kLoads = kTile * kDepth / kThreads;

struct Slab {
  float values[kDepth][kTile + 4];  // the padding spreads a column over the banks and keeps rows aligned
};

// Carries slabs of one factor to shared memory by way of registers, so that the next loads while this one is used.
class SlabLoader {
 public:
  __device__ __forceinline__ SlabLoader(const Product::Factor& factor, int first, int count, int depth)
      : factor_(factor), first_(first), count_(count), depth_(depth) {}

  __device__ __forceinline__ void Fetch(int begin, int end) {
#pragma unroll
    for (int load = 0; load < kLoads; ++load) {
      const int line = first_ + Line(load), d = begin + Depth(load);
      const int index = factor_.transposed ? d * count_ + line : line * depth_ + d;
      fetched_[load] = line < count_ && d < end ? factor_.values[index] : 0.0F;
    }
  }

  __device__ __forceinline__ void Store(Slab& slab) const {
#pragma unroll
    for (int load = 0; load < kLoads; ++load) slab.values[Depth(load)][Line(load)] = fetched_[load];
  }

 private:
  // Neighbouring threads read neighbouring floats, whichever way the factor lies.
  __device__ __forceinline__ int Line(int load) const {
    return factor_.transposed ? threadIdx.x % kTile : threadIdx.x / kDepth + load * (kThreads / kDepth);
  }
  __device__ __forceinline__ int Depth(int load) const {
    return factor_.transposed ? threadIdx.x / kTile + load * (kThreads / kTile) : threadIdx.x % kDepth;
  }

  const Product::Factor factor_;
  const int first_, count_, depth_;
  float fetched_[kLoads];
};

__host__ __device__ int Tiles(const Product& product) {
  return CeilDiv(product.rows, kTile) * CeilDiv(product.columns, kTile);
}

__global__ void __launch_bounds__(kThreads, 2) Multiply(const __grid_constant__ Products products) {
  const Product& product = products.list[blockIdx.y];
  const int rows = product.live_rows != nullptr ? *product.live_rows : product.rows, columns = product.columns;
  const int live_depth = product.live_depth != nullptr ? *product.live_depth : product.depth;
  const int tile = blockIdx.x % Tiles(product), part = blockIdx.x / Tiles(product);
  const int part_depth = CeilDiv(live_depth, product.parts);
  const int begin = part * part_depth, end = Min(begin + part_depth, live_depth);
  const int tile_row = tile / CeilDiv(columns, kTile) * kTile, tile_column = tile % CeilDiv(columns, kTile) * kTile;
  if (part >= product.parts || tile_row >= rows) return;
  // A warp covers eight columns, so in a narrow product most warps only load.
  const int my_row = threadIdx.x % 16 * 4, my_column = threadIdx.x / 16 * 4;
  const int column = tile_column + my_column;

  Slab* const slabs = SharedMemory<Slab>();
  SlabLoader left(product.left, tile_row, rows, product.depth);
  SlabLoader right(product.right, tile_column, columns, product.depth);
  float sums[4][4] = {};
  float left_sums[4] = {};
  left.Fetch(begin, end);
  right.Fetch(begin, end);
  for (int at = begin; at < end; at += kDepth) {
    left.Store(slabs[0]);
    right.Store(slabs[1]);
    __syncthreads();
    left.Fetch(at + kDepth, end);
    right.Fetch(at + kDepth, end);
    const int depth = column < columns ? Min(kDepth, end - at) : 0;
#pragma unroll 4
    for (int d = 0; d < depth; ++d) {
      const float4 a = *reinterpret_cast<const float4*>(&slabs[0].values[d][my_row]);
      const float4 b = *reinterpret_cast<const float4*>(&slabs[1].values[d][my_column]);
      const float lefts[4] = {a.x, a.y, a.z, a.w};
#pragma unroll
      for (int r = 0; r < 4; ++r) {
        sums[r][0] += lefts[r] * b.x;
        sums[r][1] += lefts[r] * b.y;
        sums[r][2] += lefts[r] * b.z;
        sums[r][3] += lefts[r] * b.w;
        left_sums[r] += lefts[r];
      }
    }
    __syncthreads();
  }

  float* const out = product.out + part * product.part_stride;
  const bool aligned = columns % 4 == 0 && reinterpret_cast<uintptr_t>(out) % sizeof(float4) == 0;
#pragma unroll
  for (int r = 0; r < 4; ++r) {
    const int row = tile_row + my_row + r;
    if (row >= rows || column >= columns) continue;
    if (product.left_sums != nullptr && column == 0) product.left_sums[part * product.part_stride + row] = left_sums[r];
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      if (column + c >= columns) continue;
      if (product.bias != nullptr && part == 0) sums[r][c] += product.bias[column + c];
      const int at = row * columns + column + c;
      if (product.accumulate) sums[r][c] += out[at];
      if (product.relu && sums[r][c] < 0) sums[r][c] = 0;
      if (product.mask != nullptr && product.mask[at] <= 0) sums[r][c] = 0;
      if (!aligned) out[at] = sums[r][c];
    }
    if (aligned) {
      *reinterpret_cast<float4*>(out + row * columns + column) = {sums[r][0], sums[r][1], sums[r][2], sums[r][3]};
    }
  }
}

constexpr int kSumThreads = 1024;

// A factor for each blockIdx.y.
__global__ void ClearPadding(const __grid_constant__ Product product) {
  const int width = blockIdx.y == 0 ? product.rows : product.columns;
  float* const values = const_cast<float*>(blockIdx.y == 0 ? product.left.values : product.right.values);
  const int first = *product.live_depth * width + blockIdx.x * kThreads + threadIdx.x;
  for (int i = first; i < product.depth * width; i += gridDim.x * kThreads) values[i] = 0;
}

// A part for each blockIdx.y. A warp's lanes take neighbouring rows, and the block's warps share out the depth.
__global__ void __launch_bounds__(kSumThreads) CompleteParts(const __grid_constant__ Product product) {
  const int part = blockIdx.y, part_depth = CeilDiv(product.depth, product.parts);
  const int row = blockIdx.x * kWarp + threadIdx.x % kWarp;
  const int end = row < product.rows ? Min((part + 1) * part_depth, product.depth) : 0;
  float sum = 0;
#pragma unroll 8
  for (int d = part * part_depth + threadIdx.x / kWarp; d < end; d += kSumThreads / kWarp) {
    sum += product.left.values[d * product.rows + row];
  }
  float* const sums = SharedMemory<float>();
  sums[threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.x < kWarp && row < product.rows) {
    for (int other = threadIdx.x + kWarp; other < kSumThreads; other += kWarp) sum += sums[other];
    product.left_sums[part * product.part_stride + row] = sum;
  }
  const int size = part > 0 ? product.rows * product.columns : 0;
  for (int i = blockIdx.x * kSumThreads + threadIdx.x; i < size; i += gridDim.x * kSumThreads) {
    product.out[part * product.part_stride + i] = 0;
  }
}

}  // namespace

cudaError_t LaunchClearPadding(const Product& product, cudaStream_t stream) {
  const int blocks = Min(CeilDiv(product.depth * Max(product.rows, product.columns), 16 * kThreads), 512);
  return Launch(ClearPadding, dim3(blocks, 2), kThreads, 0, stream, product);
}

cudaError_t LaunchCompleteParts(const Product& product, cudaStream_t stream) {
  return Launch(CompleteParts, dim3(CeilDiv(product.rows, kWarp), product.parts), kSumThreads,
                sizeof(float) * kSumThreads, stream, product);
}

cudaError_t LaunchMultiply(const Products& products, cudaStream_t stream) {
  int blocks = 0;
  for (int i = 0; i < products.count; ++i) blocks = Max(blocks, Tiles(products.list[i]) * products.list[i].parts);
  return Launch(Multiply, dim3(blocks, products.count), kThreads, 2 * sizeof(Slab), stream, products);
}

}  // namespace tidemill::cuda
