#include "compute/cpu/cpu_backend.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <gmock/gmock.h>

#include <atomic>
#include <cfenv>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <new>

#include "compute/bench/step_benchmark.h"
#include "compute/cpu/kernels/aligned_floats.h"
#include "compute/cpu/kernels/kernels.h"
#include "tests/compute/backend_pair.h"
#include "tests/compute/backend_suite.h"
#include "tests/compute/random_plans.h"
#include "tests/compute/sequence_suite.h"

namespace {
std::atomic<int64_t> allocations = 0;
}  // namespace

// The sanitizers' own operator new calls this hook, and replacing theirs would cost their checks.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
extern "C" void __sanitizer_malloc_hook(const volatile void*, size_t) { ++allocations; }
#else
void* operator new(size_t size) {
  ++allocations;
  return std::malloc(size);
}
void* operator new(size_t size, std::align_val_t alignment) {
  ++allocations;
  const auto unit = static_cast<size_t>(alignment);
  return std::aligned_alloc(unit, (size / unit + 1) * unit);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t) noexcept { std::free(memory); }
#endif

namespace tidemill {
namespace {

std::vector<BackendFactory> CpuFactories() {
  std::vector<BackendFactory> factories;
  for (const std::string& set : CpuInstructionSets()) {
    factories.push_back({absl::StrReplaceAll(set, {{"-", ""}}),
                         [set](const BackendOptions& options) { return MakeCpuBackend(options, set); }});
  }
  return factories;
}

INSTANTIATE_TEST_SUITE_P(Cpu, BackendSuite, testing::ValuesIn(CpuFactories()), testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Cpu, SequenceSuite, testing::ValuesIn(CpuFactories()), testing::PrintToStringParamName());

// Enough work that both the rows and the windows are shared between three threads.
BackendOptions Large(int threads) {
  return {.network =
              {.features = 9, .tokens = 1, .vocabulary = 9, .embedding = 4, .hidden = 100, .layers = 2, .outputs = 5},
          .window = 5,
          .max_rows = 500,
          .max_windows = 75,
          .threads = threads};
}

class CpuBackendTest : public testing::TestWithParam<BackendFactory> {
 protected:
  static std::unique_ptr<Backend> Trained(const BackendOptions& options) {
    std::unique_ptr<Backend> backend = GetParam().make(options).value();
    Random random(1);
    const Network& network = options.network;
    EXPECT_TRUE(IsOk(backend->Load(RandomState(network, random))));
    WriteTable(*backend, network, Table::kOutput,
               RandomRows(random, network.vocabulary, network.table_width(Table::kOutput)));
    return backend;
  }
};

INSTANTIATE_TEST_SUITE_P(, CpuBackendTest, testing::ValuesIn(CpuFactories()), testing::PrintToStringParamName());

absl::StatusOr<std::unique_ptr<Backend>> MakeWithBf16(BackendOptions options) {
  options.precision = Precision::kBf16;
  return MakeCpuBackend(options);
}

INSTANTIATE_TEST_SUITE_P(Bf16, CpuBackendTest, testing::Values(BackendFactory{"Fastest", MakeWithBf16}),
                         testing::PrintToStringParamName());

// The rows of `whole` from `first` up to `end`.
StepPlan Cut(const Network& network, const StepPlan& whole, int first, int end) {
  StepPlan plan{.slots = whole.slots};
  for (int i = first; i < end; ++i) {
    PredictionRow& row = plan.rows.emplace_back(whole.rows[i]);
    row.previous = row.previous < first ? kNoRow : row.previous - first;
  }
  plan.row_features.assign(whole.row_features.begin() + first * network.features,
                           whole.row_features.begin() + end * network.features);
  plan.row_tokens.assign(whole.row_tokens.begin() + first * network.tokens,
                         whole.row_tokens.begin() + end * network.tokens);
  return plan;
}

TEST_P(CpuBackendTest, RowsAreTheSameToTheBitHoweverTheyAreCut) {
  // The second is deep enough that a product of many rows is taken in blocks, and one of few rows is not.
  for (const Network& network : {Large(1).network, Network{.features = 300, .hidden = 17, .outputs = 30}}) {
    const BackendOptions options{.network = network, .max_rows = 150};
    Random random(2);
    const StepPlan whole = RandomPlan(options, random, 300, 150, 0);
    const std::unique_ptr<Backend> uncut = Trained(options);
    const std::vector<float> expected = RunPlan(*uncut, whole).rows;
    for (const int longest : {1, 9, 80}) {
      const std::unique_ptr<Backend> backend = Trained(options);
      std::vector<float> outputs;
      for (int first = 0, end = 0; first < 150; first = end) {
        end = std::min<int>(150, first + 1 + static_cast<int>(random.Below(longest)));
        for (const float output : RunPlan(*backend, Cut(network, whole, first, end)).rows) outputs.push_back(output);
      }
      EXPECT_TRUE(outputs == expected) << "in plans of up to " << longest;
      EXPECT_TRUE(SlotsOf(*backend, network, 0, 300) == SlotsOf(*uncut, network, 0, 300));
    }
  }
}

TEST(CpuBackend, TakesRunsThatAreLongerThanABatch) {
  const BackendOptions options{.network = {.features = 2, .hidden = 5, .outputs = 2}, .max_rows = 700};
  Random random(9);
  BackendPair pair(MakeCpuBackend(options).value(), options, 9, random);
  StepPlan plan{.slots = 9};
  // Three runs of 400, 200 and 100 rows, each of which now and then moves between its three slots.
  for (int device = 0; device < 3; ++device) {
    PredictionRow row{.from = 3 * device, .to = 3 * device};
    for (int step = 0; step < 400 >> device; ++step, row.from = row.to) {
      if (random.Below(50) == 0) row.to = 3 * device + static_cast<int>(random.Below(3));
      row.previous = AddRow(options.network, random, row, plan);
    }
  }
  pair.Step(plan);
  pair.ExpectSameSlots(0, 9);
}

TEST_P(CpuBackendTest, NothingDependsOnTheNumberOfThreads) {
  Random random(3);
  const std::vector<StepPlan> plans = {RandomPlan(Large(1), random, 1000, 500, 75),
                                       RandomPlan(Large(1), random, 1000, 7, 26)};
  const std::unique_ptr<Backend> alone = Trained(Large(1));
  const std::vector<OwnedOutput> expected = {RunPlan(*alone, plans[0]), RunPlan(*alone, plans[1])};
  ASSERT_TRUE(expected[0].updated && expected[1].updated);
  for (const int threads : {2, 3}) {
    const std::unique_ptr<Backend> backend = Trained(Large(threads));
    ASSERT_THAT(backend->description(), testing::EndsWith(absl::StrCat(threads, " threads")));
    for (int i = 0; i < 2; ++i) EXPECT_TRUE(RunPlan(*backend, plans[i]) == expected[i]) << threads << " threads";
    EXPECT_TRUE(StateOf(*backend) == StateOf(*alone));
    EXPECT_TRUE(SlotsOf(*backend, Large(1).network, 0, 1000) == SlotsOf(*alone, Large(1).network, 0, 1000));
  }
}

// Enough work for four threads, and for several batches. The first goes by token when a plan repeats enough of them,
// and the second has more work in its scores than below them.
std::vector<BackendOptions> LargeSequences(int threads) {
  const Network text{.tokens = 1,
                     .vocabulary = 50,
                     .embedding = 140,
                     .hidden = 33,
                     .layers = 2,
                     .outputs = 2,
                     .loss = Loss::kLogistic,
                     .pooling = Pooling::kMax,
                     .bidirectional = true,
                     .dense = {20}};
  const Network next{.features = 2,
                     .tokens = 2,
                     .vocabulary = 900,
                     .embedding = 3,
                     .hidden = 70,
                     .loss = Loss::kSampledSoftmax,
                     .pooling = Pooling::kLast};
  return {{.network = text, .window = 7, .max_rows = 200, .max_windows = 200, .threads = threads},
          {.network = next, .window = 7, .max_rows = 200, .max_windows = 200, .threads = threads}};
}

TEST_P(CpuBackendTest, ASequenceIsTheSameToTheBitAloneAsAmongOthers) {
  for (const BackendOptions& options : LargeSequences(2)) {
    const Network& network = options.network;
    const std::unique_ptr<Backend> backend = Trained(options);
    Random random(6);
    const StepPlan whole = RandomSequencePlan(options, random, 200, 0, 30);
    const std::vector<float> expected = RunPlan(*backend, whole).rows;
    std::vector<float> outputs;
    auto feature = whole.row_features.begin();
    auto token = whole.row_tokens.begin();
    for (size_t i = 0; i < whole.rows.size(); ++i) {
      StepPlan plan{.rows = {whole.rows[i]}, .candidates = whole.candidates};
      plan.row_features.assign(feature, feature + whole.rows[i].length * network.features);
      plan.row_tokens.assign(token, token + whole.rows[i].length * network.tokens);
      feature += plan.row_features.size();
      token += plan.row_tokens.size();
      if (!whole.row_next.empty()) plan.row_next = {whole.row_next[i]};
      for (const float output : RunPlan(*backend, plan).rows) outputs.push_back(output);
    }
    EXPECT_TRUE(outputs == expected);
  }
}

TEST(CpuBackend, NothingOfASequenceNetworkDependsOnTheNumberOfThreads) {
  for (BackendOptions options : LargeSequences(1)) {
    const Network& network = options.network;
    Random random(7);
    const StepPlan plan = RandomSequencePlan(options, random, 200, 200, 4000);
    BackendPair pair(MakeCpuBackend(options).value(), options, 0, random);
    const TrainingState state = StateOf(pair.tested());
    const auto tables_of = [&](Backend& backend) {
      return std::pair(TableOf(backend, network, Table::kEmbedding), TableOf(backend, network, Table::kOutput));
    };
    const auto tables = tables_of(pair.tested());
    const OwnedOutput expected = pair.Step(plan);
    pair.ExpectSameState();
    for (options.threads = 2; options.threads <= 4; ++options.threads) {
      const std::unique_ptr<Backend> backend = MakeCpuBackend(options).value();
      ASSERT_THAT(backend->description(), testing::EndsWith(absl::StrCat(options.threads, " threads")));
      ASSERT_TRUE(IsOk(backend->Load(state)));
      WriteTable(*backend, network, Table::kEmbedding, tables.first);
      WriteTable(*backend, network, Table::kOutput, tables.second);
      EXPECT_TRUE(RunPlan(*backend, plan) == expected) << options.threads << " threads";
      EXPECT_TRUE(StateOf(*backend) == StateOf(pair.tested()));
      EXPECT_TRUE(tables_of(*backend) == tables_of(pair.tested()));
    }
  }
}

int64_t AllocationsOf(Backend& backend, const StepPlan& plan) {
  const int64_t before = allocations;
  const bool ran = backend.Submit(plan).ok() && backend.Collect().ok();
  const int64_t count = allocations - before;
  EXPECT_TRUE(ran);
  return count;
}

TEST(CpuBackend, AllocatesOnlyForSequencePlansLargerThanAnyBefore) {
  for (const BackendOptions& options : LargeSequences(2)) {
    const std::unique_ptr<Backend> backend = MakeCpuBackend(options).value();
    Random random(8);
    StepPlan largest = RandomSequencePlan(options, random, 0, 0, 50);
    for (int i = 0; i < 200; ++i) {
      AddSequenceRow(options.network, random, options.window, largest);
      AddSequenceWindow(options.network, random, options.window, largest);
    }
    // It has one token, where the later plans bring new ones.
    for (std::vector<int32_t>* tokens : {&largest.row_tokens, &largest.window_tokens, &largest.window_next}) {
      std::ranges::fill(*tokens, 0);
    }
    for (int buffer = 0; buffer < 2; ++buffer) EXPECT_GT(AllocationsOf(*backend, largest), 0);
    for (const int count : {200, 1, 0, 77, 200}) {
      EXPECT_EQ(AllocationsOf(*backend, RandomSequencePlan(options, random, count, count, count / 4)), 0) << count;
    }
  }
}

TEST(CpuBackend, AllocatesOnlyForItsSlotsAndForThreadsThatItFirstNeeds) {
  for (const int threads : {1, 2}) {
    const std::unique_ptr<Backend> backend = MakeCpuBackend(Large(threads)).value();
    Random random(4);
    const auto allocations_of = [&](int rows, int windows) {
      return AllocationsOf(*backend, RandomPlan(Large(threads), random, 1000, rows, windows));
    };
    EXPECT_GT(allocations_of(1, 0), 0);
    EXPECT_GT(allocations_of(1, 1), 0);
    EXPECT_EQ(allocations_of(500, 75) > 0, threads > 1);
    EXPECT_EQ(allocations_of(3, 1), 0);
    EXPECT_EQ(allocations_of(500, 75), 0);
  }
}

TEST(CpuBackend, FlushesDenormalsAndRestoresTheCallersMode) {
  const BackendOptions options{.network = {.features = 1, .hidden = 1, .outputs = 1}};
  const std::unique_ptr<Backend> backend = MakeCpuBackend(options).value();
  volatile float tiny = std::numeric_limits<float>::min();
  TrainingState state = StateOf(*backend);
  state.first_moment.dense[0] = tiny;
  ASSERT_TRUE(IsOk(backend->Load(state)));
  Random random(5);
  std::fesetround(FE_UPWARD);
  // The head is still zero, so no gradient reaches that weight and its moment only fades.
  EXPECT_TRUE(RunPlan(*backend, RandomPlan(options, random, 2, 0, 1)).updated);
  volatile float one = 1;
  const volatile float rounded = one + tiny;
  std::fesetround(FE_TONEAREST);
  EXPECT_GT(rounded, 1);
  EXPECT_GT(tiny / 2, 0);
  EXPECT_EQ(StateOf(*backend).first_moment.dense[0], 0);
}

TEST(CpuBackend, NamesTheInstructionSetsWhenGivenAnother) {
  EXPECT_THAT(MakeCpuBackend(Large(1), "MMX").status().ToString(), testing::HasSubstr(CpuInstructionSets().front()));
}

TEST(CpuKernels, SigmoidAndTanhAreWithinAFewRoundings) {
  for (const cpu::Kernels& kernels : cpu::SupportedKernels()) {
    const int lanes = kernels.lanes;
    cpu::AlignedFloats gates(4 * static_cast<size_t>(lanes));
    cpu::AlignedFloats rest(4 * static_cast<size_t>(cpu::kLineFloats));
    for (float size = 1e-20F; size < 1e30F; size *= size > 0.01F && size < 100 ? 1.002F : 2) {
      for (const float x : {size, -size}) {
        std::fill_n(gates.at(0), 4 * lanes, x);
        kernels.cell_forward({1, lanes, gates.at(0), 0, rest.at(0), rest.at(16), rest.at(32), rest.at(48), 0});
        ASSERT_NEAR(*gates.at(0), 1 / (1 + std::exp(-double{x})), 2e-7) << kernels.name << " at " << x;
        ASSERT_NEAR(*gates.at(2 * lanes), std::tanh(double{x}), std::min(3e-7, 1.2e-6 * size))
            << kernels.name << " at " << x;
      }
    }
  }
}

TEST(StepBenchmark, CountsTheProductsOfTheStepsThatItRuns) {
  const BackendOptions options{.network = {.features = 2, .hidden = 3, .outputs = 5}, .window = 4, .max_windows = 2};
  const std::unique_ptr<Backend> backend = MakeCpuBackend(options).value();
  const absl::StatusOr<StepTimes> times = TimeSteps(*backend, options, 10, 7);
  ASSERT_TRUE(IsOk(times.status()));
  const int forward = 12 * 2 + 12 * 3 + 5 * 3;
  EXPECT_EQ(times->flops, 2 * (7 * forward + 2 * (4 * 2 * forward + 4 * 5 * 3 + 3 * 12 * 3)));
  EXPECT_GT(times->median_us, 0);
  EXPECT_GE(times->p99_us, times->median_us);
  EXPECT_GT(StateOf(*backend).updates, 10);
}

TEST(StepBenchmark, TakesEachRowOfASequenceNetworkAsAFullSequence) {
  const BackendOptions options{.network = {.features = 2,
                                           .vocabulary = 9,
                                           .hidden = 3,
                                           .loss = Loss::kSampledSoftmax,
                                           .pooling = Pooling::kMax,
                                           .bidirectional = true,
                                           .dense = {5}},
                               .window = 4,
                               .max_windows = 2};
  const std::unique_ptr<Backend> backend = MakeCpuBackend(options).value();
  const absl::StatusOr<StepTimes> times = TimeSteps(*backend, options, 10, 7, 10);
  ASSERT_TRUE(IsOk(times.status()));
  const int inputs = 2 * 4 * 12 * 2;
  const int rest = 2 * 3 * 12 * 3 + 6 * 5 + 5 * 11;
  EXPECT_EQ(times->flops, 2 * (7 * (inputs + rest) + 2 * (2 * inputs + 3 * rest)));
  EXPECT_GT(StateOf(*backend).updates, 10);
}

}  // namespace
}  // namespace tidemill
