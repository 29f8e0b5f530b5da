#include "compute/cpu/kernels/kernels.h"

// Highway compiles this file once for each target that is left: AVX-512, AVX2, SSE4 or NEON, and plain C++. The kernels
// keep vectors in arrays, which SVE's cannot be.
#define HWY_DISABLED_TARGETS ~(HWY_AVX3 | HWY_AVX2 | HWY_SSE4 | HWY_NEON | HWY_SCALAR)
#define HWY_BROKEN_EMU128 1
#define HWY_COMPILE_ALL_ATTAINABLE

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute/cpu/kernels/kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "compute/cpu/kernels/vector-inl.h"
#include "compute/cpu/kernels/cell-inl.h"
#include "compute/cpu/kernels/mixer-inl.h"
#include "compute/cpu/kernels/multiply-inl.h"
#include "compute/cpu/kernels/bf16-inl.h"
#include "compute/cpu/kernels/rows-inl.h"
#include "compute/cpu/kernels/training-inl.h"
// clang-format on

// Outside HWY_BEFORE_NAMESPACE, so that any machine can run it.
namespace tidemill::cpu::HWY_NAMESPACE {

Kernels Table() {
  Kernels table{.name = HWY_TARGET == HWY_AVX3 ? "AVX-512" : hwy::TargetName(HWY_TARGET),
                .lanes = kLanes,
                .multiply = Multiply<OfFloats>,
                .transpose = Transpose,
                .cell_forward = CellForward,
                .cell_backward = CellBackward,
                .loss = StepLoss,
                .sum_of_squares = SumOfSquares,
                .dot = Dot,
                .add_scaled = AddScaled,
                .keep_largest = KeepLargest,
                .add_where_largest = AddWhereLargest,
                .update = Update,
                .rectify = Rectify,
                .rectify_backward = RectifyBackward,
                .mix_steps = MixSteps,
                .mixer_loss = MixerLoss,
                .multiply_adds = MultiplyAdds};
#if HWY_TARGET == HWY_AVX3
  if (__builtin_cpu_supports("avx512bf16")) {
    table.multiply_pairs = Multiply<OfPairs>;
    table.pair_rows = PairRows;
    table.pair_columns = PairColumns;
  }
#endif
  return table;
}

}  // namespace tidemill::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace tidemill::cpu {

// Highway's own dispatch picks one target for the whole process; a table for each lets one back end be given another.
std::vector<Kernels> SupportedKernels() {
  std::vector<Kernels> tables;
  const auto add = [&](int64_t target, Kernels (*table)()) {
    if (table != nullptr && (hwy::SupportedTargets() & target) != 0) tables.push_back(table());
  };
  add(HWY_AVX3, HWY_CHOOSE_AVX3(Table));
  add(HWY_AVX2, HWY_CHOOSE_AVX2(Table));
  add(HWY_SSE4, HWY_CHOOSE_SSE4(Table));
#if HWY_ARCH_ARM_A64
  // Every such machine has NEON. Highway also asks for AES, which a Raspberry Pi 4 lacks and no kernel uses.
  tables.push_back(N_NEON::Table());
#endif
  tables.push_back(N_SCALAR::Table());
  return tables;
}

}  // namespace tidemill::cpu
#endif
