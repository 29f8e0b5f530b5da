#pragma once

// How a Product is told to cuBLASLt. None of this needs a card, so it is tested against the real library.
// LoadCublasLt must have succeeded.

#include "compute/backend.h"
#include "compute/cuda/libraries/nvidia_libraries.h"
#include "compute/cuda/runtime/kernels.h"
#include "compute/cuda/runtime/runtime.h"

namespace tidemill::cuda {

// The size that NVIDIA recommends for its largest cards.
inline constexpr size_t kLtWorkspaceBytes = size_t{32} << 20;

// cuBLASLt is column-major and sees each matrix transposed, so its first factor is our right one.
struct LtDescriptors {
  using Matrix = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation;
  Matrix right, left, out;
  Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> preference;
};

// Of its factors, its whole size and its bias.
absl::StatusOr<LtDescriptors> DescribeProduct(const Product& product, Precision precision);

}  // namespace tidemill::cuda
