#include "compute/cpu/sequence/sparse_table.h"

#include <absl/strings/str_cat.h>
#include <sys/mman.h>

#include <algorithm>
#include <numeric>

#include "compute/cpu/kernels/prefetch_floats.h"
#include "compute/parameters.h"

namespace tidemill::cpu {
namespace {

// About as many cache lines as a core can wait for at once.
constexpr size_t kLinesAhead = 48;

size_t WholeLines(size_t floats) { return (floats + kLineFloats - 1) / kLineFloats * kLineFloats; }

}  // namespace

void SparseTable::Unmap::operator()(float* floats) const { munmap(floats, bytes); }

SparseTable::SparseTable(const Network& network, Table table, uint64_t seed, const Kernels& kernels)
    : table_(table),
      seed_(seed),
      kernels_(kernels),
      width_(network.table_width(table)),
      stride_(WholeLines(3 * width_)),
      memory_(nullptr, Unmap{0}),
      slots_(width_ > 0 ? network.vocabulary : 0, -1) {}

absl::StatusOr<SparseTable> SparseTable::Open(const Network& network, Table table, uint64_t seed,
                                              const Kernels& kernels) {
  SparseTable opened(network, table, seed, kernels);
  const size_t bytes = opened.slots_.size() * opened.stride_ * sizeof(float);
  if (bytes == 0) return opened;
  void* const memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) {
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot reserve ", bytes >> 20, " MiB for a table; use a smaller vocabulary or network"));
  }
  opened.memory_ = {static_cast<float*>(memory), Unmap{bytes}};
  // Clearing a huge page can stall a step for milliseconds, in a virtual machine above all.
  madvise(memory, bytes, MADV_NOHUGEPAGE);
  return opened;
}

size_t SparseTable::Ahead(size_t floats) { return 1 + kLinesAhead * kLineFloats / WholeLines(floats + 1); }

void SparseTable::Prefetch(int32_t slot, size_t floats) const {
  if (slot >= 0) PrefetchFloats(Slot(slot), floats);
}

void SparseTable::Read(std::span<const int32_t> tokens, size_t parts, Rows to) const {
  const size_t floats = parts * width_;
  const size_t ahead = Ahead(floats);
  for (size_t i = 0; i < tokens.size(); ++i) {
    if (i + 2 * ahead < tokens.size()) __builtin_prefetch(&slots_[tokens[i + 2 * ahead]]);
    if (i + ahead < tokens.size()) Prefetch(slots_[tokens[i + ahead]], floats);
    if (const int32_t slot = slots_[tokens[i]]; slot >= 0) {
      std::copy_n(Slot(slot), floats, to[i]);
    } else {
      InitialRow(table_, seed_, tokens[i], {to[i], width_});
      std::fill(to[i] + width_, to[i] + floats, 0.0F);
    }
  }
}

void SparseTable::WriteRows(std::span<const int32_t> tokens, const float* values) {
  for (const int32_t token : tokens) {
    if (slots_[token] < 0) slots_[token] = slot_count_++;
    std::copy_n(values, 3 * width_, Slot(slots_[token]));
    values += 3 * width_;
  }
}

void SparseTable::BeginGradient(std::initializer_list<std::span<const int32_t>> tokens) {
  size_t most = 0;
  for (const std::span<const int32_t> list : tokens) most = std::min(most + list.size(), slots_.size());
  used_.Reset(most);
  gradient_.Fit(most, WholeLines(width_));
  ReserveFor(most, started_);
  ReserveFor(most, squares_);
  ReserveFor(most, used_slots_);
  for (const std::span<const int32_t> list : tokens) {
    for (const int32_t token : list) used_.Add(token);
  }
  started_.assign(used_.tokens().size(), 0);
  squares_.resize(started_.size());
}

void SparseTable::AddGradient(int32_t token, const float* slopes, float scale, Share share) {
  const int32_t place = used_.PlaceOf(token);
  // By whole cache lines of started_.
  if (place / kLineFloats % share.count != share.index) return;
  if (started_[place] == 0) {
    started_[place] = 1;
    std::fill_n(gradient_[place], width_, 0.0F);
  }
  kernels_.add_scaled(slopes, scale, width_, gradient_[place]);
}

void SparseTable::SquareGradient(Share share) {
  const int count = static_cast<int>(squares_.size());
  for (int place = share.Begin(count); place < share.End(count); ++place) {
    squares_[place] = kernels_.dot(gradient_[place], gradient_[place], width_);
  }
}

double SparseTable::SumOfSquares() const { return std::accumulate(squares_.begin(), squares_.end(), 0.0); }

void SparseTable::BeginUpdate() {
  first_new_slot_ = slot_count_;
  used_slots_.clear();
  for (const int32_t token : used_.tokens()) {
    if (slots_[token] < 0) slots_[token] = slot_count_++;
    used_slots_.push_back(slots_[token]);
  }
}

void SparseTable::Update(const UpdateRule& rule, Share share) {
  const size_t end = share.End(static_cast<int>(used_slots_.size()));
  const size_t ahead = Ahead(3 * width_);
  for (size_t place = share.Begin(static_cast<int>(used_slots_.size())); place < end; ++place) {
    if (place + ahead < end) Prefetch(used_slots_[place + ahead], 3 * width_);
    float* const row = Slot(used_slots_[place]);
    if (used_slots_[place] >= first_new_slot_) {
      InitialRow(table_, seed_, used_.tokens()[place], {row, width_});
      // These are zeros already, but a new page that is read before it is written faults twice.
      std::fill(row + width_, row + 3 * width_, 0.0F);
    }
    kernels_.update(rule, {.count = width_,
                           .gradient = gradient_[place],
                           .weights = row,
                           .first_moment = row + width_,
                           .second_moment = row + 2 * width_,
                           .averaged = nullptr});
  }
}

}  // namespace tidemill::cpu
