#pragma once

#include <algorithm>
#include <cstddef>

#include "compute/cpu/kernels/kernels.h"

namespace tidemill::cpu {

// Rows of floats in someone else's buffer.
struct Rows {
  float* first = nullptr;
  size_t stride = 0;

  float* operator[](size_t row) const { return first + row * stride; }
  Rows From(size_t row) const { return {(*this)[row], stride}; }
};

// One of `count` even shares of a job.
struct Share {
  int index = 0;
  int count = 1;

  int Begin(int items) const { return static_cast<int>(static_cast<size_t>(items) * index / count); }
  int End(int items) const { return Share{index + 1, count}.Begin(items); }
};

// Where a [depth, columns] matrix lies in a buffer: panel after panel, each row-major, so that a product reads memory
// straight through. Only the last panel may be narrower.
struct PackedMatrix {
  size_t offset = 0;
  int depth = 0;
  int columns = 0;  // whole vectors
  int panel_width = 0;
  // Whether products round their factors to bf16. Multiply then reads each panel as Kernels::pair_rows leaves it, in
  // the first half of its place; a gradient is in floats all the same.
  bool bf16 = false;
  size_t row_stride = 0;  // if not 0, the matrix is not packed: it is row-major as a whole

  size_t size() const { return static_cast<size_t>(depth) * columns; }
  int panels() const { return (columns + panel_width - 1) / panel_width; }
  int Width(int panel) const { return std::min(panel_width, columns - panel * panel_width); }
  size_t Start(int panel) const {
    return offset + static_cast<size_t>(panel) * panel_width * (row_stride > 0 ? 1 : depth);
  }
  size_t Stride(int panel) const { return row_stride > 0 ? row_stride : Width(panel); }
  size_t Index(int row, int column) const {
    const int panel = column / panel_width;
    return Start(panel) + row * Stride(panel) + column % panel_width;
  }
};

enum class Write { kReplace, kAdd };

// out[rows, columns] = in[rows, depth] matrix.
void Multiply(const Kernels& kernels, int rows, Rows in, const PackedMatrix& matrix, const float* buffer, Write write,
              Rows out);

// matrix = transposed(in[rows, depth]) slopes[rows, columns], for a share of its panels: the gradient of Multiply.
void MultiplyTransposed(const Kernels& kernels, int rows, Rows in, Rows slopes, Share share, Write write,
                        const PackedMatrix& matrix, float* buffer);

}  // namespace tidemill::cpu
