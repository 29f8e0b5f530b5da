#include "compute/cuda/libraries/multiplier.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "base/random.h"
#include "compute/cuda/libraries/lt_descriptors.h"

namespace tidemill::cuda {
namespace {

// In weights, and in multiply-adds. Below these, we expect several products in one launch of ours to win. The default
// model's matrices are below the first.
constexpr int64_t kLargeMatrix = 1 << 15, kLargeProduct = 1 << 26;

}  // namespace

struct Multiplier::Library {
  DeviceMemory memory;
  std::byte* workspace = nullptr;
  Owned<cublasLtHandle_t, cublasLtDestroy, /*kWaitsForCard=*/true> handle;
};

Multiplier::Multiplier(const BackendOptions& options) : options_(options), layout_(options.network) {}
Multiplier::~Multiplier() = default;

absl::Status Multiplier::Start(bool all_products, cudaStream_t stream) {
  all_products_ = all_products;
  const int64_t positions = int64_t{options_.max_windows} * options_.window;
  const auto is_large = [&](const Tensor& tensor) {
    return tensor.size() >= kLargeMatrix && positions >= kLargeProduct / static_cast<int64_t>(tensor.size());
  };
  if (positions == 0 || (!all_products && std::ranges::none_of(layout_.Tensors(), is_large))) return absl::OkStatus();
  if (const absl::Status status = LoadCublasLt(); !status.ok()) {
    description_ = absl::StrCat(", slower because ", status.message());
    return absl::OkStatus();
  }

  library_ = std::make_unique<Library>();
  TIDEMILL_RETURN_IF_ERROR(library_->memory.Allocate(library_->workspace, kLtWorkspaceBytes));
  {
    const std::unique_lock lock = LockWholeCard();
    TIDEMILL_CUDA_CALL(cublasLtCreate(library_->handle.out()));
  }
  description_ = options_.precision == Precision::kFp32   ? ", cuBLASLt"
                 : options_.precision == Precision::kTf32 ? ", cuBLASLt in TF32"
                                                          : ", cuBLASLt in bf16";
  return CheckLibrary(stream);
}

// A small model's gradient has too few tiles to occupy a card, so LaunchMultiply spreads the sum over positions too.
// cuBLASLt fills only the first part, and the others then cost time for nothing.
int Multiplier::GradientParts(int positions) const {
  constexpr int kLeastPositions = 64, kMostFloats = 1 << 24;
  return std::max(1, std::min({positions / kLeastPositions, uses_library() ? 16 : 64,
                               kMostFloats / static_cast<int>(layout_.size)}));
}

absl::Status Multiplier::Multiply(const Products& products, cudaStream_t stream) const {
  Products ours{.count = 0};
  for (const Product& product : std::span(products.list, products.count)) {
    const bool large = all_products_ || int64_t{product.rows} * product.columns * product.depth >= kLargeProduct;
    bool done = false;
    // cuBLASLt does not promise that its ReLU passes a NaN on.
    if (uses_library() && large && !product.relu && product.mask == nullptr) {
      TIDEMILL_ASSIGN_OR_RETURN(done, MultiplyInLibrary(product, stream));
    }
    if (!done) ours.list[ours.count++] = product;
  }
  if (ours.count > 0) TIDEMILL_CUDA_CALL(LaunchMultiply(ours, stream));
  return absl::OkStatus();
}

absl::StatusOr<bool> Multiplier::MultiplyInLibrary(const Product& product, cudaStream_t stream) const {
  TIDEMILL_ASSIGN_OR_RETURN(const LtDescriptors described, DescribeProduct(product, options_.precision));
  const auto& [operation, right, left, out, preference] = described;
  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  const cublasStatus_t status =
      cublasLtMatmulAlgoGetHeuristic(library_->handle.get(), operation.get(), right.get(), left.get(), out.get(),
                                     out.get(), preference.get(), /*requestedAlgoCount=*/1, &best, &found);
  if (status == CUBLAS_STATUS_NOT_SUPPORTED || (status == CUBLAS_STATUS_SUCCESS && found == 0)) return false;
  TIDEMILL_RETURN_IF_ERROR(ToStatus(status, "cublasLtMatmulAlgoGetHeuristic"));

  // A graph freezes the sizes, so cuBLASLt takes in the padding: rows of it do no harm, but depth must be zeros.
  if (product.live_depth != nullptr) TIDEMILL_CUDA_CALL(LaunchClearPadding(product, stream));
  const float one = 1, kept = product.accumulate ? 1 : 0;
  TIDEMILL_CUDA_CALL(cublasLtMatmul(library_->handle.get(), operation.get(), &one, product.right.values, right.get(),
                                    product.left.values, left.get(), &kept, product.out, out.get(), product.out,
                                    out.get(), &best.algo, library_->workspace, kLtWorkspaceBytes, stream));
  if (product.left_sums != nullptr) TIDEMILL_CUDA_CALL(LaunchCompleteParts(product, stream));
  return true;
}

// The check against the CPU has no large product. Small whole numbers multiply exactly in every precision.
absl::Status Multiplier::CheckLibrary(cudaStream_t stream) const {
  constexpr int kRows = 24, kColumns = 40, kDepth = 56;
  constexpr size_t kEach = 4096, kOutBytes = sizeof(float) * kRows * kColumns;
  std::vector<float> host(3 * kEach);
  Random random(1);
  for (float& value : host) value = static_cast<float>(random.Below(7)) - 3;
  DeviceMemory memory;
  float* values = nullptr;  // the left factor, the right one, the bias and the result
  TIDEMILL_RETURN_IF_ERROR(memory.Allocate(values, 4 * kEach));
  TIDEMILL_RETURN_IF_ERROR(CopyNow(values, host.data(), host.size() * sizeof(float), cudaMemcpyHostToDevice, stream));

  for (const auto& [left, right] : {std::pair{false, false}, {false, true}, {true, true}}) {
    const Product product{.left = {values, left},
                          .right = {values + kEach, right},
                          .rows = kRows,
                          .columns = kColumns,
                          .depth = kDepth,
                          .out = values + 3 * kEach,
                          .bias = right ? nullptr : values + 2 * kEach};
    std::vector<float> theirs(kOutBytes / sizeof(float)), ours = theirs;
    TIDEMILL_ASSIGN_OR_RETURN(const bool done, MultiplyInLibrary(product, stream));
    if (!done) continue;
    TIDEMILL_RETURN_IF_ERROR(CopyNow(theirs.data(), product.out, kOutBytes, cudaMemcpyDeviceToHost, stream));
    TIDEMILL_CUDA_CALL(LaunchMultiply({{product}, 1}, stream));
    TIDEMILL_RETURN_IF_ERROR(CopyNow(ours.data(), product.out, kOutBytes, cudaMemcpyDeviceToHost, stream));
    if (theirs != ours) return absl::DataLossError("cuBLASLt disagrees with our own kernel on a matrix product");
  }
  return absl::OkStatus();
}

}  // namespace tidemill::cuda
