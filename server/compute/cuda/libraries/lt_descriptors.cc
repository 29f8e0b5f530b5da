#include "compute/cuda/libraries/lt_descriptors.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

namespace tidemill::cuda {
namespace {

// Our tensors lie end to end, and cuBLASLt takes 256 bytes for granted unless it is told.
uint32_t AlignmentOf(const float* values) { return 1U << std::countr_zero(reinterpret_cast<uintptr_t>(values) | 256); }

absl::Status DescribeMatrix(int columns, int rows, LtDescriptors::Matrix& matrix) {
  TIDEMILL_CUDA_CALL(cublasLtMatrixLayoutCreate(matrix.out(), CUDA_R_32F, columns, rows, /*ld=*/columns));
  return absl::OkStatus();
}

absl::Status DescribeFactor(const Product::Factor& factor, int count, int depth, LtDescriptors::Matrix& matrix) {
  return factor.transposed ? DescribeMatrix(count, depth, matrix) : DescribeMatrix(depth, count, matrix);
}

}  // namespace

absl::StatusOr<LtDescriptors> DescribeProduct(const Product& product, Precision precision) {
  LtDescriptors described;
  // The last two let tensor cores round the factors, which stay floats in memory. Sums are in fp32.
  const cublasComputeType_t compute = precision == Precision::kFp32   ? CUBLAS_COMPUTE_32F
                                      : precision == Precision::kTf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                                      : CUBLAS_COMPUTE_32F_FAST_16BF;
  TIDEMILL_CUDA_CALL(cublasLtMatmulDescCreate(described.operation.out(), compute, CUDA_R_32F));
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, const auto& value) -> absl::Status {
    const auto* const bytes = static_cast<const void*>(&value);
    TIDEMILL_CUDA_CALL(cublasLtMatmulDescSetAttribute(described.operation.get(), attribute, bytes, sizeof(value)));
    return absl::OkStatus();
  };
  TIDEMILL_RETURN_IF_ERROR(set(CUBLASLT_MATMUL_DESC_TRANSA, product.right.transposed ? CUBLAS_OP_N : CUBLAS_OP_T));
  TIDEMILL_RETURN_IF_ERROR(set(CUBLASLT_MATMUL_DESC_TRANSB, product.left.transposed ? CUBLAS_OP_T : CUBLAS_OP_N));
  if (product.bias != nullptr) {
    TIDEMILL_RETURN_IF_ERROR(set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS));
    TIDEMILL_RETURN_IF_ERROR(set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.bias));
  }

  TIDEMILL_RETURN_IF_ERROR(DescribeFactor(product.right, product.columns, product.depth, described.right));
  TIDEMILL_RETURN_IF_ERROR(DescribeFactor(product.left, product.rows, product.depth, described.left));
  TIDEMILL_RETURN_IF_ERROR(DescribeMatrix(product.columns, product.rows, described.out));

  TIDEMILL_CUDA_CALL(cublasLtMatmulPreferenceCreate(described.preference.out()));
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, const auto& value) -> absl::Status {
    TIDEMILL_CUDA_CALL(
        cublasLtMatmulPreferenceSetAttribute(described.preference.get(), attribute, &value, sizeof(value)));
    return absl::OkStatus();
  };
  TIDEMILL_RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kLtWorkspaceBytes}));
  TIDEMILL_RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, AlignmentOf(product.right.values)));
  TIDEMILL_RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, AlignmentOf(product.left.values)));
  const uint32_t of_out = std::min(AlignmentOf(product.out), AlignmentOf(product.bias));
  TIDEMILL_RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, of_out));
  TIDEMILL_RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, of_out));
  return described;
}

}  // namespace tidemill::cuda
