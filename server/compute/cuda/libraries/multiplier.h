#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>

#include "compute/backend.h"
#include "compute/cuda/runtime/kernels.h"

namespace tidemill::cuda {

// Makes a training step's matrix products: large ones with cuBLASLt, in BackendOptions::precision, and the rest with
// our own kernel. Prediction rows do not come here. cuBLASLt sums in an order that depends on the sizes, so a row's
// outputs would depend on its company.
class Multiplier {
 public:
  explicit Multiplier(const BackendOptions& options);
  ~Multiplier();

  // Loads cuBLASLt if the network has large matrices, or if `all_products` are to go there, and checks it against our
  // kernel. If it is not installed, our kernel does everything.
  absl::Status Start(bool all_products, cudaStream_t stream);

  bool uses_library() const { return library_ != nullptr; }
  // To follow a back end's: empty, or from a comma on.
  const std::string& description() const { return description_; }
  // Into how many partial sums a weight's gradient over so many positions is cut. Never fewer for more.
  int GradientParts(int positions) const;

  // What lies past a product's live rows or depth may be overwritten, in its factors too. Products must not run in two
  // streams at once, since they share one workspace.
  absl::Status Multiply(const Products& products, cudaStream_t stream) const;

 private:
  struct Library;

  // False if cuBLASLt has no kernel for it.
  absl::StatusOr<bool> MultiplyInLibrary(const Product& product, cudaStream_t stream) const;
  absl::Status CheckLibrary(cudaStream_t stream) const;

  const BackendOptions options_;
  const Layout layout_;
  bool all_products_ = false;
  std::unique_ptr<Library> library_;
  std::string description_;
};

}  // namespace tidemill::cuda
