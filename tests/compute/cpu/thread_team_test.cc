#include "compute/cpu/thread_team.h"

#include <gtest/gtest.h>
#include <sched.h>

#include <chrono>
#include <filesystem>
#include <fstream>
#include <limits>
#include <set>

#include "compute/cpu/available_cores.h"
#include "compute/cpu/cpu_backend.h"
#include "tests/compute/backend_pair.h"
#include "tests/compute/random_plans.h"

namespace tidemill::cpu {
namespace {

using std::chrono::microseconds;

// It comes with the library of random plans.
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(BackendSuite);

// Holds each part until all have begun, so that each needs a thread of its own. A new team offers them all.
void RunTogether(ThreadTeam& team, int parts, bool more_follows, absl::FunctionRef<void(int)> job) {
  std::atomic<int> begun = 0;
  team.Run(parts, more_follows, [&](int part) {
    for (++begun; begun < parts;) std::this_thread::yield();
    job(part);
  });
}

// Nothing here is atomic, so ThreadSanitizer checks that a job sees what came before it, and the caller what it did.
TEST(ThreadTeam, RunsEachPartOnceWhetherThreadsWatchSleepOrStall) {
  Random random(1);
  for (int round = 0; round < 24; ++round) {
    ThreadTeam team(2 + round % 6, /*beside_transports=*/round % 4 == 0);
    std::vector<int> counts(team.size()), expected(team.size());
    for (int job = 0; job < 400; ++job) {
      const int parts = 1 + static_cast<int>(random.Below(team.size()));
      const auto slow = static_cast<int>(random.Below(100));
      const auto work = static_cast<int>(random.Below(3000));
      team.Run(parts, random.Below(4) > 0, [&](int part) {
        if (part == slow) std::this_thread::sleep_for(microseconds(200));
        for (volatile int i = 0; i < work;) i = i + 1;
        counts[part] += job;
      });
      for (int part = 0; part < parts; ++part) expected[part] += job;
      ASSERT_EQ(counts, expected) << "round " << round << ", job " << job;
      if (random.Below(100) == 0) std::this_thread::sleep_for(microseconds(random.Below(1000)));
    }
  }
}

TEST(ThreadTeam, GivesEachPartAThreadThatFlushesDenormals) {
  ThreadTeam team(4);
  std::vector<std::thread::id> threads(4);
  std::vector<float> halves(4, 1);
  const volatile float tiny = std::numeric_limits<float>::min();
  RunTogether(team, 4, false, [&](int part) {
    threads[part] = std::this_thread::get_id();
    halves[part] = tiny / 2;
  });
  EXPECT_EQ(threads[0], std::this_thread::get_id());
  EXPECT_EQ(std::set(threads.begin(), threads.end()).size(), 4);
  EXPECT_EQ(halves, std::vector<float>(4, 0));
}

// One letter for each helper of this process, as `ps` shows it.
std::string StatesOfHelpers() {
  std::string states;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string id, name, state;
    std::ifstream(task.path() / "stat") >> id >> name >> state;
    if (name == "(team)") states += state;
  }
  return states;
}

bool HelpersComeTo(const std::string& states) {
  for (int look = 0; look < 30'000 && StatesOfHelpers() != states; ++look)
    std::this_thread::sleep_for(microseconds(1000));
  return StatesOfHelpers() == states;
}

TEST(ThreadTeam, StartsOnlyTheHelpersThatItNeedsAndTheySleepWhenIdle) {
  ThreadTeam team(64);
  team.Run(1, true, [](int) {});
  EXPECT_TRUE(HelpersComeTo(""));
  RunTogether(team, 3, /*more_follows=*/true, [](int) {});
  EXPECT_TRUE(HelpersComeTo("SS"));
}

TEST(ThreadTeam, SpreadsWorkByItsLength) {
  const ThreadTeam team(64);
  EXPECT_EQ(team.ThreadsFor(0), 1);
  EXPECT_EQ(team.ThreadsFor(2'000), 1);
  EXPECT_GT(team.ThreadsFor(50'000), 1);
  EXPECT_LT(team.ThreadsFor(50'000), 64);
  EXPECT_EQ(team.ThreadsFor(kSecond), 64);
}

TEST(ThreadTeam, OnTwoCoresLeavesOneToTheTransportsForBriefWork) {
  cpu_set_t before, two;
  ASSERT_EQ(sched_getaffinity(0, sizeof(before), &before), 0);
  if (AvailableCores() < 2) GTEST_SKIP() << "there is only one core";
  CPU_ZERO(&two);
  for (int core = 0; CPU_COUNT(&two) < 2; ++core) {
    if (CPU_ISSET(core, &before)) CPU_SET(core, &two);
  }
  ASSERT_EQ(sched_setaffinity(0, sizeof(two), &two), 0);
  const ThreadTeam alone(0), beside(0, true), told(2, true);
  ASSERT_EQ(sched_setaffinity(0, sizeof(before), &before), 0);
  EXPECT_EQ(alone.size(), 2);
  EXPECT_EQ(alone.ThreadsFor(300'000), 2);
  EXPECT_EQ(beside.ThreadsFor(300'000), 1);
  EXPECT_EQ(beside.ThreadsFor(5'000'000), 2);
  EXPECT_EQ(told.ThreadsFor(300'000), 2);
}

TEST(AvailableCores, KeepsWithinTheTightestQuota) {
  std::string root = testing::TempDir() + "cores.XXXXXX";
  ASSERT_NE(mkdtemp(root.data()), nullptr);
  const auto write = [&](const std::string& name, const char* text) {
    const std::filesystem::path path = root + "/" + name;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << text;
  };
  const int all = AvailableCores(root);
  write("proc/self/cgroup", "0::/a/b\n");
  write("sys/fs/cgroup/a/b/cpu.max", "max 100000\n");
  EXPECT_EQ(AvailableCores(root), all);
  write("sys/fs/cgroup/a/b/cpu.max", "250000 100000\n");
  EXPECT_EQ(AvailableCores(root), std::min(all, 2));
  write("sys/fs/cgroup/a/cpu.max", "150000 100000\n");
  EXPECT_EQ(AvailableCores(root), 1);

  write("proc/self/cgroup", "6:cpuset:/other\n5:cpu,cpuacct:/old\n");
  for (const std::string group : {"other", "old"})
    write("sys/fs/cgroup/cpu/" + group + "/cpu.cfs_period_us", "100000\n");
  write("sys/fs/cgroup/cpu/other/cpu.cfs_quota_us", "100000\n");
  write("sys/fs/cgroup/cpu/old/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(AvailableCores(root), all);
  write("sys/fs/cgroup/cpu/old/cpu.cfs_quota_us", "20000\n");
  EXPECT_EQ(AvailableCores(root), 1);
  std::filesystem::remove_all(root);
}

// The first network is small enough that each group of windows has a gradient of its own, and the second is not.
TEST(SharedSteps, AreTheSameToTheBitOnAnyNumberOfThreads) {
  for (const int hidden : {64, 112}) {
    for (const Precision precision : {Precision::kFp32, Precision::kBf16}) {
      BackendOptions options{
          .network = {.features = 19, .tokens = 1, .vocabulary = 9, .embedding = 4, .hidden = hidden, .outputs = 8},
          .max_rows = 200,
          .max_windows = 37,
          .precision = precision};
      Random random(2);
      const TrainingState start = RandomState(options.network, random);
      std::vector<StepPlan> plans;
      for (const int windows : {8, 37, 1, 5}) plans.push_back(RandomPlan(options, random, 400, 5 * windows, windows));
      const auto run_on = [&](int threads) {
        options.threads = threads;
        const std::unique_ptr<Backend> backend = MakeCpuBackend(options).value();
        EXPECT_TRUE(IsOk(backend->Load(start)));
        std::vector<OwnedOutput> outputs;
        for (const StepPlan& plan : plans) EXPECT_TRUE(outputs.emplace_back(RunPlan(*backend, plan)).updated);
        return std::tuple(outputs, StateOf(*backend), SlotsOf(*backend, options.network, 0, 400));
      };
      const auto alone = run_on(1);
      for (const int threads : {2, 3, 64}) EXPECT_TRUE(run_on(threads) == alone) << hidden << " on " << threads;
    }
  }
}

TEST(SharedSteps, OfASmallNetworkAgreeWithTheReference) {
  const BackendOptions options{.network = {.features = 3, .hidden = 20, .outputs = 2}, .max_windows = 21, .threads = 4};
  Random random(3);
  BackendPair pair(MakeCpuBackend(options).value(), options, 40, random);
  for (const int windows : {21, 8}) pair.Step(RandomPlan(options, random, 40, 20, windows));
  pair.ExpectSameState();
}

}  // namespace
}  // namespace tidemill::cpu
