#include <gmock/gmock.h>

#include <bit>
#include <cmath>

#include "compute/cpu/cpu_backend.h"
#include "compute/cpu/kernels/row_buffer.h"
#include "compute/reference/reference_backend.h"
#include "tests/compute/backend_pair.h"
#include "tests/compute/random_plans.h"

namespace tidemill::cpu {
namespace {

class Bf16 : public testing::Test {
 protected:
  void SetUp() override {
    if (kernels_.multiply_pairs == nullptr) GTEST_SKIP() << "this processor does not multiply bf16";
  }

  // Whatever lies beyond them is NaN.
  RowBuffer RandomMatrix(int rows, int columns) {
    RowBuffer matrix;
    matrix.Fit(rows, SpreadStride(columns));
    std::fill(matrix[0], matrix[rows + 1], NAN);
    for (int row = 0; row < rows; ++row) std::ranges::copy(RandomNumbers(random_, columns), matrix[row]);
    return matrix;
  }

  PackedMatrix Packed(int depth, int columns) const {
    return {.depth = depth, .columns = columns, .panel_width = kPanelVectors * kernels_.lanes, .bf16 = true};
  }

  const Kernels kernels_ = SupportedKernels().front();
  Random random_{1};
};

// To the nearest bf16, and from halfway to the even one.
double Rounded(float number) {
  const auto bits = std::bit_cast<uint32_t>(number);
  return std::bit_cast<float>((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000);
}

struct Shape {
  int rows, depth, columns;
};
// Odd and even, with narrow panels, and with more than one block of rows or of depth.
constexpr Shape kShapes[] = {{1, 1, 16}, {4, 64, 128}, {7, 23, 112}, {131, 49, 16}, {3, 557, 80}, {0, 5, 16}};

TEST_F(Bf16, AProductIsThatOfItsRoundedFactors) {
  for (const auto [rows, depth, columns] : kShapes) {
    const RowBuffer in = RandomMatrix(rows, depth), weights = RandomMatrix(depth, columns),
                    out = RandomMatrix(rows, columns);
    const PackedMatrix matrix = Packed(depth, columns);
    AlignedFloats pairs(matrix.size());
    for (int panel = 0; panel < matrix.panels(); ++panel) {
      kernels_.pair_rows(weights[0] + panel * matrix.panel_width, weights.stride, depth, matrix.Width(panel),
                         pairs.at(matrix.Start(panel)), matrix.Stride(panel));
    }
    for (const Write write : {Write::kReplace, Write::kAdd})
      Multiply(kernels_, rows, in, matrix, pairs.at(0), write, out);
    for (int row = 0; row < rows; ++row) {
      for (int column = 0; column < columns; ++column) {
        double sum = 0;
        for (int i = 0; i < depth; ++i) sum += Rounded(in[row][i]) * Rounded(weights[i][column]);
        ASSERT_NEAR(out[row][column], 2 * sum, 1e-4) << rows << " rows of " << depth;
      }
    }
  }
}

TEST_F(Bf16, AGradientIsThatOfItsRoundedFactors) {
  for (const auto [rows, depth, columns] : kShapes) {
    const RowBuffer in = RandomMatrix(rows, depth), slopes = RandomMatrix(rows, columns);
    const PackedMatrix matrix = Packed(depth, columns);
    AlignedFloats gradient(matrix.size());
    std::fill_n(gradient.at(0), matrix.size(), NAN);
    for (const int share : {0, 1})
      MultiplyTransposed(kernels_, rows, in, slopes, {share, 2}, Write::kReplace, matrix, gradient.at(0));
    MultiplyTransposed(kernels_, rows, in, slopes, {}, Write::kAdd, matrix, gradient.at(0));
    for (int i = 0; i < depth; ++i) {
      for (int column = 0; column < columns; ++column) {
        double sum = 0;
        for (int row = 0; row < rows; ++row) sum += Rounded(in[row][i]) * Rounded(slopes[row][column]);
        ASSERT_NEAR(*gradient.at(matrix.Index(i, column)), 2 * sum, 1e-4) << rows << " rows of " << depth;
      }
    }
  }
}

// The distance between `actual` and `expected`, as a share of the size of `expected`, or of its change since `before`.
double RelativeError(std::span<const float> actual, std::span<const float> expected,
                     std::span<const float> before = {}) {
  double error = 0, size = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(actual[i] - expected[i], 2);
    size += std::pow(expected[i] - (before.empty() ? 0 : before[i]), 2);
  }
  return std::sqrt(error / size);
}

const Network kStepNetwork{.features = 9, .tokens = 1, .vocabulary = 9, .embedding = 4, .hidden = 70, .outputs = 5};

TEST_F(Bf16, StepsAreWithinAHundredthOfTheReference) {
  Network deep = kStepNetwork, sequences = kStepNetwork;
  deep.layers = 2;
  sequences.hidden = 33;
  sequences.pooling = Pooling::kLast;
  sequences.bidirectional = true;
  for (const Network& network : {kStepNetwork, deep, sequences}) {
    const BackendOptions options{.network = network, .window = 9, .max_windows = 16, .precision = Precision::kBf16};
    BackendPair pair(MakeCpuBackend(options).value(), options, 40, random_);
    EXPECT_THAT(pair.tested().description(), testing::HasSubstr("with bf16"));
    const TrainingState before = StateOf(pair.reference());
    // Each step moves the weights far, so that a copy of them that was left out of date shows in the next.
    for (const float averaging : {0.5F, 1.0F, 0.5F, 0.5F}) {
      StepPlan plan =
          network.sequences() ? RandomSequencePlan(options, random_, 20, 16) : RandomPlan(options, random_, 40, 20, 16);
      plan.averaging = averaging;
      plan.learning_rate = 0.05F;
      plan.return_window_outputs = true;
      const OwnedOutput actual = RunPlan(pair.tested(), plan), expected = RunPlan(pair.reference(), plan);
      EXPECT_THAT(RelativeError(actual.rows, expected.rows), testing::AllOf(testing::Gt(1e-4), testing::Lt(0.01)));
      EXPECT_LT(RelativeError(actual.windows, expected.windows), 0.01);
      EXPECT_NEAR(actual.gradient_norm, expected.gradient_norm, 0.01 * expected.gradient_norm);
    }
    const TrainingState actual = StateOf(pair.tested()), expected = StateOf(pair.reference());
    for (const Tensor& tensor : Layout(network).Tensors()) {
      const auto cut = [&](const TrainingState& state) {
        return std::span(state.first_moment.dense).subspan(tensor.offset, tensor.size());
      };
      EXPECT_LT(RelativeError(cut(actual), cut(expected), cut(before)), 0.01) << tensor.name;
    }
  }
}

TEST_F(Bf16, ABackEndGoesOnFromItsSnapshotToTheBit) {
  const BackendOptions options{.network = kStepNetwork, .precision = Precision::kBf16};
  const std::unique_ptr<Backend> first = MakeCpuBackend(options).value(), second = MakeCpuBackend(options).value();
  ASSERT_TRUE(IsOk(first->Load(RandomState(options.network, random_))));
  const StepPlan plan = RandomPlan(options, random_, 40, 20, 8);
  ASSERT_TRUE(RunPlan(*first, plan).updated);
  ASSERT_TRUE(IsOk(second->Load(StateOf(*first))));
  ASSERT_TRUE(IsOk(second->WriteSlots(0, SlotsOf(*first, options.network, 0, 40))));
  EXPECT_TRUE(RunPlan(*first, plan) == RunPlan(*second, plan));
  EXPECT_TRUE(StateOf(*first) == StateOf(*second));
}

TEST(Precision, ThatTheKernelsLackIsFp32) {
  for (const Kernels& kernels : SupportedKernels()) {
    const auto run_in = [&](Precision precision) {
      const BackendOptions options{.network = kStepNetwork, .window = 3, .precision = precision};
      const std::unique_ptr<Backend> backend = MakeCpuBackend(options, kernels.name).value();
      Random random(2);
      EXPECT_TRUE(IsOk(backend->Load(RandomState(options.network, random))));
      return std::pair(backend->description(), RunPlan(*backend, RandomPlan(options, random, 8, 4, 2)));
    };
    EXPECT_TRUE(run_in(Precision::kTf32) == run_in(Precision::kFp32)) << kernels.name;
    EXPECT_EQ(run_in(Precision::kBf16) == run_in(Precision::kFp32), kernels.multiply_pairs == nullptr) << kernels.name;
  }
}

}  // namespace
}  // namespace tidemill::cpu
