#include "compute/cuda/step/cudnn_descriptors.h"

#include <vector>

namespace tidemill::cuda {
namespace {

absl::StatusOr<SequenceDescriptor> DescribeSequences(int steps, int windows, int width) {
  const std::vector<int> lengths(windows, steps);
  SequenceDescriptor sequences;
  TIDEMILL_CUDA_CALL(cudnnCreateRNNDataDescriptor(sequences.out()));
  TIDEMILL_CUDA_CALL(cudnnSetRNNDataDescriptor(sequences.get(), CUDNN_DATA_FLOAT,
                                               CUDNN_RNN_DATA_LAYOUT_SEQ_MAJOR_UNPACKED, steps, windows, width,
                                               lengths.data(), /*paddingFill=*/nullptr));
  return sequences;
}

}  // namespace

absl::Status ToStatus(cudnnStatus_t status, const char* call) {
  return status == CUDNN_STATUS_SUCCESS ? absl::OkStatus() : CallFailed(call, cudnnGetErrorString(status));
}

absl::StatusOr<LstmDescriptor> DescribeLstm(const Network& network, cudnnDropoutDescriptor_t dropout) {
  LstmDescriptor lstm;
  TIDEMILL_CUDA_CALL(cudnnCreateRNNDescriptor(lstm.out()));
  // FMA math keeps out TF32, whose 10 bits would not agree with the CPU. A projection of the full size means none.
  TIDEMILL_CUDA_CALL(cudnnSetRNNDescriptor_v8(
      lstm.get(), CUDNN_RNN_ALGO_STANDARD, CUDNN_LSTM, CUDNN_RNN_DOUBLE_BIAS, CUDNN_UNIDIRECTIONAL, CUDNN_LINEAR_INPUT,
      CUDNN_DATA_FLOAT, CUDNN_DATA_FLOAT, CUDNN_FMA_MATH, network.input_size(0), network.hidden,
      /*projSize=*/network.hidden, network.layers, dropout, CUDNN_RNN_PADDED_IO_ENABLED));
  return lstm;
}

absl::StatusOr<BatchDescriptors> DescribeBatch(const Network& network, int steps, int windows) {
  BatchDescriptors batch;
  TIDEMILL_ASSIGN_OR_RETURN(batch.inputs, DescribeSequences(steps, windows, network.input_size(0)));
  TIDEMILL_ASSIGN_OR_RETURN(batch.outputs, DescribeSequences(steps, windows, network.hidden));
  const int sizes[] = {network.layers, windows, network.hidden};
  const int strides[] = {windows * network.hidden, network.hidden, 1};
  TIDEMILL_CUDA_CALL(cudnnCreateTensorDescriptor(batch.states.out()));
  TIDEMILL_CUDA_CALL(cudnnSetTensorNdDescriptor(batch.states.get(), CUDNN_DATA_FLOAT, 3, sizes, strides));
  return batch;
}

}  // namespace tidemill::cuda
