#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace tidemill {

// What one device keeps of each of its values, field by field in one block, so that a kernel takes a field of several
// values in one load. `Fields` names them in the enums Double and Float, which end in kDoubles and kFloats. All start
// as 0.
template <typename Fields>
class Columns {
 public:
  static constexpr size_t kBytesOfAValue = Fields::kDoubles * sizeof(double) + Fields::kFloats * sizeof(float);

  Columns() = default;
  explicit Columns(size_t size)
      : size_(size), block_(size > 0 ? std::make_unique<std::byte[]>(size * kBytesOfAValue) : nullptr) {}

  size_t size() const { return size_; }
  std::span<const std::byte> bytes() const { return {block_.get(), size_ * kBytesOfAValue}; }

  double* operator[](typename Fields::Double field) const {
    return reinterpret_cast<double*>(block_.get()) + field * size_;
  }
  float* operator[](typename Fields::Float field) const { return (*this)(field, 0); }
  // Of a field that takes several columns.
  float* operator()(typename Fields::Float field, size_t column) const {
    return reinterpret_cast<float*>((*this)[Fields::kDoubles]) + (field + column) * size_;
  }

 private:
  size_t size_ = 0;
  std::unique_ptr<std::byte[]> block_;
};

}  // namespace tidemill
