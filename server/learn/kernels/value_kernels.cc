#include "learn/kernels/value_kernels.h"

#include <array>
#include <bit>
#include <cmath>

#include "learn/features/fixed_point.h"
#include "learn/features/scale.h"
#include "learn/fleet/error_trend.h"
#include "learn/tasks/forecast/first_step_rules.h"

// The same targets as the network's kernels.
#define HWY_DISABLED_TARGETS ~(HWY_AVX3 | HWY_AVX2 | HWY_SSE4 | HWY_NEON | HWY_SCALAR)
#define HWY_BROKEN_EMU128 1
#define HWY_COMPILE_ALL_ATTAINABLE

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "learn/kernels/value_kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "learn/kernels/across-inl.h"
#include "learn/kernels/encode-inl.h"
#include "learn/kernels/envelopes-inl.h"
#include "learn/kernels/first_step-inl.h"
#include "learn/kernels/ridge-inl.h"
// clang-format on

// Outside HWY_BEFORE_NAMESPACE, so that any machine can run it.
namespace tidemill::HWY_NAMESPACE {

ValueKernels Table() {
  return {.name = hwy::TargetName(HWY_TARGET),
          .encode = Encode,
          .to_fixed = AllToFixed,
          .from_fixed = AllFromFixed,
          .settle = Settle,
          .give = Give,
          .follow = Follow,
          .ridge_predict = RidgePredict,
          .ridge_add = RidgeAdd};
}

}  // namespace tidemill::HWY_NAMESPACE

#if HWY_ONCE
namespace tidemill {

std::vector<ValueKernels> SupportedValueKernels() {
  std::vector<ValueKernels> tables;
  const auto add = [&](int64_t target, ValueKernels (*table)()) {
    if (table != nullptr && (hwy::SupportedTargets() & target) != 0) tables.push_back(table());
  };
  add(HWY_AVX3, HWY_CHOOSE_AVX3(Table));
  add(HWY_AVX2, HWY_CHOOSE_AVX2(Table));
  add(HWY_SSE4, HWY_CHOOSE_SSE4(Table));
#if HWY_ARCH_ARM_A64
  tables.push_back(N_NEON::Table());
#endif
  tables.push_back(N_SCALAR::Table());
  return tables;
}

}  // namespace tidemill
#endif
