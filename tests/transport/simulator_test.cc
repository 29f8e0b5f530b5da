// The tools that measure a service: `simulate` and `profile`.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <thread>

#include "app/remote/bottleneck.h"
#include "simulator/simulation.h"

namespace tidemill {
namespace {

// Answers at once, after a stall on the first call.
class StallingLink final : public simulator::Link {
 public:
  explicit StallingLink(simulator::Simulation& simulation) : simulation_(simulation) {}

  absl::Status Send(int count) override {
    if (sent_ == 0) std::this_thread::sleep_for(std::chrono::milliseconds(200));
    simulation_.OnAnswered(std::exchange(sent_, sent_ + count), count);
    return absl::OkStatus();
  }
  absl::Status Finish() override { return absl::OkStatus(); }

 private:
  simulator::Simulation& simulation_;
  uint64_t sent_ = 0;
};

TEST(SimulationTest, AStallCountsAgainstTheSamplesThatFellDueDuringIt) {
  simulator::Simulation simulation({.seconds = 0.1, .rate = 1000});
  StallingLink link(simulation);
  const absl::StatusOr<simulator::Report> report = simulation.Run(link);
  ASSERT_TRUE(report.ok());
  EXPECT_EQ(report->answered, report->sent);
  EXPECT_GE(report->latency_p50_ms, 100);
}

TEST(SimulationTest, SamplesOfTheWarmUpAreCountedAndNotTimed) {
  simulator::Simulation simulation({.seconds = 0.1, .warm_up = 0.1, .rate = 1000});
  StallingLink link(simulation);
  const absl::StatusOr<simulator::Report> report = simulation.Run(link);
  ASSERT_TRUE(report.ok());
  EXPECT_GT(report->answered, 0);
  EXPECT_THAT(report->latency_max_ms, testing::IsNan());
}

TEST(BottleneckTest, NamesTheStageAndASetting) {
  const auto find = [](std::initializer_list<std::pair<Stage, double>> shares, Profile profile = {.batch_size = 256}) {
    profile.samples_per_second = 1000;
    for (const auto& [stage, share] : shares) profile.share(stage) = share;
    const Bottleneck found = FindBottleneck(profile);
    return found.name + ": " + found.advice;
  };
  using enum Stage;
  using testing::MatchesRegex;
  EXPECT_THAT(find({{kWait, 0.7}, {kCompute, 0.3}}), MatchesRegex("input: .*`max_delay`.*"));
  EXPECT_THAT(find({{kRehearsal, 0.7}, {kCompute, 0.3}}), MatchesRegex("input: .*"));
  EXPECT_THAT(find({{kCompute, 0.6}, {kStaging, 0.4}}), MatchesRegex("compute: .*`hidden`.*"));
  EXPECT_THAT(find({{kCompute, 0.4}, {kScoring, 0.6}}), MatchesRegex("scoring: .*`blend.*"));
  EXPECT_THAT(find({{kLaunch, 0.6}, {kCopy, 0.4}}), MatchesRegex("launch: .*`max_size`.*"));
  EXPECT_THAT(find({{kLaunch, 1}}, {.batch_size = 2}), MatchesRegex("launch: .*`max_delay`.*"));
  EXPECT_THAT(find({{kWait, 0.5}, {kDecode, 0.9}}), MatchesRegex("decode: .*protobuf.*"));
  EXPECT_THAT(find({{kWait, 0.5}, {kPublish, 0.9}}), MatchesRegex("publish: .*"));
  EXPECT_THAT(find({{kWait, 0.9}}, {.dropped_per_second = 5}), MatchesRegex("broker: .*`max_outbox`.*"));
}

}  // namespace
}  // namespace tidemill
