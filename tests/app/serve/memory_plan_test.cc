#include "app/serve/memory_plan.h"

#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>

#include "tests/formats/scratch_folder.h"

namespace tidemill {
namespace {

using testing::Contains;
using testing::HasSubstr;

constexpr uint64_t kGigabyte = 1'000'000'000;

std::string Forecaster(const std::string& name, const std::string& more = "") {
  return absl::StrCat("[models.", name, "]\ntask = 'forecast'\ninputs = ['a', 'b', 'c', 'd']\n", more, "\n");
}

struct Planned {
  explicit Planned(const std::string& text, const MemoryLimits& system = {.machine = 16 * kGigabyte})
      : config(ParseConfig(text, "c.toml").value()), plan(MemoryPlan::Make(config, system)) {}

  uint64_t devices(size_t model = 0) const { return config.models[model].learner.memory.devices; }

  Config config;
  absl::StatusOr<MemoryPlan> plan;
};

TEST(MemoryLimits, AreTheMachinesAndTheTightestOfTheControlGroups) {
  const ScratchFolder root;
  for (const char* folder : {"/proc/self", "/sys/fs/cgroup/a/b", "/sys/fs/cgroup/memory/old"})
    std::filesystem::create_directories(root.path() + folder);
  root.Write("proc/meminfo", "MemTotal:  1000 kB\n");
  root.Write("proc/self/cgroup", "0::/a/b\n");
  root.Write("sys/fs/cgroup/a/b/memory.max", "max\n");
  EXPECT_EQ(ReadMemoryLimits(root.path()).machine, 1'024'000);
  EXPECT_EQ(ReadMemoryLimits(root.path()).control_group, UINT64_MAX);
  root.Write("sys/fs/cgroup/a/memory.max", "500\n");
  EXPECT_EQ(ReadMemoryLimits(root.path()).control_group, 500);
  root.Write("sys/fs/cgroup/a/b/memory.high", "400\n");
  EXPECT_EQ(ReadMemoryLimits(root.path()).control_group, 400);
  root.Write("proc/self/cgroup", "5:cpu:/a\n4:memory:/old\n");
  root.Write("sys/fs/cgroup/memory/old/memory.limit_in_bytes", "700\n");
  EXPECT_EQ(ReadMemoryLimits(root.path()).control_group, 700);
}

TEST(MemoryPlan, TakesMostOfWhatTheSystemAllowsAndLowersNothingOfAnOrdinaryModel) {
  const Planned bare(Forecaster("m"));
  EXPECT_EQ(bare.plan->traffic.max_memory, 12 * kGigabyte);
  EXPECT_THAT(bare.plan->notes, testing::Not(Contains(HasSubstr("in place of"))));
  EXPECT_THAT(bare.plan->warnings, testing::IsEmpty());
  EXPECT_EQ(bare.config.models[0].learner.schema.max_batch, kMaxBatchSamples);
  EXPECT_EQ(Planned(Forecaster("m"), {16 * kGigabyte, kGigabyte}).plan->traffic.max_memory, kGigabyte / 10 * 9);
  EXPECT_THAT(Planned("server.max_memory = '2GB'\n" + Forecaster("m"), {16 * kGigabyte, kGigabyte}).plan->warnings,
              Contains(HasSubstr("more than the 1.0 GB")));
}

TEST(MemoryPlan, TooLittleIsAMistakeOnlyIfItWasSet) {
  EXPECT_THAT(Planned("server.max_memory = '50MB'\n" + Forecaster("m")).plan.status().ToString(),
              HasSubstr("INVALID_ARGUMENT: max_memory is 50.0 MB, and these models may need"));
  const Planned found(Forecaster("m"), {.machine = 100'000'000});
  EXPECT_THAT(found.plan->warnings, Contains(HasSubstr("may be killed")));
  EXPECT_GT(found.devices(), 100);
}

TEST(MemoryPlan, ALongHorizonShortensTheQueueUnlessALongOneWasAskedFor) {
  EXPECT_LT(Planned(Forecaster("m", "horizon = 1024")).config.models[0].batch.max_queued, 1500);
  const Planned asked(Forecaster("m", "batch.max_queued = 1000000"));
  EXPECT_EQ(asked.config.models[0].batch.max_queued, 1'000'000);
  EXPECT_LT(asked.devices(), Planned(Forecaster("m")).devices());
}

TEST(MemoryPlan, ModelsShareAlikeButForWhatOneCannotUse) {
  const Planned alike(Forecaster("a") + Forecaster("b"));
  EXPECT_NEAR(alike.devices(0), alike.devices(1), 1);
  const Planned unlike(Forecaster("a") + Forecaster("b", "max_devices = 100"));
  EXPECT_GT(unlike.devices(0), alike.devices(0) * 3 / 2);
  EXPECT_GE(unlike.devices(1), 100);
}

TEST(MemoryPlan, FewerSamplesWaitWhereMemoryIsShortAndItSaysSo) {
  const Planned small(
      "server.max_memory = '200MB'\n[models.m]\ntask = 'classify'\ninputs = ['a']\nlabel = 'y'\nclasses = ['p', 'q']");
  EXPECT_LT(small.config.models[0].learner.max_waiting, 200'000);
  EXPECT_THAT(small.plan->warnings, Contains(HasSubstr("max_waiting = ")));
}

}  // namespace
}  // namespace tidemill
