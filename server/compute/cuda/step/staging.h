#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "compute/backend.h"
#include "compute/cuda/runtime/kernels.h"

namespace tidemill::cuda {

// The sizes that a graph was captured for. A plan is padded to the smallest bucket that holds it.
struct Bucket {
  int rows = 0;
  int windows = 0;
};

// Ascending, from 0 to the largest. Padded rows cost next to nothing, so their sizes lie further apart.
std::vector<int> RowBuckets(int max_rows);
std::vector<int> WindowBuckets(int max_windows);

// An array at the same place in a pinned buffer and in its twin on the device.
template <typename T>
struct Field {
  size_t offset = 0;

  T* in(void* buffer) const { return reinterpret_cast<T*>(static_cast<std::byte*>(buffer) + offset); }

  // Places `count` elements at the end of a buffer of `bytes`.
  void Append(size_t count, size_t& bytes) {
    constexpr size_t kAlignment = 128;  // a cache line of the GPU
    offset = (bytes + kAlignment - 1) / kAlignment * kAlignment;
    bytes = offset + count * sizeof(T);
  }
};

// The one buffer that a step copies in, and the one that it copies out. Rows lie run by run in both.
struct Transfer {
  Transfer(const BackendOptions& options, Bucket bucket);

  Bucket bucket;

  Field<Header> header;
  Field<Run> runs;
  Field<int32_t> row_slots, row_tokens;
  Field<float> row_features;
  Field<Window> windows;
  Field<int32_t> window_tokens;
  Field<float> window_features, window_targets;
  size_t in_bytes = 0;

  Field<Outcome> outcome;
  Field<float> row_outputs, window_outputs;
  size_t out_bytes = 0;
};

// Writes plans into pinned buffers. What pads a bucket is left as it was, except for the lengths that mark it.
class Stager {
 public:
  explicit Stager(const BackendOptions& options);

  // `plan` must have passed CallChecker. `places` receives where each of its rows went.
  void Stage(const StepPlan& plan, float* slots, const Transfer& transfer, void* buffer, std::span<int32_t> places);

 private:
  void StageRows(const StepPlan& plan, const Transfer& transfer, void* buffer, std::span<int32_t> places);

  Network network_;
  std::vector<int32_t> next_row_;
};

}  // namespace tidemill::cuda
