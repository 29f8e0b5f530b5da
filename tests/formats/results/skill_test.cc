#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "formats/proto/skill_message.h"
#include "formats/results/skill_text.h"

namespace tidemill {
namespace {

Schema ThreeTargets() { return {.targets = {"flow", "unscored", "a\nb"}, .horizon = 4}; }

LearnerStats SomeSkill() {
  const Skill flow{.mae = 12.5,
                   .quantile_loss = 8,
                   .baseline_mae = 25,
                   .mae_ratio = 0.5,
                   .quantile_loss_ratio = 0.32,
                   .best = Baseline::kYesterday,
                   .coverage = 0.9};
  const Skill constant{.mae = 0.001, .quantile_loss = 0.002, .baseline_mae = 0};
  LearnerStats stats{.devices = 3};
  stats.recent.skill = flow;
  stats.recent.skill_by_target = {flow, {}, constant};
  stats.recent.skill_by_step = {{1, 1, flow}, {2, 2, {}}, {3, 4, {.mae_ratio = 1.25, .best = Baseline::kLastWeek}}};
  stats.worst_devices = {{"\x1b[2Jpump", 2, Baseline::kLastWeek}, {"b7", 0.75, Baseline::kLastValue}};
  stats.seasonal_devices = 2;
  stats.season_bytes = 36'000;
  stats.seasons_refused = 5;
  stats.mixer_trust = 0.25;
  return stats;
}

std::string AllText(const LearnerStats& stats) {
  return MaeRatioText(stats.recent.skill) + "\n" + MaeRatioText(stats.lifetime.skill) + "\n" +
         SkillTables(ThreeTargets(), stats.recent, stats.worst_devices, " ") + SeasonsText(stats);
}

TEST(SkillTextTest, ShowsWhatIsKnownAndKeepsNamesAsText) {
  EXPECT_EQ(AllText(SomeSkill()), R"(0.500 times that of the same time yesterday
-
 target  MAE ratio    MAE  quantile loss  baseline's MAE  best baseline
 "flow"      0.500   12.5              8              25  the same time yesterday
 "a\nb"          -  0.001          0.002               0  the last value
 steps ahead  MAE ratio  quantile loss ratio  within interval  best baseline
 1                0.500                0.320            90.0%  the same time yesterday
 3 to 4           1.250                    -                -  the same time last week
 worst devices, of late  MAE ratio  best baseline
 "\x1b[2Jpump"               2.000  the same time last week
 "b7"                        0.750  the last value
2 of 3 devices use theirs, in 36.0 KB; trust in what the mixer has learnt from them 0.25; 5 times a device was held to )"
                                  "COARSER ONES, for lack of memory (see `max_memory`)");
  EXPECT_EQ(AllText({}), "-\n-\n");
}

TEST(SkillMessageTest, TheFiguresAreTheSameAfterTheWire) {
  v1::ModelStatus wire;
  WriteSkill(ThreeTargets(), SomeSkill(), true, wire);
  EXPECT_EQ(wire.recent().skill().best_baseline(), v1::BASELINE_YESTERDAY);
  EXPECT_FALSE(wire.lifetime().skill().has_best_baseline());
  LearnerStats back{.devices = 3};
  ReadSkill(wire, back);
  EXPECT_EQ(AllText(back), AllText(SomeSkill()));
}

TEST(SkillMessageTest, OnlyAReaderOfDevicesGetsTheirNames) {
  v1::ModelStatus wire;
  WriteSkill(ThreeTargets(), SomeSkill(), false, wire);
  EXPECT_TRUE(wire.worst_devices().empty());
  EXPECT_EQ(wire.seasons().devices(), 2);
}

}  // namespace
}  // namespace tidemill
