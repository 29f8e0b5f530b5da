#pragma once

// How our network and windows are told to cuDNN. None of this needs a card, so it is tested against the real library.
// LoadCudnn must have succeeded.

#include "compute/backend.h"
#include "compute/cuda/libraries/nvidia_libraries.h"
#include "compute/cuda/runtime/runtime.h"

namespace tidemill::cuda {

using LstmDescriptor = Owned<cudnnRNNDescriptor_t, cudnnDestroyRNNDescriptor>;
using SequenceDescriptor = Owned<cudnnRNNDataDescriptor_t, cudnnDestroyRNNDataDescriptor>;
using TensorDescriptor = Owned<cudnnTensorDescriptor_t, cudnnDestroyTensorDescriptor>;

// The most hidden units for which PyTorch asks for the persistent algorithm, which keeps the weights on chip. It too
// goes back with the standard one through what the persistent one has left.
inline constexpr int kMostPersistentForward = 192, kMostPersistentBackward = 128;

// `dropout` must outlive the result.
absl::StatusOr<LstmDescriptor> DescribeLstm(const Network& network, Precision precision, bool persistent,
                                            cudnnDropoutDescriptor_t dropout);

struct BatchDescriptors {
  SequenceDescriptor inputs, outputs;  // [steps, windows, width]
  TensorDescriptor states;             // [layers, windows, hidden], for h and for c
};

// Every window is given as full. cuDNN reads lengths on the host, where a graph would freeze them, so short windows
// are masked in the loss instead.
absl::StatusOr<BatchDescriptors> DescribeBatch(const Network& network, int steps, int windows);

}  // namespace tidemill::cuda
