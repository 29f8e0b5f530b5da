#pragma once

// cuDNN and cuBLASLt are hundreds of megabytes each, and most models call neither. So the module does not link them.
// Within our namespace, each function that we call is a pointer of the same name, which is null until its library is
// loaded. A call that is missing from these lists fails to link.

#include <absl/status/status.h>
#include <cublasLt.h>
#include <cudnn.h>

#define TIDEMILL_CUDNN_FUNCTIONS(EACH) \
  EACH(cudnnCreate)                    \
  EACH(cudnnCreateDropoutDescriptor)   \
  EACH(cudnnCreateRNNDataDescriptor)   \
  EACH(cudnnCreateRNNDescriptor)       \
  EACH(cudnnCreateTensorDescriptor)    \
  EACH(cudnnDestroy)                   \
  EACH(cudnnDestroyDropoutDescriptor)  \
  EACH(cudnnDestroyRNNDataDescriptor)  \
  EACH(cudnnDestroyRNNDescriptor)      \
  EACH(cudnnDestroyTensorDescriptor)   \
  EACH(cudnnGetErrorString)            \
  EACH(cudnnGetRNNTempSpaceSizes)      \
  EACH(cudnnGetRNNWeightParams)        \
  EACH(cudnnGetRNNWeightSpaceSize)     \
  EACH(cudnnGetVersion)                \
  EACH(cudnnRNNBackwardData_v8)        \
  EACH(cudnnRNNBackwardWeights_v8)     \
  EACH(cudnnRNNForward)                \
  EACH(cudnnSetDropoutDescriptor)      \
  EACH(cudnnSetRNNDataDescriptor)      \
  EACH(cudnnSetRNNDescriptor_v8)       \
  EACH(cudnnSetStream)                 \
  EACH(cudnnSetTensorNdDescriptor)

#define TIDEMILL_CUBLASLT_FUNCTIONS(EACH)    \
  EACH(cublasLtCreate)                       \
  EACH(cublasLtDestroy)                      \
  EACH(cublasLtGetStatusString)              \
  EACH(cublasLtMatmul)                       \
  EACH(cublasLtMatmulAlgoGetHeuristic)       \
  EACH(cublasLtMatmulDescCreate)             \
  EACH(cublasLtMatmulDescDestroy)            \
  EACH(cublasLtMatmulDescSetAttribute)       \
  EACH(cublasLtMatmulPreferenceCreate)       \
  EACH(cublasLtMatmulPreferenceDestroy)      \
  EACH(cublasLtMatmulPreferenceSetAttribute) \
  EACH(cublasLtMatrixLayoutCreate)           \
  EACH(cublasLtMatrixLayoutDestroy)

namespace tidemill::cuda {

#define TIDEMILL_POINTER_TO(function) inline decltype(&::function) function = nullptr;  // NOLINT(*-macro-parentheses)
TIDEMILL_CUDNN_FUNCTIONS(TIDEMILL_POINTER_TO)
TIDEMILL_CUBLASLT_FUNCTIONS(TIDEMILL_POINTER_TO)
#undef TIDEMILL_POINTER_TO

// Thread-safe. The error names what is missing, and a later call tries again.
absl::Status LoadCudnn();
absl::Status LoadCublasLt();

absl::Status ToStatus(cudnnStatus_t status, const char* call);
absl::Status ToStatus(cublasStatus_t status, const char* call);

}  // namespace tidemill::cuda
