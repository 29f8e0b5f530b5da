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

absl::StatusOr<LstmDescriptor> DescribeLstm(const Network& network, Precision precision, bool persistent,
                                            cudnnDropoutDescriptor_t dropout) {
  LstmDescriptor lstm;
  TIDEMILL_CUDA_CALL(cudnnCreateRNNDescriptor(lstm.out()));
  const cudnnRNNAlgo_t algorithm = persistent ? CUDNN_RNN_ALGO_PERSIST_STATIC_SMALL_H : CUDNN_RNN_ALGO_STANDARD;
  // The default math allows TF32, which also stands in for bf16, since that would need data of its own type.
  const cudnnMathType_t math = precision == Precision::kFp32 ? CUDNN_FMA_MATH : CUDNN_DEFAULT_MATH;
  // A projection of the full size means none.
  TIDEMILL_CUDA_CALL(cudnnSetRNNDescriptor_v8(
      lstm.get(), algorithm, CUDNN_LSTM, CUDNN_RNN_DOUBLE_BIAS, CUDNN_UNIDIRECTIONAL, CUDNN_LINEAR_INPUT,
      CUDNN_DATA_FLOAT, CUDNN_DATA_FLOAT, math, network.input_size(0), network.hidden,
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
