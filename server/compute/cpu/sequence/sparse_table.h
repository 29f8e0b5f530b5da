#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <vector>

#include "compute/cpu/kernels/row_buffer.h"
#include "compute/cpu/sequence/token_index.h"

namespace tidemill::cpu {

// One table of a sequence network, and the gradient of the rows that one step uses.
//
// A row gets memory when it is first changed: the next free slot of one reserved range, where its weights and moments
// lie together. So memory follows the rows in use, however they are scattered.
class SparseTable {
 public:
  // Empty if the network has no such table.
  static absl::StatusOr<SparseTable> Open(const Network& network, Table table, uint64_t seed, const Kernels& kernels);

  // Copies each token's weights to a row. Any number of threads may at once.
  void ReadWeights(std::span<const int32_t> tokens, Rows to) const { Read(tokens, 1, to); }
  // As Backend::ReadRows and Backend::WriteRows.
  void ReadRows(std::span<const int32_t> tokens, float* values) const { Read(tokens, 3, {values, 3 * width_}); }
  void WriteRows(std::span<const int32_t> tokens, const float* values);

  // The calls of one step, in order. Those with a share are made once for each share, and different shares may run at
  // once. A row's sum is taken by one of them, and so in one order.
  void BeginGradient(std::initializer_list<std::span<const int32_t>> tokens);
  // At least once for each of those tokens.
  void AddGradient(int32_t token, const float* slopes, float scale, Share share);
  void SquareGradient(Share share);
  double SumOfSquares() const;
  void BeginUpdate();
  void Update(const UpdateRule& rule, Share share);

  // Of the gradient.
  size_t size() const { return used_.tokens().size() * width_; }

 private:
  struct Unmap {
    size_t bytes;
    void operator()(float* floats) const;
  };

  SparseTable(const Network& network, Table table, uint64_t seed, const Kernels& kernels);

  float* Slot(int32_t slot) const { return memory_.get() + slot * stride_; }
  // How many rows ahead to fetch, if `floats` of each are needed.
  static size_t Ahead(size_t floats);
  void Prefetch(int32_t slot, size_t floats) const;
  // `parts` is 1 for the weights and 3 with the moments.
  void Read(std::span<const int32_t> tokens, size_t parts, Rows to) const;

  Table table_;
  uint64_t seed_;
  Kernels kernels_;
  size_t width_;
  size_t stride_;  // of a slot
  std::unique_ptr<float, Unmap> memory_;
  std::vector<int32_t> slots_;  // by token; -1 while it is as it started
  int32_t slot_count_ = 0;

  TokenIndex used_;
  // By place in used_.
  RowBuffer gradient_;
  std::vector<int32_t> started_;  // whether anything has been added
  std::vector<float> squares_;
  std::vector<int32_t> used_slots_;
  int32_t first_new_slot_ = 0;  // of this update
};

}  // namespace tidemill::cpu
