#pragma once

// How our network and windows are told to cuDNN. None of this needs a card, so it is tested against the real library.

#include <cudnn.h>

#include "compute/cuda/runtime/runtime.h"
#include "compute/network.h"

namespace tidemill::cuda {

absl::Status ToStatus(cudnnStatus_t status, const char* call);

using LstmDescriptor = Owned<cudnnRNNDescriptor_t, cudnnDestroyRNNDescriptor>;
using SequenceDescriptor = Owned<cudnnRNNDataDescriptor_t, cudnnDestroyRNNDataDescriptor>;
using TensorDescriptor = Owned<cudnnTensorDescriptor_t, cudnnDestroyTensorDescriptor>;

// `dropout` must outlive the result.
absl::StatusOr<LstmDescriptor> DescribeLstm(const Network& network, cudnnDropoutDescriptor_t dropout);

struct BatchDescriptors {
  SequenceDescriptor inputs, outputs;  // [steps, windows, width]
  TensorDescriptor states;             // [layers, windows, hidden], for h and for c
};

// Every window is given as full. cuDNN reads lengths on the host, where a graph would freeze them, so short windows
// are masked in the loss instead.
absl::StatusOr<BatchDescriptors> DescribeBatch(const Network& network, int steps, int windows);

}  // namespace tidemill::cuda
