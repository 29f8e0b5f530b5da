#include "compute/cpu/kernels/packed_matrix.h"

namespace tidemill::cpu {
namespace {

// This much of a panel stays in the first-level cache while the tiles of a block of rows pass over it, and that block
// stays in the second while the panels do.
constexpr int kBlockDepth = 128;
constexpr int kBlockRows = 96;

// Cuts `total` into the fewest blocks of about `most`, so that none is left tiny.
int BlockSize(int total, int most) {
  const int blocks = std::max(1, (total + most * 3 / 4) / most);
  return (total + blocks - 1) / blocks;
}

}  // namespace

void Multiply(const Kernels& kernels, int rows, Rows in, const PackedMatrix& matrix, const float* buffer, Write write,
              Rows out) {
  const int block_depth = rows <= 3 ? matrix.depth : BlockSize(matrix.depth, kBlockDepth);
  const int panels = matrix.panels();
  for (int row = 0; row < rows; row += kBlockRows) {
    for (int panel = 0; panel < panels; ++panel) {
      const int width = matrix.Width(panel);
      for (int depth = 0; depth < matrix.depth; depth += block_depth) {
        kernels.multiply({.rows = std::min(kBlockRows, rows - row),
                          .depth = std::min(block_depth, matrix.depth - depth),
                          .columns = width,
                          .a = in[row] + depth,
                          .a_row_stride = in.stride,
                          .a_depth_stride = 1,
                          .b = buffer + matrix.Start(panel) + depth * matrix.Stride(panel),
                          .b_stride = matrix.Stride(panel),
                          .c = out[row] + panel * matrix.panel_width,
                          .c_stride = out.stride,
                          .accumulate = write == Write::kAdd || depth > 0});
      }
    }
  }
}

void MultiplyTransposed(const Kernels& kernels, int rows, Rows in, Rows slopes, Share share, Write write,
                        const PackedMatrix& matrix, float* buffer) {
  // With no rows there is still one block, which replaces the matrix by zeros.
  const int block = BlockSize(std::max(rows, 1), kBlockDepth);
  for (int row = 0; row < std::max(rows, 1); row += block) {
    for (int panel = share.Begin(matrix.panels()); panel < share.End(matrix.panels()); ++panel) {
      const int width = matrix.Width(panel);
      kernels.multiply({.rows = matrix.depth,
                        .depth = std::min(block, rows - row),
                        .columns = width,
                        .a = in[row],
                        .a_row_stride = 1,
                        .a_depth_stride = in.stride,
                        .b = slopes[row] + panel * matrix.panel_width,
                        .b_stride = slopes.stride,
                        .c = buffer + matrix.Start(panel),
                        .c_stride = matrix.Stride(panel),
                        .accumulate = write == Write::kAdd || row > 0});
    }
  }
}

}  // namespace tidemill::cpu
