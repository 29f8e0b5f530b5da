// The back-end suite on a real card, with sizes added that would take the emulation too long.

#include <absl/strings/match.h>

#include "base/status.h"
#include "compute/cpu/cpu_backend.h"
#include "compute/cuda_module.h"
#include "compute/guard/self_check.h"
#include "tests/compute/backend_pair.h"
#include "tests/compute/backend_suite.h"
#include "tests/compute/random_plans.h"
#include "tests/compute/sequence_suite.h"

namespace tidemill {
namespace {

BackendFactory OnCard(const char* name, CudaOptions::Engine engine) {
  return {name, [engine](const BackendOptions& options) -> absl::StatusOr<std::unique_ptr<Backend>> {
            absl::StatusOr<std::unique_ptr<Backend>> backend = MakeCudaBackend(options, {.engine = engine});
            if (!absl::StartsWith(backend.status().message(), "the fused kernels have no room")) return backend;
            return absl::UnimplementedError(backend.status().message());
          }};
}

INSTANTIATE_TEST_SUITE_P(Card, BackendSuite,
                         testing::Values(OnCard("fused", CudaOptions::Engine::kFused),
                                         OnCard("cudnn", CudaOptions::Engine::kCudnn)),
                         testing::PrintToStringParamName());

INSTANTIATE_TEST_SUITE_P(Card, SequenceSuite,
                         testing::Values(OnCard("fused", CudaOptions::Engine::kFused),
                                         OnCard("cudnn", CudaOptions::Engine::kCudnn)),
                         testing::PrintToStringParamName());

// Against the CPU, since the reference would take minutes. Plans overlap, so copies really do run beside kernels.
void MatchesTheCpu(const BackendOptions& options, int steps) {
  const Network& network = options.network;
  absl::StatusOr<std::unique_ptr<Backend>> gpu = BackendSuite::GetParam().make(options);
  if (absl::IsUnimplemented(gpu.status())) GTEST_SKIP() << gpu.status();
  ASSERT_TRUE(IsOk(gpu.status()));
  const std::unique_ptr<Backend> cpu = MakeCpuBackend(options).value();
  Random random(1);
  const TrainingState state = RandomState(network, random);
  ASSERT_TRUE(IsOk((*gpu)->Load(state)));
  ASSERT_TRUE(IsOk(cpu->Load(state)));

  for (const Table table : {Table::kEmbedding, Table::kOutput}) {
    if (!network.sequences()) break;
    const std::vector<float> rows = RandomRows(random, network.vocabulary, network.table_width(table));
    for (Backend* backend : {gpu->get(), cpu.get()}) WriteTable(*backend, network, table, rows);
  }

  std::vector<StepPlan> plans;
  for (int step = 0; step < steps; ++step) {
    const int rows = options.max_rows, windows = options.max_windows - step % 2;
    plans.push_back(network.sequences() ? RandomSequencePlan(options, random, rows, windows, /*drawn=*/300)
                                        : RandomPlan(options, random, 2 * rows, rows, windows));
    plans.back().learning_rate = 1e-3F;
  }
  std::vector<OwnedOutput> outputs;
  for (int step = 0; step <= steps; ++step) {
    if (step < steps) std::ignore = (*gpu)->Submit(plans[step]);  // a refusal shows at Collect
    if (step > 0) outputs.push_back(CollectFrom(**gpu));
  }
  for (int step = 0; step < steps; ++step) ExpectSameOutput(outputs[step], RunPlan(*cpu, plans[step]));
  EXPECT_TRUE(AllClose(StateOf(**gpu).weights.dense, StateOf(*cpu).weights.dense, 1e-5));
  for (const Table table : {Table::kEmbedding, Table::kOutput}) {
    EXPECT_TRUE(AllClose(TableOf(**gpu, network, table), TableOf(*cpu, network, table), 1e-5));
  }
}

TEST_P(BackendSuite, AtFullSizeInTheServicesUsualStep) {
  MatchesTheCpu({.network = {.features = 28, .hidden = 64, .outputs = 8}}, 20);
}

TEST_P(BackendSuite, AtFullSizeWithMoreSequencesThanTheCardHoldsAtOnce) {
  MatchesTheCpu({.network = {.features = 8, .hidden = 64, .outputs = 8}, .max_rows = 4096, .max_windows = 1024}, 3);
}

TEST_P(BackendSuite, AtFullSizeWithTwoWideLayers) {
  MatchesTheCpu({.network = {.features = 32, .hidden = 256, .layers = 2, .outputs = 300}, .window = 64}, 3);
}

// The start-up check, since a rounded update is not the CPU's.
TEST_P(BackendSuite, AtFullSizeInLowerPrecisionWithAndWithoutThePersistentAlgorithm) {
  for (const int hidden : {128, 192, 256}) {
    for (const Precision precision : {Precision::kFp32, Precision::kTf32, Precision::kBf16}) {
      const BackendOptions options{
          .network = {.features = 256, .hidden = hidden, .outputs = 8}, .max_windows = 64, .precision = precision};
      const absl::StatusOr<std::unique_ptr<Backend>> gpu = GetParam().make(options);
      if (absl::IsUnimplemented(gpu.status())) continue;
      ASSERT_TRUE(IsOk(gpu.status()));
      EXPECT_TRUE(IsOk(CheckAgainstCpu(**gpu, options))) << (*gpu)->description();
    }
  }
}

// Among this many steps and units, rounding would now and then decide a maximum or a ReLU, so these have neither.
TEST_P(SequenceSuite, AtFullSizeWithLongTexts) {
  MatchesTheCpu({.network = {.tokens = 1,
                             .vocabulary = 20'000,
                             .embedding = 256,
                             .hidden = 128,
                             .outputs = 1,
                             .loss = Loss::kLogistic,
                             .pooling = Pooling::kLast,
                             .bidirectional = true},
                 .window = 200,
                 .max_rows = 16,
                 .max_windows = 128},
                3);
}

TEST_P(SequenceSuite, AtFullSizeWithMoreSequencesThanTheCardHoldsAtOnce) {
  MatchesTheCpu({.network = {.tokens = 1,
                             .vocabulary = 50'000,
                             .embedding = 8,
                             .hidden = 64,
                             .loss = Loss::kSampledSoftmax,
                             .pooling = Pooling::kLast},
                 .window = 2,
                 .max_rows = 2048,
                 .max_windows = 1025},
                4);
}

}  // namespace
}  // namespace tidemill
