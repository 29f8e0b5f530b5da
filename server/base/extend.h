#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace tidemill {

// Adds `count` items to `values`, and gives them.
template <typename T>
std::span<T> Extend(std::vector<T>& values, size_t count, T fill = {}) {
  values.resize(values.size() + count, fill);
  return std::span(values).last(count);
}

}  // namespace tidemill
