#include <gmock/gmock.h>

#include <chrono>
#include <future>
#include <thread>

#include "base/status.h"
#include "compute/cpu/cpu_backend.h"
#include "compute/guard/failover_backend.h"
#include "compute/guard/safety_copy.h"
#include "tests/compute/backend_pair.h"
#include "tests/compute/backend_suite.h"
#include "tests/compute/cuda/emulated_card.h"
#include "tests/compute/random_plans.h"
#include "tests/compute/sequence_suite.h"

namespace tidemill {
namespace {

using testing::HasSubstr;

constexpr std::chrono::hours kAlways(0), kNever(24);

absl::StatusOr<std::unique_ptr<Backend>> MakeSoundFailover(const BackendOptions& options) {
  TIDEMILL_ASSIGN_OR_RETURN(std::unique_ptr<Backend> inner, MakeCpuBackend(options));
  return WithFailover(std::move(inner), options, kAlways);
}

// While nothing fails it must be a back end like any other, snapshots and all.
INSTANTIATE_TEST_SUITE_P(Failover, BackendSuite, testing::Values(BackendFactory{"sound", MakeSoundFailover}),
                         testing::PrintToStringParamName());

INSTANTIATE_TEST_SUITE_P(Failover, SequenceSuite, testing::Values(BackendFactory{"sound", MakeSoundFailover}),
                         testing::PrintToStringParamName());

class Failover : public EmulatedCard {
 protected:
  std::unique_ptr<Backend> Open(std::chrono::hours interval, std::launch fetch = std::launch::deferred) {
    card.calls_until_fault = -1;
    std::unique_ptr<Backend> backend = WithFailover(MakeEmulated(options).value(), options, interval, fetch).value();
    EXPECT_TRUE(IsOk(backend->Load(start)));
    return backend;
  }

  // Reads no slot, so that its outputs show the weights alone.
  StepPlan StatelessPlan() {
    StepPlan plan = RandomPlan(options, random, 8, 0, 0);
    AddRow(options.network, random, {kZeroState, 1}, plan);
    AddWindow(options, random, kZeroState, options.window, plan);
    return plan;
  }

  std::unique_ptr<Backend> CpuFrom(const TrainingState& state) {
    std::unique_ptr<Backend> cpu = MakeCpuBackend(options).value();
    EXPECT_TRUE(IsOk(cpu->Load(state)));
    return cpu;
  }

  Random random{1};
  TrainingState start = RandomState(options.network, random);
};

TEST_F(Failover, RunsTheOutstandingPlansAgainFromTheLastSnapshot) {
  const std::unique_ptr<Backend> backend = Open(kNever);
  RunPlan(*backend, StatelessPlan());
  const TrainingState snapshot = StateOf(*backend);
  RunPlan(*backend, StatelessPlan());  // its update is lost

  const StepPlan plans[] = {RandomPlan(options, random, 8, 4, 2), RandomPlan(options, random, 8, 3, 1)};
  for (const StepPlan& plan : plans) ASSERT_TRUE(IsOk(backend->Submit(plan)));
  EXPECT_EQ(backend->name(), "cuda:0");
  card.calls_until_fault = 0;
  const std::unique_ptr<Backend> cpu = CpuFrom(snapshot);
  for (const StepPlan& plan : plans) EXPECT_EQ(CollectFrom(*backend), RunPlan(*cpu, plan));
  EXPECT_TRUE(StateOf(*backend) == StateOf(*cpu));

  EXPECT_EQ(backend->name(), "cpu");
  EXPECT_FALSE(backend->asynchronous());
  EXPECT_THAT(backend->description(), HasSubstr("moved from cuda:0 with the weights of update " +
                                                std::to_string(snapshot.updates) + " because cudaSetDevice failed"));
  RunPlan(*backend, StatelessPlan());
  EXPECT_EQ(card.live_allocations, 0);
}

TEST_F(Failover, AnOutputFromTheCardOutlivesIt) {
  const std::unique_ptr<Backend> backend = Open(kNever);
  const StepPlan first = StatelessPlan();
  ASSERT_TRUE(IsOk(backend->Submit(first)));
  ASSERT_TRUE(IsOk(backend->Submit(StatelessPlan())));
  const StepOutput output = backend->Collect().value();
  card.calls_until_fault = 0;
  CollectFrom(*backend);
  EXPECT_GT(card.live_allocations, 0);
  EXPECT_TRUE(AllClose(output.row_outputs, RunPlan(*CpuFrom(start), first).rows, 2e-5));
}

// Snapshots are taken at every Submit, although a plan is always outstanding, so a fault costs at most one update.
TEST_F(Failover, AFaultAtAnyCallOfABusyPipelineLosesNoOutput) {
  constexpr int kSteps = 4;
  std::vector<StepPlan> plans(kSteps);
  std::ranges::generate(plans, [&] { return StatelessPlan(); });
  // What the CPU gives if it forgets the update of one step, or at kSteps none, after answering it.
  std::vector<std::vector<float>> acceptable;
  for (int lost = 0; lost <= kSteps; ++lost) {
    const std::unique_ptr<Backend> cpu = CpuFrom(start);
    std::vector<float>& losses = acceptable.emplace_back();
    for (int step = 0; step < kSteps; ++step) {
      const TrainingState before = StateOf(*cpu);
      losses.push_back(RunPlan(*cpu, plans[step]).loss);
      if (step == lost) std::ignore = cpu->Load(before);
    }
    losses.push_back(StateOf(*cpu).weights.dense.back());
  }

  int call = 1;
  for (bool faulted = true; faulted; ++call) {
    const std::unique_ptr<Backend> backend = Open(kAlways);
    card.calls_until_fault = call;
    std::vector<float> losses;
    for (int step = 0; step <= kSteps; ++step) {
      if (step < kSteps) std::ignore = backend->Submit(plans[step]);  // a refusal shows at Collect
      if (step > 0) losses.push_back(CollectFrom(*backend).loss);
    }
    losses.push_back(StateOf(*backend).weights.dense.back());
    faulted = card.calls_until_fault == 0;
    EXPECT_EQ(backend->name(), faulted ? "cpu" : "cuda:0") << call;
    EXPECT_TRUE(std::ranges::any_of(acceptable, [&](const auto& some) -> bool { return AllClose(losses, some, 1e-5); }))
        << call;
  }
  EXPECT_GT(call, 8 * kSteps);
}

TEST_F(Failover, CallsBetweenStepsMoveItToo) {
  const TrainingState other = RandomState(options.network, random);
  const std::vector<float> ones(options.network.state_size(), 1), zeros(ones.size());
  const std::function<void(Backend&)> calls[] = {
      [&](Backend& backend) { EXPECT_TRUE(StateOf(backend) == start); },
      [&](Backend& backend) { EXPECT_TRUE(backend.Load(other).ok() && StateOf(backend) == other); },
      [&](Backend& backend) { EXPECT_EQ(SlotsOf(backend, options.network, 0, 1), zeros); },
      [&](Backend& backend) {
        std::vector<float> state = ones;
        EXPECT_TRUE(backend.GatherSlots(std::array{0}, state).ok() && state == zeros);
      },
      [&](Backend& backend) {
        EXPECT_TRUE(backend.WriteSlots(1, ones).ok() && SlotsOf(backend, options.network, 1, 1) == ones);
      }};
  for (const auto& call : calls) {
    const std::unique_ptr<Backend> backend = Open(kNever);
    ASSERT_TRUE(IsOk(backend->WriteSlots(0, ones)));
    card.calls_until_fault = 0;
    call(*backend);
    EXPECT_EQ(backend->name(), "cpu");
  }
}

TEST_F(Failover, AFullCardMovesItAndABadPlanDoesNot) {
  const std::unique_ptr<Backend> backend = Open(kNever);
  StepPlan plan = StatelessPlan();
  plan.slots = 0;
  EXPECT_TRUE(absl::IsInvalidArgument(backend->Submit(plan)));
  EXPECT_EQ(backend->name(), "cuda:0");
  card.largest_allocation = 1000;
  plan.slots = 1000;
  EXPECT_EQ(RunPlan(*backend, plan), RunPlan(*CpuFrom(start), plan));
  EXPECT_THAT(backend->description(), HasSubstr("the GPU has no room"));
}

class SequenceFailover : public Failover {
 protected:
  SequenceFailover() {
    UseASequenceNetwork();
    start = RandomState(options.network, random);
  }

  std::vector<float> AllWeights(Backend& backend) {
    std::vector<float> all = StateOf(backend).weights.dense;
    for (const Table table : {Table::kEmbedding, Table::kOutput}) {
      for (const float value : TableOf(backend, options.network, table)) all.push_back(value);
    }
    return all;
  }
};

TEST_F(SequenceFailover, CarriesOverTheRowsThatWereTrainedOrWritten) {
  const std::unique_ptr<Backend> backend = Open(kNever);
  RunPlan(*backend, RandomSequencePlan(options, random, 3, 9));
  ASSERT_TRUE(IsOk(backend->Load(start)));  // which leaves the tables alone
  RunPlan(*backend, RandomSequencePlan(options, random, 3, 9));
  StateOf(*backend);
  const std::vector<int32_t> rows = {49, 0};
  ASSERT_TRUE(IsOk(backend->WriteRows(Table::kEmbedding, rows, RandomRows(random, 2, 2))));
  const std::vector<float> copied = AllWeights(*backend);
  RunPlan(*backend, RandomSequencePlan(options, random, 3, 9));  // its update is lost

  card.calls_until_fault = 0;
  TableOf(*backend, options.network, Table::kOutput);
  EXPECT_EQ(backend->name(), "cpu");
  EXPECT_EQ(AllWeights(*backend), copied);
}

TEST_F(SequenceFailover, CopiesOnlyTheRowsTrainedSinceItsLastCopy) {
  const std::unique_ptr<Backend> backend = Open(kNever);
  const auto bytes_of_a_copy = [&] {
    const int64_t before = card.bytes_out;
    StateOf(*backend);
    return card.bytes_out - before;
  };
  const int64_t dense = bytes_of_a_copy();
  for (const int32_t token : {7, 20}) {
    StepPlan plan = RandomSequencePlan(options, random, 9, 0);
    AddSequenceWindow(options.network, random, 2, plan);
    plan.window_tokens = {token, token};
    plan.window_next = {token};
    plan.negatives = {token + 1, token};
    RunPlan(*backend, plan);
    EXPECT_EQ(bytes_of_a_copy() - dense, sizeof(float) * 3 * (1 * 2 + 2 * 4));
  }
  EXPECT_EQ(bytes_of_a_copy(), dense);
}

// The copy's thread is held up for as long as plans are answered, and yet it gets the weights of its own moment.
TEST_F(SequenceFailover, PlansGoOnWhileTheSafetyCopyIsFetched) {
  const std::unique_ptr<Backend> gpu = MakeEmulated(options).value();
  const std::unique_ptr<Backend> cpu = CpuFrom(start);
  ASSERT_TRUE(IsOk(gpu->Load(start)));
  SafetyCopy copy(options.network, start);
  auto& aside = dynamic_cast<GpuBackend&>(*gpu);
  std::promise<void> release;
  card.before_copy_out = [worker = std::this_thread::get_id(), released = release.get_future().share()] {
    if (std::this_thread::get_id() != worker) released.wait();
  };

  const StepPlan first = RandomSequencePlan(options, random, 3, 9), later = RandomSequencePlan(options, random, 3, 9);
  RunPlan(*cpu, first);
  copy.WillTrain(first);
  EXPECT_TRUE(IsOk(gpu->Submit(first)));
  EXPECT_TRUE(IsOk(copy.SetAside(aside)));
  EXPECT_TRUE(IsOk(gpu->Submit(later)));
  CollectFrom(*gpu);
  copy.StartFetching(aside, std::launch::async);
  CollectFrom(*gpu);
  EXPECT_TRUE(RunPlan(*gpu, later).updated);
  EXPECT_TRUE(copy.FinishFetching(/*wait=*/false).ok() && copy.fetching());
  release.set_value();
  ASSERT_TRUE(IsOk(copy.FinishFetching(/*wait=*/true)));

  const std::unique_ptr<Backend> restored = MakeCpuBackend(options).value();
  ASSERT_TRUE(IsOk(copy.WriteTo(*restored)));
  EXPECT_TRUE(AllClose(AllWeights(*restored), AllWeights(*cpu), 1e-5));
  EXPECT_EQ(StateOf(*restored).updates, start.updates + 1);
}

TEST_F(Failover, TheSubmitThatBeginsASafetyCopyWaitsForNothing) {
  const std::unique_ptr<Backend> backend = Open(kAlways);
  ASSERT_TRUE(IsOk(backend->Submit(StatelessPlan())));
  const emulation::Card before = card;
  ASSERT_TRUE(IsOk(backend->Submit(StatelessPlan())));
  EXPECT_GT(card.allocations, before.allocations);
  EXPECT_EQ(card.waits, before.waits);
}

// On a thread, which the next copy waits for, and on a card with no room to set anything aside.
TEST_F(Failover, EitherWayOfCopyingKeepsEveryUpdate) {
  for (const bool room : {true, false}) {
    card = {};
    const std::unique_ptr<Backend> backend = Open(kAlways, std::launch::async), cpu = CpuFrom(start);
    SlotsOf(*backend, options.network, 0, 8);
    if (!room) card.largest_allocation = 8;
    for (int step = 0; step < 4; ++step) {
      const StepPlan plan = step < 3 ? StatelessPlan() : RandomPlan(options, random, 8, 1, 0);
      RunPlan(*backend, plan);
      RunPlan(*cpu, plan);
    }
    EXPECT_EQ(backend->name(), "cuda:0");
    card.largest_allocation = 8;
    SlotsOf(*backend, options.network, 0, 100);
    EXPECT_EQ(backend->name(), "cpu");
    EXPECT_TRUE(AllClose(StateOf(*backend).weights.dense, StateOf(*cpu).weights.dense, 1e-5));
  }
}

// The second plan makes the buffers grow. Whichever update is lost, the weights and the tables lose it together.
TEST_F(SequenceFailover, AFaultAtAnyCallLosesNoOutputAndAtMostOneUpdate) {
  const StepPlan plans[] = {RandomSequencePlan(options, random, 1, 2), RandomSequencePlan(options, random, 0, 2, 33)};
  std::vector<std::vector<float>> acceptable;
  for (int lost = 0; lost <= 2; ++lost) {
    const std::unique_ptr<Backend> cpu = CpuFrom(start);
    for (int step = 0; step < 2; ++step) {
      if (step != lost) RunPlan(*cpu, plans[step]);
    }
    acceptable.push_back(AllWeights(*cpu));
  }

  int call = 1;
  for (bool faulted = true; faulted; ++call) {
    const std::unique_ptr<Backend> backend = Open(kAlways);
    card.calls_until_fault = call;
    for (const StepPlan& plan : plans) ASSERT_TRUE(IsOk(backend->Submit(plan))) << call;
    for (int step = 0; step < 2; ++step) EXPECT_TRUE(CollectFrom(*backend).updated) << call;
    const std::vector<float> weights = AllWeights(*backend);
    faulted = card.calls_until_fault == 0;
    EXPECT_EQ(backend->name(), faulted ? "cpu" : "cuda:0") << call;
    EXPECT_TRUE(std::ranges::any_of(acceptable, [&](const auto& some) -> bool {
      return AllClose(weights, some, 1e-5);
    })) << call;
  }
  EXPECT_GT(call, 100);
}

}  // namespace
}  // namespace tidemill
