#pragma once

#include <array>
#include <span>
#include <vector>

#include "compute/backend.h"
#include "compute/cuda/runtime/kernels.h"
#include "compute/cuda/runtime/runtime.h"

namespace tidemill::cuda {

// A model's weights, tables and optimiser on the device, and the arguments of the kernels that read or train them.
class DeviceWeights {
 public:
  explicit DeviceWeights(const BackendOptions& options);

  // Gives a sequence network's tables their first values. All else is undefined until Load.
  absl::Status Allocate(cudaStream_t stream);

  // As in Backend, whose checks they must have passed. They wait for the stream.
  absl::Status Snapshot(TrainingState& state) const;
  absl::Status Load(const TrainingState& state);
  absl::Status ReadRows(Table table, std::span<const int32_t> rows, std::span<float> values);
  absl::Status WriteRows(Table table, std::span<const int32_t> rows, std::span<const float> values);

  // One of the arrays that a TrainingState holds.
  struct Array {
    float* values;
    size_t size;
  };
  static constexpr size_t kArrays = 7;
  std::array<Array, kArrays> arrays() const;
  // Their places in `state`, in the same order.
  template <typename State>
  static auto ArraysOf(State& state) {
    return std::array{
        &state.weights.dense,     &state.first_moment.dense,     &state.second_moment.dense,    &state.averaged,
        &state.weights.embedding, &state.first_moment.embedding, &state.second_moment.embedding};
  }

  const Network& network() const { return options_.network; }
  const float* dense() const { return dense_.weights; }
  const float* averaged() const { return averaged_; }
  const Trained& table(Table table) const { return tables_[static_cast<int>(table)]; }
  Totals* totals() const { return totals_; }

  InputParts Parts(const float* features, const int32_t* tokens) const;
  LossPass LossOver(const Window* list, int windows, int steps, const float* targets, float* values,
                    float* returned) const;
  // Leaves Update::tables empty.
  Update UpdateFrom(float* gradient, int parts, const Header* header, Outcome* outcome) const;

 private:
  absl::Status FillTable(Table table);
  // Launches the copy of at most `chunk_rows_` rows, to or from `chunk_values_`.
  absl::Status CopyChunk(Table table, std::span<const int32_t> rows, bool to_table);

  const BackendOptions options_;
  const size_t dense_size_;
  cudaStream_t stream_ = nullptr;
  DeviceMemory memory_;

  Trained dense_{};
  std::array<Trained, kTables> tables_{};
  float* averaged_ = nullptr;
  Totals* totals_ = nullptr;

  // Rows travel between the host and the tables by way of these.
  size_t chunk_rows_ = 0;
  int32_t* chunk_numbers_ = nullptr;
  float* chunk_values_ = nullptr;
};

}  // namespace tidemill::cuda
