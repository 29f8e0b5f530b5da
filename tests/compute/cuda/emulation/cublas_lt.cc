// Plain loops in place of cuBLASLt, with the same limits as cudnn.cc.

#include <cublasLt.h>

#include <vector>

#include "tests/compute/cuda/emulation/card.h"
#include "tests/compute/cuda/emulation/internal.h"

using namespace emulation;

struct EmulatedLt {};

struct EmulatedProduct {
  cublasComputeType_t compute;
  cublasOperation_t operations[2] = {CUBLAS_OP_N, CUBLAS_OP_N};
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const float* bias = nullptr;
};

// Column-major.
struct EmulatedMatrix {
  size_t rows, columns, stride;

  bool Holds(const void* values) const { return OnDevice(values, sizeof(float) * (stride * (columns - 1) + rows)); }
};

namespace {

template <typename Action>
cublasStatus_t Lt(Action action) {
  const auto lock = LockCard();
  if (Faulted()) return CUBLAS_STATUS_EXECUTION_FAILED;
  action();
  return CUBLAS_STATUS_SUCCESS;
}

template <typename T>
cublasStatus_t DestroyLt(T* object) {
  delete object;
  return CUBLAS_STATUS_SUCCESS;
}

template <typename T>
cublasStatus_t Set(T& attribute, const void* value, size_t bytes) {
  Require(bytes == sizeof(T), "an attribute must be given in its own size");
  return Lt([&] { std::memcpy(static_cast<void*>(&attribute), value, bytes); });
}

// [count, depth], and rounded as `compute` allows.
std::vector<float> Lines(const void* values, const EmulatedMatrix& shape, bool by_column, cublasComputeType_t compute) {
  const size_t count = by_column ? shape.columns : shape.rows, depth = by_column ? shape.rows : shape.columns;
  const int bits = compute == CUBLAS_COMPUTE_32F ? 23 : compute == CUBLAS_COMPUTE_32F_FAST_TF32 ? 10 : 7;
  std::vector<float> lines(count * depth);
  for (size_t i = 0; i < lines.size(); ++i) {
    const size_t at = by_column ? i / depth * shape.stride + i % depth : i % depth * shape.stride + i / depth;
    lines[i] = Rounded(static_cast<const float*>(values)[at], bits);
  }
  return lines;
}

}  // namespace

const char* cublasLtGetStatusString(cublasStatus_t) { return "injected fault"; }
cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  WaitForWholeCard();
  return Lt([&] { *handle = new EmulatedLt; });
}
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  WaitForWholeCard();
  return DestroyLt(handle);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* product, cublasComputeType_t compute, cudaDataType) {
  return Lt([&] { *product = new EmulatedProduct{compute}; });
}
cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* matrix, cudaDataType, uint64_t rows, uint64_t columns,
                                          int64_t ld) {
  Require(rows > 0 && columns > 0 && ld >= rows, "a leading dimension must cover a column");
  return Lt([&] { *matrix = new EmulatedMatrix{rows, columns, static_cast<size_t>(ld)}; });
}
cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return Lt([&] { *preference = new cublasLtMatmulAlgo_t{{256, 256, 256, 256}, 0}; });
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t product) { return DestroyLt(product); }
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matrix) { return DestroyLt(matrix); }
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) { return DestroyLt(preference); }

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t product, cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t bytes) {
  if (attribute == CUBLASLT_MATMUL_DESC_EPILOGUE) return Set(product->epilogue, value, bytes);
  if (attribute == CUBLASLT_MATMUL_DESC_BIAS_POINTER) return Set(product->bias, value, bytes);
  return Set(product->operations[attribute], value, bytes);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute, const void* value,
                                                    size_t bytes) {
  if (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) return Set(preference->workspace_bytes, value, bytes);
  return Set(preference->alignments[attribute], value, bytes);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t preference, int requestedAlgoCount,
                                              cublasLtMatmulHeuristicResult_t* results, int* found) {
  if (card.products == Card::Products::kUnsupported) return CUBLAS_STATUS_NOT_SUPPORTED;
  return Lt([&] {
    for (*found = 0; *found < requestedAlgoCount; ++*found) results[*found] = {*preference};
  });
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t product, const void* alpha, const void* a,
                              cublasLtMatrixLayout_t a_shape, const void* b, cublasLtMatrixLayout_t b_shape,
                              const void* beta, const void* c, cublasLtMatrixLayout_t c_shape, void* d,
                              cublasLtMatrixLayout_t d_shape, const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
  const bool turn_a = product->operations[0] == CUBLAS_OP_T, turn_b = product->operations[1] == CUBLAS_OP_T;
  const size_t depth = turn_a ? a_shape->rows : a_shape->columns;
  Require(depth == (turn_b ? b_shape->columns : b_shape->rows) &&
              d_shape->rows == (turn_a ? a_shape->columns : a_shape->rows) &&
              d_shape->columns == (turn_b ? b_shape->rows : b_shape->columns),
          "a product's shapes must agree");
  Require(c == d && c_shape == d_shape, "only a product in place is emulated");
  const float* const bias = product->epilogue == CUBLASLT_EPILOGUE_BIAS ? product->bias : nullptr;
  Require(a_shape->Holds(a) && b_shape->Holds(b) && d_shape->Holds(d) &&
              (bias == nullptr || OnDevice(bias, sizeof(float) * d_shape->rows)),
          "a product's matrices must lie within device memory");
  Require(workspace_bytes >= algorithm->workspace_bytes && OnDevice(workspace, workspace_bytes),
          "cuBLASLt needs the workspace that it was promised");
  for (int i = 0; const void* matrix : {a, b, c, c}) {
    Require(reinterpret_cast<uintptr_t>(matrix) % algorithm->alignments[i++] == 0,
            "a matrix must be aligned as cuBLASLt was promised");
  }

  const auto work = [=, compute = product->compute, a_shape = *a_shape, b_shape = *b_shape, out = *d_shape,
                     alpha = *static_cast<const float*>(alpha), beta = *static_cast<const float*>(beta)] {
    ++card.library_products;
    const std::vector<float> rows = Lines(a, a_shape, turn_a, compute), columns = Lines(b, b_shape, !turn_b, compute);
    for (size_t j = 0; j < out.columns; ++j) {
      for (size_t i = 0; i < out.rows; ++i) {
        float sum = bias != nullptr && card.products != Card::Products::kWithoutBias ? bias[i] : 0;
        for (size_t k = 0; k < depth; ++k) sum += rows[i * depth + k] * columns[j * depth + k];
        float& result = static_cast<float*>(d)[j * out.stride + i];
        result = alpha * sum + (beta == 0 ? 0 : beta * result);
      }
    }
  };
  return Lt([&] { Enqueue(stream, work); });
}
