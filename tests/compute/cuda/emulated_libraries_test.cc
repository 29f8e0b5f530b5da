// When the back end calls on cuDNN and cuBLASLt, and what it asks of them.

#include <gmock/gmock.h>

#include <chrono>
#include <future>

#include "base/status.h"
#include "compute/guard/self_check.h"
#include "tests/compute/backend_pair.h"
#include "tests/compute/cuda/emulated_card.h"
#include "tests/compute/random_plans.h"

namespace tidemill {
namespace {

using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;

constexpr CudaOptions kWithLibraries{.engine = CudaOptions::Engine::kCudnn};

class Libraries : public EmulatedCard {
 protected:
  // Returns the back end's description.
  std::string MatchesTheReference(const CudaOptions& cuda) {
    BackendPair pair(MakeEmulated(options, cuda).value(), options, 8, random);
    pair.Step(RandomPlan(options, random, 8, 4, options.max_windows));
    pair.ExpectSameState();
    return pair.tested().description();
  }

  Random random{1};
};

TEST_F(Libraries, AreLoadedOnlyForTheModelsThatCallThem) {
  options = {.network = {.features = 31, .hidden = 64, .outputs = 8}, .max_rows = 4096, .max_windows = 256};
  EXPECT_THAT(MakeEmulated(options).value()->description(), EndsWith("fused kernels"));
  EXPECT_THAT(card.libraries, testing::IsEmpty());
  UseASequenceNetwork();
  options.network.embedding = 256;
  options.network.hidden = 32;
  EXPECT_THAT(MakeEmulated(options).value()->description(), EndsWith("fused kernels, cuBLASLt"));
  EXPECT_THAT(card.libraries, ElementsAre("libcublasLt.so.13"));
  options = {.network = {.features = 1, .hidden = 129, .outputs = 1}, .window = 1, .max_rows = 1, .max_windows = 1};
  EXPECT_TRUE(IsOk(MakeEmulated(options).status()));
  EXPECT_THAT(card.libraries, ElementsAre("libcublasLt.so.13", "libcudnn.so.9"));
}

TEST_F(Libraries, AMissingCudnnIsNamedAndOurKernelStandsInForCublasLt) {
  card.missing_library = "libcudnn.so.9";
  EXPECT_THAT(Message(MakeEmulated(options, kWithLibraries).status()), HasSubstr("cuDNN does not load (no such file)"));
  card = {.missing_library = "libcublasLt.so.13"};
  EXPECT_THAT(MatchesTheReference(kWithLibraries), HasSubstr("slower because cuBLASLt does not load"));
  card = {.products = emulation::Card::Products::kUnsupported};
  MatchesTheReference(kWithLibraries);
  EXPECT_EQ(card.library_products, 0);
}

TEST_F(Libraries, ACublasLtThatMultipliesWronglyIsRefused) {
  card.products = emulation::Card::Products::kWithoutBias;
  EXPECT_THAT(Message(MakeEmulated(options, kWithLibraries).status()), HasSubstr("cuBLASLt disagrees"));
}

// The input matrix has 2^15 weights, so its two products are large from 2,048 positions on.
TEST_F(Libraries, OnlyLargeProductsOfTrainingGoToCublasLt) {
  options = {.network = {.features = 1024, .hidden = 8, .outputs = 1}, .window = 1024, .max_rows = 4, .max_windows = 2};
  BackendPair pair(MakeEmulated(options).value(), options, 8, random);
  for (const auto& [windows, products] : {std::pair{1, 0}, {2, 2}}) {
    StepPlan plan = RandomPlan(options, random, 8, 4, 0);
    for (int i = 0; i < windows; ++i) AddWindow(options, random, kZeroState, 70, plan);
    const int64_t before = card.library_products;
    pair.Step(plan);
    EXPECT_EQ(card.library_products - before, products);
  }
  pair.ExpectSameState();
}

TEST_F(Libraries, LowerPrecisionRoundsTrainingAndNeverAnswers) {
  for (const bool sequences : {false, true}) {
    if (sequences) UseASequenceNetwork();
    const TrainingState state = RandomState(options.network, random);
    const StepPlan plan = sequences ? RandomSequencePlan(options, random, 4, 9) : RandomPlan(options, random, 8, 4, 2);
    const auto run = [&](Precision precision, const char* named) {
      options.precision = precision;
      const std::unique_ptr<Backend> backend = MakeEmulated(options, kWithLibraries).value();
      EXPECT_THAT(backend->description(), EndsWith(named));
      EXPECT_TRUE(IsOk(CheckAgainstCpu(*backend, options)));
      EXPECT_TRUE(IsOk(backend->Load(state)));
      if (sequences) WriteTable(*backend, options.network, Table::kOutput, RandomRows(random = Random(2), 50, 4));
      const std::vector<float> rows = RunPlan(*backend, plan).rows;
      return std::pair(rows, StateOf(*backend).first_moment.dense);
    };
    const auto exact = run(Precision::kFp32, "cuBLASLt"), tf32 = run(Precision::kTf32, "cuBLASLt in TF32"),
               bf16 = run(Precision::kBf16, "cuBLASLt in bf16");
    EXPECT_TRUE(tf32.first == exact.first && bf16.first == exact.first);
    EXPECT_TRUE(tf32.second != exact.second && bf16.second != tf32.second);
    EXPECT_TRUE(AllClose(tf32.second, exact.second, 1e-4));
    EXPECT_TRUE(AllClose(bf16.second, exact.second, 1e-3));
  }
}

TEST_F(Libraries, CudnnIsPersistentUpTo192UnitsUnlessItRefuses) {
  options.max_windows = 1;
  for (const int hidden : {128, 129, 192, 193}) {
    options.network.hidden = hidden;
    EXPECT_EQ(MatchesTheReference(kWithLibraries).find("persistent") != std::string::npos, hidden <= 192) << hidden;
  }
  options.network.hidden = 3;
  card.has_persistent_lstm = false;
  EXPECT_THAT(MatchesTheReference(kWithLibraries), HasSubstr("cuDNN 9.0, cuBLASLt"));
}

// The wait only gives the other thread time to do harm: nothing depends on how far it gets.
TEST_F(Libraries, AModelThatComesOrGoesDoesNotBreakAnothersCapture) {
  const BackendOptions of_other = options;
  std::unique_ptr<Backend> other;
  UseASequenceNetwork();
  const std::function<void()> deeds[] = {[&] { other = MakeEmulated(of_other, kWithLibraries).value(); },
                                         [&] { other.reset(); }};
  for (const std::function<void()>& deed : deeds) {
    const std::unique_ptr<Backend> backend = MakeEmulated(options).value();
    std::future<void> doing;
    std::atomic<bool> begun = false;
    card.within_capture = [&] {
      if (begun.exchange(true)) return;
      doing = std::async(std::launch::async, deed);
      doing.wait_for(std::chrono::milliseconds(30));
    };
    EXPECT_TRUE(IsOk(backend->Submit(RandomSequencePlan(options, random, 2, 2))));
    doing.get();
    card.within_capture = nullptr;
  }
}

}  // namespace
}  // namespace tidemill
