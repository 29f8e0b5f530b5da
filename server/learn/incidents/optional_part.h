#pragma once

#include <memory>

#include "base/archive.h"

namespace tidemill {

// State that takes no room until it is first needed. It copies as a value does.
template <typename T>
class OptionalPart {
 public:
  OptionalPart() = default;
  OptionalPart(const OptionalPart& other) : part_(other ? std::make_unique<T>(*other.part_) : nullptr) {}
  OptionalPart(OptionalPart&&) noexcept = default;
  OptionalPart& operator=(OptionalPart other) {
    part_.swap(other.part_);
    return *this;
  }

  explicit operator bool() const { return part_ != nullptr; }
  T* operator->() const { return part_.get(); }
  T& Made() { return *(part_ != nullptr ? part_ : part_ = std::make_unique<T>()); }
  void Drop() { part_.reset(); }

  void Transfer(Archive& archive) {
    bool present = part_ != nullptr;
    archive(present);
    if (present) archive(Made());
  }

 private:
  std::unique_ptr<T> part_;
};

}  // namespace tidemill
