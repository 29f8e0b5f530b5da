#include "compute/cpu/kernels/packed_matrix.h"

#include "compute/cpu/kernels/row_buffer.h"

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

// With bf16, the factors that are not weights are rounded a block at a time, on the stack. A block of depth has as many
// pairs as it otherwise has floats, and is even, so that the same numbers are paired however the rows are cut.
void MultiplyInBf16(const Kernels& kernels, int rows, Rows in, const PackedMatrix& matrix, const float* buffer,
                    Write write, Rows out) {
  constexpr size_t kStride = kBlockDepth + kLineFloats;
  alignas(64) float pairs[kBlockRows * kStride];
  for (int row = 0; row < rows; row += kBlockRows) {
    const int count = std::min(kBlockRows, rows - row);
    for (int depth = 0; depth < matrix.depth; depth += 2 * kBlockDepth) {
      const int block = std::min(2 * kBlockDepth, matrix.depth - depth);
      kernels.pair_columns(in[row] + depth, in.stride, count, block, pairs, kStride);
      for (int panel = 0, panels = matrix.panels(); panel < panels; ++panel) {
        kernels.multiply_pairs({.rows = count,
                                .depth = (block + 1) / 2,
                                .columns = matrix.Width(panel),
                                .a = pairs,
                                .a_row_stride = kStride,
                                .a_depth_stride = 1,
                                .b = buffer + matrix.Start(panel) + depth / 2 * matrix.Stride(panel),
                                .b_stride = matrix.Stride(panel),
                                .c = out[row] + panel * matrix.panel_width,
                                .c_stride = out.stride,
                                .accumulate = write == Write::kAdd || depth > 0});
      }
    }
  }
}

void MultiplyTransposedInBf16(const Kernels& kernels, int rows, Rows in, Rows slopes, Share share, Write write,
                              const PackedMatrix& matrix, float* buffer) {
  constexpr int kPairs = kBlockDepth / 2, kInputs = 17 * kLineFloats, kPanel = kPanelVectors * kLineFloats;
  alignas(64) float in_pairs[kPairs * kInputs], slope_pairs[kPairs * kPanel];
  const int begin = share.Begin(matrix.panels()), end = share.End(matrix.panels());
  if (begin == end) return;
  for (int row = 0; row < std::max(rows, 1); row += 2 * kPairs) {
    const int count = std::min(2 * kPairs, rows - row);
    for (int input = 0; input < matrix.depth; input += kInputs) {
      const int inputs = std::min(kInputs, matrix.depth - input);
      const size_t stride = SpreadStride(inputs);
      kernels.pair_rows(in[row] + input, in.stride, count, inputs, in_pairs, stride);
      for (int panel = begin; panel < end; ++panel) {
        const int width = matrix.Width(panel);
        kernels.pair_rows(slopes[row] + panel * matrix.panel_width, slopes.stride, count, width, slope_pairs, width);
        kernels.multiply_pairs({.rows = inputs,
                                .depth = (count + 1) / 2,
                                .columns = width,
                                .a = in_pairs,
                                .a_row_stride = 1,
                                .a_depth_stride = stride,
                                .b = slope_pairs,
                                .b_stride = static_cast<size_t>(width),
                                .c = buffer + matrix.Start(panel) + input * matrix.Stride(panel),
                                .c_stride = matrix.Stride(panel),
                                .accumulate = write == Write::kAdd || row > 0});
      }
    }
  }
}

}  // namespace

void Multiply(const Kernels& kernels, int rows, Rows in, const PackedMatrix& matrix, const float* buffer, Write write,
              Rows out) {
  if (matrix.columns == 0) return;
  if (matrix.bf16) return MultiplyInBf16(kernels, rows, in, matrix, buffer, write, out);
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
  if (matrix.bf16) return MultiplyTransposedInBf16(kernels, rows, in, slopes, share, write, matrix, buffer);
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
