// The engine of every other shape: cuDNN's LSTM for the windows. Prediction rows go through a kernel of ours,
// since each row's cell state is wanted and cuDNN returns only a sequence's last.

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <map>
#include <vector>

#include "compute/cuda/runtime/runtime.h"
#include "compute/cuda/step/cudnn_descriptors.h"
#include "compute/cuda/step/engine.h"
#include "compute/cuda/step/staging.h"

namespace tidemill::cuda {

namespace {

class CudnnEngine final : public Engine {
 public:
  CudnnEngine(const BackendOptions& options, bool persistent, cudaStream_t stream)
      : options_(options),
        layout_(options.network),
        persistent_forward_(persistent && options.network.hidden <= kMostPersistentForward),
        persistent_backward_(persistent && options.network.hidden <= kMostPersistentBackward),
        stream_(stream) {}

  absl::Status Start() {
    TIDEMILL_RETURN_IF_ERROR(LoadCudnn());
    {
      const std::unique_lock lock = LockWholeCard();
      TIDEMILL_CUDA_CALL(cudnnCreate(cudnn_.out()));
    }
    TIDEMILL_CUDA_CALL(cudnnSetStream(cudnn_.get(), stream_));
    TIDEMILL_CUDA_CALL(cudnnCreateDropoutDescriptor(dropout_.out()));
    TIDEMILL_CUDA_CALL(cudnnSetDropoutDescriptor(dropout_.get(), cudnn_.get(), /*dropout=*/0, nullptr, 0, /*seed=*/0));
    TIDEMILL_ASSIGN_OR_RETURN(lstm_,
                              DescribeLstm(options_.network, options_.precision, persistent_forward_, dropout_.get()));
    TIDEMILL_ASSIGN_OR_RETURN(backward_,
                              DescribeLstm(options_.network, options_.precision, persistent_backward_, dropout_.get()));
    TIDEMILL_RETURN_IF_ERROR(PlaceWeights());

    size_t most_work = 0, most_reserve = 0;
    for (const int windows : WindowBuckets(options_.max_windows)) {
      if (windows == 0) continue;
      Shape& shape = shapes_[windows];
      TIDEMILL_ASSIGN_OR_RETURN(shape.batch, DescribeBatch(options_.network, options_.window, windows));
      for (const LstmDescriptor* lstm : {&lstm_, &backward_}) {
        size_t work_bytes = 0, reserve_bytes = 0;
        TIDEMILL_CUDA_CALL(cudnnGetRNNTempSpaceSizes(cudnn_.get(), lstm->get(), CUDNN_FWD_MODE_TRAINING,
                                                     shape.batch.inputs.get(), &work_bytes, &reserve_bytes));
        shape.work_bytes = std::max(shape.work_bytes, work_bytes);
        shape.reserve_bytes = std::max(shape.reserve_bytes, reserve_bytes);
      }
      most_work = std::max(most_work, shape.work_bytes);
      most_reserve = std::max(most_reserve, shape.reserve_bytes);
    }
    TIDEMILL_RETURN_IF_ERROR(memory_.Allocate(work_, most_work));
    TIDEMILL_RETURN_IF_ERROR(memory_.Allocate(reserve_, most_reserve));
    TIDEMILL_RETURN_IF_ERROR(
        memory_.Allocate(outputs_, options_.window * options_.max_windows * options_.network.hidden));
    return Upload(lengths_, std::vector<int32_t>(options_.max_windows, options_.window));
  }

  std::string description() const override {
    const size_t version = cudnnGetVersion();
    return absl::StrCat("cuDNN ", version / 10000, ".", version / 100 % 100, persistent_forward_ ? " persistent" : "",
                        options_.precision == Precision::kFp32 ? "" : " in TF32");
  }
  bool needs_warm_up() const override { return true; }
  bool AdvanceProjects(int /*inputs*/) const override { return false; }
  bool AdvanceAppliesHead() const override { return false; }
  int GradientParts(int /*windows*/) const override { return 1; }

  absl::Status Advance(const RunPass& pass) override {
    TIDEMILL_CUDA_CALL(LaunchWideRuns(pass, stream_));
    return absl::OkStatus();
  }

  absl::StatusOr<const float*> Forward(const WindowBatch& batch) override {
    const auto& [described, work_bytes, reserve_bytes] = shapes_.at(batch.windows);
    TIDEMILL_RETURN_IF_ERROR(CopyWeights(batch.weights, weights_, /*to_ours=*/false));
    TIDEMILL_CUDA_CALL(cudnnRNNForward(cudnn_.get(), lstm_.get(), CUDNN_FWD_MODE_TRAINING, lengths_,  //
                                       described.inputs.get(), batch.inputs, described.outputs.get(), outputs_,
                                       described.states.get(), batch.first_hidden, /*hy=*/nullptr,
                                       described.states.get(), batch.first_cell, /*cy=*/nullptr,  //
                                       weight_bytes_, weights_, work_bytes, work_, reserve_bytes, reserve_));
    return outputs_;
  }

  absl::Status Backward(const WindowBatch& batch) override {
    const auto& [described, work_bytes, reserve_bytes] = shapes_.at(batch.windows);
    // This comes first even where nothing needs the inputs' gradient: it leaves in `reserve_` what the next one reads.
    TIDEMILL_CUDA_CALL(cudnnRNNBackwardData_v8(
        cudnn_.get(), backward_.get(), lengths_, described.outputs.get(), outputs_, batch.hidden_gradient,
        described.inputs.get(), batch.input_gradient, described.states.get(), batch.first_hidden, /*dhy=*/nullptr,
        /*dhx=*/nullptr, described.states.get(), batch.first_cell, /*dcy=*/nullptr, /*dcx=*/nullptr, weight_bytes_,
        weights_, work_bytes, work_, reserve_bytes, reserve_));
    // cuDNN can only add to a gradient.
    TIDEMILL_CUDA_CALL(cudaMemsetAsync(gradient_, 0, weight_bytes_, stream_));
    TIDEMILL_CUDA_CALL(cudnnRNNBackwardWeights_v8(
        cudnn_.get(), backward_.get(), CUDNN_WGRAD_MODE_ADD, lengths_, described.inputs.get(), batch.inputs,
        described.states.get(), batch.first_hidden, described.outputs.get(), outputs_,  //
        weight_bytes_, gradient_, work_bytes, work_, reserve_bytes, reserve_));
    return CopyWeights(gradient_, batch.gradient, /*to_ours=*/true);
  }

 private:
  struct Shape {
    BatchDescriptors batch;
    size_t work_bytes = 0, reserve_bytes = 0;
  };

  template <typename T>
  absl::Status Upload(T*& array, const std::vector<T>& values) {
    TIDEMILL_RETURN_IF_ERROR(memory_.Allocate(array, values.size()));
    return CopyNow(array, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice, stream_);
  }

  // cuDNN's buffer has a layout of its own, so this asks where each gate's matrix and bias lie.
  absl::Status PlaceWeights() {
    TIDEMILL_CUDA_CALL(cudnnGetRNNWeightSpaceSize(cudnn_.get(), lstm_.get(), &weight_bytes_));
    const size_t floats = (weight_bytes_ + sizeof(float) - 1) / sizeof(float);
    TIDEMILL_RETURN_IF_ERROR(memory_.Allocate(weights_, floats));
    TIDEMILL_RETURN_IF_ERROR(memory_.Allocate(gradient_, floats));
    TIDEMILL_CUDA_CALL(cudaMemsetAsync(weights_, 0, weight_bytes_, stream_));
    TensorDescriptor matrix_shape, bias_shape;
    TIDEMILL_CUDA_CALL(cudnnCreateTensorDescriptor(matrix_shape.out()));
    TIDEMILL_CUDA_CALL(cudnnCreateTensorDescriptor(bias_shape.out()));

    std::vector<Segment> segments;
    const auto place = [&](const Tensor& tensor, int gate, void* address) {
      const auto size = static_cast<int32_t>(tensor.size() / 4);
      segments.push_back({.ours = static_cast<int32_t>(tensor.offset) + gate * size,
                          .theirs = static_cast<int32_t>(static_cast<float*>(address) - weights_),
                          .size = size});
      largest_segment_ = std::max(largest_segment_, size);
    };
    for (int layer = 0; layer < options_.network.layers; ++layer) {
      // 0 to 3 act on the input and 4 to 7 on the previous output, each in our order: i, f, g, o.
      for (int id = 0; id < 8; ++id) {
        void *matrix = nullptr, *bias = nullptr;
        TIDEMILL_CUDA_CALL(cudnnGetRNNWeightParams(cudnn_.get(), lstm_.get(), layer, weight_bytes_, weights_, id,
                                                   matrix_shape.get(), &matrix, bias_shape.get(), &bias));
        const Layout::Layer& tensors = layout_.layers[layer];
        place(id < 4 ? tensors.weight_ih : tensors.weight_hh, id % 4, matrix);
        place(id < 4 ? tensors.bias_ih : tensors.bias_hh, id % 4, bias);
      }
    }
    segment_count_ = static_cast<int>(segments.size());
    return Upload(segments_, segments);
  }

  absl::Status CopyWeights(const float* from, float* to, bool to_ours) {
    TIDEMILL_CUDA_CALL(LaunchCopySegments({segments_, segment_count_, largest_segment_, from, to, to_ours}, stream_));
    return absl::OkStatus();
  }

  const BackendOptions options_;
  const Layout layout_;
  const bool persistent_forward_, persistent_backward_;
  cudaStream_t stream_;
  DeviceMemory memory_;
  Owned<cudnnHandle_t, cudnnDestroy, /*kWaitsForCard=*/true> cudnn_;
  Owned<cudnnDropoutDescriptor_t, cudnnDestroyDropoutDescriptor> dropout_;
  LstmDescriptor lstm_, backward_;
  std::map<int, Shape> shapes_;  // by the number of windows

  size_t weight_bytes_ = 0;
  float *weights_ = nullptr, *gradient_ = nullptr;  // in cuDNN's layout
  Segment* segments_ = nullptr;
  int segment_count_ = 0, largest_segment_ = 0;
  std::byte *work_ = nullptr, *reserve_ = nullptr;
  int32_t* lengths_ = nullptr;
  float* outputs_ = nullptr;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Engine>> MakeCudnnEngine(const BackendOptions& options, bool persistent,
                                                        cudaStream_t stream) {
  auto engine = std::make_unique<CudnnEngine>(options, persistent, stream);
  TIDEMILL_RETURN_IF_ERROR(engine->Start());
  return engine;
}

}  // namespace tidemill::cuda
