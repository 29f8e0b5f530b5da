#include "compute/cuda/runtime/device_weights.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

namespace tidemill::cuda {
namespace {

constexpr size_t kChunkFloats = 1 << 20;

// Threads that wrote one row twice would race, so all but a row's last mention become negative.
std::vector<int32_t> LastMentions(std::span<const int32_t> rows) {
  std::vector<int32_t> order(rows.size()), kept(rows.begin(), rows.end());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [rows](int32_t index) { return std::pair(rows[index], index); });
  for (size_t i = 1; i < order.size(); ++i) {
    if (rows[order[i - 1]] == rows[order[i]]) kept[order[i - 1]] = -1;
  }
  return kept;
}

}  // namespace

DeviceWeights::DeviceWeights(const BackendOptions& options)
    : options_(options), dense_size_(Layout(options.network).size) {}

absl::Status DeviceWeights::Allocate(cudaStream_t stream) {
  if (dense_size_ > kMostArrayFloats) {
    return absl::InvalidArgumentError("the weights exceed 4 GiB, the GPU's limit; use a smaller network");
  }
  stream_ = stream;
  const Network& network = options_.network;
  const size_t vocabulary = network.vocabulary;
  const size_t embedding = network.table_width(Table::kEmbedding), output = network.table_width(Table::kOutput);
  for (const auto& [trained, size] :
       {std::pair{&dense_, dense_size_}, {&tables_[0], vocabulary * embedding}, {&tables_[1], vocabulary * output}}) {
    for (float** array : {&trained->weights, &trained->first_moment, &trained->second_moment}) {
      TIDEMILL_RETURN_IF_ERROR(memory_.Allocate(*array, size));
    }
  }
  TIDEMILL_RETURN_IF_ERROR(memory_.Allocate(averaged_, dense_size_));
  TIDEMILL_RETURN_IF_ERROR(memory_.Allocate(totals_, 1));

  const size_t row_floats = 3 * std::max(embedding, output);
  if (!network.sequences() || vocabulary * row_floats == 0) return absl::OkStatus();
  chunk_rows_ = std::clamp<size_t>(kChunkFloats / row_floats, 1, vocabulary);
  TIDEMILL_RETURN_IF_ERROR(memory_.Allocate(chunk_numbers_, chunk_rows_));
  TIDEMILL_RETURN_IF_ERROR(memory_.Allocate(chunk_values_, chunk_rows_ * row_floats));
  TIDEMILL_RETURN_IF_ERROR(FillTable(Table::kEmbedding));
  return FillTable(Table::kOutput);
}

absl::Status DeviceWeights::FillTable(Table which) {
  const size_t vocabulary = options_.network.vocabulary, width = options_.network.table_width(which);
  if (width == 0) return absl::OkStatus();
  for (float* moment : {table(which).first_moment, table(which).second_moment}) {
    TIDEMILL_CUDA_CALL(cudaMemsetAsync(moment, 0, vocabulary * width * sizeof(float), stream_));
  }
  std::vector<float> chunk(chunk_rows_ * width);
  for (size_t first = 0; first < vocabulary; first += chunk_rows_) {
    const size_t count = std::min(chunk_rows_, vocabulary - first);
    for (size_t i = 0; i < count; ++i) {
      InitialRow(which, options_.seed, static_cast<int32_t>(first + i), std::span(chunk).subspan(i * width, width));
    }
    TIDEMILL_RETURN_IF_ERROR(CopyNow(table(which).weights + first * width, chunk.data(), count * width * sizeof(float),
                                     cudaMemcpyHostToDevice, stream_));
  }
  return absl::OkStatus();
}

std::array<DeviceWeights::Array, DeviceWeights::kArrays> DeviceWeights::arrays() const {
  const Network& network = options_.network;
  const size_t table_size = network.sequences() ? 0 : static_cast<size_t>(network.vocabulary) * network.embedding;
  const Trained& embedding = table(Table::kEmbedding);
  return {{{dense_.weights, dense_size_},
           {dense_.first_moment, dense_size_},
           {dense_.second_moment, dense_size_},
           {averaged_, dense_size_},
           {embedding.weights, table_size},
           {embedding.first_moment, table_size},
           {embedding.second_moment, table_size}}};
}

absl::Status DeviceWeights::Snapshot(TrainingState& state) const {
  for (size_t i = 0; const auto& [values, size] : arrays()) {
    std::vector<float>& host = *ArraysOf(state)[i++];
    host.resize(size);
    TIDEMILL_RETURN_IF_ERROR(CopyNow(host.data(), values, size * sizeof(float), cudaMemcpyDeviceToHost, stream_));
  }
  return CopyNow(&state.updates, &totals_->updates, sizeof(int64_t), cudaMemcpyDeviceToHost, stream_);
}

absl::Status DeviceWeights::Load(const TrainingState& state) {
  for (size_t i = 0; const auto& [values, size] : arrays()) {
    const std::vector<float>& host = *ArraysOf(state)[i++];
    TIDEMILL_RETURN_IF_ERROR(CopyNow(values, host.data(), size * sizeof(float), cudaMemcpyHostToDevice, stream_));
  }
  return CopyNow(&totals_->updates, &state.updates, sizeof(int64_t), cudaMemcpyHostToDevice, stream_);
}

absl::Status DeviceWeights::CopyChunk(Table which, std::span<const int32_t> rows, bool to_table) {
  TIDEMILL_RETURN_IF_ERROR(CopyNow(chunk_numbers_, rows.data(), rows.size_bytes(), cudaMemcpyHostToDevice, stream_));
  const RowCopy copy{.table = table(which),
                     .rows = chunk_numbers_,
                     .count = static_cast<int>(rows.size()),
                     .width = options_.network.table_width(which),
                     .values = chunk_values_,
                     .to_table = to_table};
  TIDEMILL_CUDA_CALL(LaunchCopyRows(copy, stream_));
  return absl::OkStatus();
}

absl::Status DeviceWeights::ReadRows(Table table, std::span<const int32_t> rows, std::span<float> values) {
  const size_t row_floats = 3 * static_cast<size_t>(options_.network.table_width(table));
  for (size_t first = 0; first * row_floats < values.size(); first += chunk_rows_) {
    const size_t count = std::min(chunk_rows_, rows.size() - first);
    TIDEMILL_RETURN_IF_ERROR(CopyChunk(table, rows.subspan(first, count), /*to_table=*/false));
    TIDEMILL_RETURN_IF_ERROR(CopyNow(&values[first * row_floats], chunk_values_, count * row_floats * sizeof(float),
                                     cudaMemcpyDeviceToHost, stream_));
  }
  return absl::OkStatus();
}

absl::Status DeviceWeights::WriteRows(Table table, std::span<const int32_t> rows, std::span<const float> values) {
  const size_t row_floats = 3 * static_cast<size_t>(options_.network.table_width(table));
  for (size_t first = 0; first * row_floats < values.size(); first += chunk_rows_) {
    const size_t count = std::min(chunk_rows_, rows.size() - first);
    TIDEMILL_RETURN_IF_ERROR(CopyNow(chunk_values_, &values[first * row_floats], count * row_floats * sizeof(float),
                                     cudaMemcpyHostToDevice, stream_));
    TIDEMILL_RETURN_IF_ERROR(CopyChunk(table, LastMentions(rows.subspan(first, count)), /*to_table=*/true));
  }
  TIDEMILL_CUDA_CALL(cudaStreamSynchronize(stream_));  // the next step may run in the other lane
  return absl::OkStatus();
}

InputParts DeviceWeights::Parts(const float* features, const int32_t* tokens) const {
  const Network& network = options_.network;
  return {features, tokens, table(Table::kEmbedding).weights, network.features, network.tokens, network.embedding};
}

LossPass DeviceWeights::LossOver(const Window* list, int windows, int steps, const float* targets, float* values,
                                 float* returned) const {
  const Network& network = options_.network;
  return {.list = list,
          .windows = windows,
          .steps = steps,
          .outputs = network.outputs,
          .cross_entropy = network.loss == Loss::kCrossEntropy,
          .logistic = network.loss == Loss::kLogistic,
          .huber_delta = network.loss == Loss::kHuber ? kHuberDelta : std::numeric_limits<float>::infinity(),
          .targets = targets,
          .values = values,
          .returned = returned,
          .totals = totals_};
}

Update DeviceWeights::UpdateFrom(float* gradient, int parts, const Header* header, Outcome* outcome) const {
  const Optimizer& optimizer = options_.optimizer;
  return {.header = header,
          .dense = dense_,
          .averaged = averaged_,
          .dense_size = static_cast<int>(dense_size_),
          .gradient = gradient,
          .parts = parts,
          .tables = {},
          .adam = optimizer.kind == Optimizer::Kind::kAdamW,
          .beta1 = optimizer.beta1,
          .beta2 = optimizer.beta2,
          .log_beta1 = std::log(optimizer.beta1),
          .log_beta2 = std::log(optimizer.beta2),
          .epsilon = optimizer.epsilon,
          .weight_decay = optimizer.weight_decay,
          .clip = optimizer.clip,
          .totals = totals_,
          .outcome = outcome};
}

}  // namespace tidemill::cuda
