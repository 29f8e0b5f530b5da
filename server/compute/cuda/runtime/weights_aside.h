#pragma once

#include <array>

#include "compute/cuda/runtime/device_weights.h"
#include "compute/cuda/runtime/runtime.h"
#include "compute/gpu_backend.h"

namespace tidemill::cuda {

// A second copy of the weights on the card, in a stream of its own. Making it holds up the steps only for a copy within
// the card's memory, and the slow way to the host then runs beside them.
class WeightsAside {
 public:
  // `weights` must outlive it.
  explicit WeightsAside(const DeviceWeights& weights) : weights_(weights) {}

  // Makes room for the weights and these rows of the tables.
  absl::Status Prepare(const GpuBackend::RowNumbers& rows);
  cudaStream_t stream() const { return stream_.get(); }
  // Enqueues the copy, and returns the event after which the weights may change again.
  absl::StatusOr<cudaEvent_t> Copy();
  absl::Status Read(TrainingState& state, const GpuBackend::RowValues& values) const;

 private:
  size_t RowFloats(int table) const;

  const DeviceWeights& weights_;
  Stream stream_;
  Event copied_;
  std::array<size_t, kTables> counts_{};

  DeviceMemory memory_;
  size_t most_floats_ = 0, most_rows_ = 0;
  float* floats_ = nullptr;  // the arrays, and then each table's rows
  int32_t* rows_ = nullptr;
  int64_t* updates_ = nullptr;
};

}  // namespace tidemill::cuda
