#include "compute/cuda/runtime/weights_aside.h"

#include <algorithm>

namespace tidemill::cuda {

size_t WeightsAside::RowFloats(int table) const {
  return 3 * static_cast<size_t>(weights_.network().table_width(static_cast<Table>(table)));
}

absl::Status WeightsAside::Prepare(const GpuBackend::RowNumbers& rows) {
  if (stream() == nullptr) {
    TIDEMILL_CUDA_CALL(cudaStreamCreateWithFlags(stream_.out(), cudaStreamNonBlocking));
    TIDEMILL_CUDA_CALL(cudaEventCreateWithFlags(copied_.out(), cudaEventDisableTiming));
  }
  counts_ = {rows[0].size(), rows[1].size()};
  const size_t count = counts_[0] + counts_[1], row_floats = counts_[0] * RowFloats(0) + counts_[1] * RowFloats(1);
  size_t floats = row_floats;
  for (const DeviceWeights::Array& array : weights_.arrays()) floats += array.size;
  if (floats > most_floats_ || count > most_rows_) {
    // With some to spare, since freeing waits for the card.
    const size_t most_floats = std::max(floats + row_floats / 2, most_floats_);
    const size_t most_rows = std::max(count + count / 2, most_rows_);
    memory_ = {};
    most_floats_ = most_rows_ = 0;
    TIDEMILL_RETURN_IF_ERROR(memory_.Allocate(floats_, most_floats));
    TIDEMILL_RETURN_IF_ERROR(memory_.Allocate(rows_, most_rows));
    TIDEMILL_RETURN_IF_ERROR(memory_.Allocate(updates_, 1));
    most_floats_ = most_floats;
    most_rows_ = most_rows;
  }
  TIDEMILL_RETURN_IF_ERROR(CopyNow(rows_, rows[0].data(), rows[0].size_bytes(), cudaMemcpyHostToDevice, stream()));
  return CopyNow(rows_ + counts_[0], rows[1].data(), rows[1].size_bytes(), cudaMemcpyHostToDevice, stream());
}

absl::StatusOr<cudaEvent_t> WeightsAside::Copy() {
  float* to = floats_;
  for (const auto& [values, size] : weights_.arrays()) {
    if (size == 0) continue;
    TIDEMILL_CUDA_CALL(cudaMemcpyAsync(to, values, size * sizeof(float), cudaMemcpyDeviceToDevice, stream()));
    to += size;
  }
  TIDEMILL_CUDA_CALL(
      cudaMemcpyAsync(updates_, &weights_.totals()->updates, sizeof(int64_t), cudaMemcpyDeviceToDevice, stream()));
  const int32_t* rows = rows_;
  for (int table = 0; table < kTables; ++table) {
    for (size_t left = counts_[table]; left > 0;) {
      const size_t count = std::min(left, kMostArrayFloats / RowFloats(table));
      const RowCopy copy{.table = weights_.table(static_cast<Table>(table)),
                         .rows = rows,
                         .count = static_cast<int>(count),
                         .width = static_cast<int>(RowFloats(table) / 3),
                         .values = to,
                         .to_table = false};
      TIDEMILL_CUDA_CALL(LaunchCopyRows(copy, stream()));
      left -= count;
      rows += count;
      to += count * RowFloats(table);
    }
  }
  TIDEMILL_CUDA_CALL(cudaEventRecord(copied_.get(), stream()));
  return copied_.get();
}

absl::Status WeightsAside::Read(TrainingState& state, const GpuBackend::RowValues& values) const {
  const float* from = floats_;
  // In pieces, between which the steps' own copies get their turn on the bus.
  const auto read = [&](std::span<float> to) -> absl::Status {
    constexpr size_t kPieceFloats = 1 << 18;
    for (size_t first = 0; first < to.size(); first += kPieceFloats) {
      const size_t bytes = std::min(kPieceFloats, to.size() - first) * sizeof(float);
      TIDEMILL_RETURN_IF_ERROR(CopyNow(&to[first], from + first, bytes, cudaMemcpyDeviceToHost, stream()));
    }
    from += to.size();
    return absl::OkStatus();
  };
  for (size_t i = 0; const DeviceWeights::Array& array : weights_.arrays()) {
    std::vector<float>& host = *DeviceWeights::ArraysOf(state)[i++];
    host.resize(array.size);
    TIDEMILL_RETURN_IF_ERROR(read(host));
  }
  for (const std::span<float> rows : values) TIDEMILL_RETURN_IF_ERROR(read(rows));
  return CopyNow(&state.updates, updates_, sizeof(int64_t), cudaMemcpyDeviceToHost, stream());
}

}  // namespace tidemill::cuda
