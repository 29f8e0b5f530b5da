// What must hold for any stream and any task.

#include <gmock/gmock.h>

#include <algorithm>
#include <numeric>

#include "base/random.h"
#include "learn/devices/recent_set.h"
#include "learn/training/training_schedule.h"
#include "tests/learn/hooked_backend.h"
#include "tests/learn/streams.h"

namespace tidemill {
namespace {

class AnyStream : public testing::TestWithParam<int> {
 protected:
  AnyStream() : random_(GetParam()) {
    const int kind = GetParam() % 3;
    options_ = kind == 0   ? ForecastOptions(2, 1 + static_cast<int>(random_.Below(2) * random_.Below(50)))
               : kind == 1 ? ClassifyOptions(2)
                           : RegressOptions(2, 1);
    options_.schema.categories = {"mode"};
    options_.network.layers = 1 + static_cast<int>(random_.Below(2));
    options_.training.window = 1 + static_cast<int>(random_.Below(40));
    options_.training.rehearsal = 1 + static_cast<int>(random_.Below(12));
    options_.training.rehearsal_buffer = 1 + static_cast<int>(random_.Below(30));
    options_.training.scaling = static_cast<Scaling>(random_.Below(3));
    options_.max_waiting = 1 + static_cast<int>(random_.Below(200));
    options_.label_wait = 30 * kMinute;
    if (kind == 1) options_.default_class = "ok";
    if (kind == 0 && GetParam() % 2 == 1) {
      options_.schema.quantiles = {0.02, 0.5, 0.7};
      options_.schema.known_ahead = {"k"};  // which gives every device seasons
      options_.cyclic = {{"x1", 1.5}};
    }
    for (int i = 0; i < 1200; ++i) samples_.push_back(Unruly(i));
  }

  Sample Unruly(int i) {
    if (i > 0 && random_.Below(30) == 0) return samples_[random_.Below(i)];
    const int minute = random_.Below(50) == 0 ? static_cast<int>(random_.Below(1 << 24)) - (1 << 23) : i;
    Sample sample = At(minute, {Value(i), Value(2 * i)}, std::to_string(random_.Below(5)));
    sample.categories = {std::to_string(random_.Below(4))};
    if (random_.Below(20) == 0) sample.time = kNoTime;
    if (random_.Below(100) == 0) sample.values.pop_back();
    if (!options_.schema.labels.empty() && random_.Below(2) == 0) {
      sample.label = {options_.schema.classes.empty() ? Value(i) : random_.Below(2)};
    }
    return sample;
  }

  double Value(int i) {
    if (random_.Below(20) == 0) return kMissing;
    return random_.Below(40) == 0 ? random_.Normal() * std::pow(10, 80 * random_.Uniform() - 40) : std::sin(i / 9.0);
  }

  Random random_;
  LearnerOptions options_;
  std::vector<Sample> samples_;
};

TEST_P(AnyStream, NeitherBatchesNorQueriesNorOverlapChangeAResult) {
  const auto learner = Learner::Create(options_, std::make_unique<HookedBackend>(BackendOptionsFor(options_), true));
  std::vector<Sample> history(70, At(3, {1, 50}));
  for (Sample& sample : history) sample.categories = {"x"};
  std::vector<Result> results(samples_.size());
  for (size_t i = 0; i < samples_.size(); ++i) {
    ASSERT_TRUE(learner->Feed(samples_[i], results[i]).ok());
    const uint32_t draw = random_.Below(100);
    ASSERT_TRUE(draw >= 20 || learner->Flush().ok());
    ASSERT_TRUE(draw != 20 || learner->Predict("1", history).ok());
    if (draw == 21) learner->Predict("1", {}).IgnoreError();
    ASSERT_LE(learner->answered(), i + 1);
  }
  ASSERT_TRUE(learner->Drain().ok());
  EXPECT_EQ(learner->answered(), samples_.size());
  const auto plain = Make(options_);
  EXPECT_EQ(Exactly(results), Exactly(FeedAll(*plain, samples_)));
  EXPECT_EQ(StatsOf(*learner).lifetime.loss, StatsOf(*plain).lifetime.loss);
}

TEST_P(AnyStream, LaterSamplesNeverChangeAnEarlierResult) {
  const size_t cut = 600 + random_.Below(500);
  auto whole = Exactly(Replay(options_, samples_));
  whole.resize(cut);
  EXPECT_EQ(whole, Exactly(Replay(options_, std::span(samples_).first(cut))));
}

TEST_P(AnyStream, EveryNumberIsFiniteAndEverySampleCounted) {
  const auto learner = Make(options_);
  for (const Result& result : FeedAll(*learner, samples_)) {
    if (result.outcome != Outcome::kAccepted) continue;
    ASSERT_TRUE(result.anomaly >= 0 && result.anomaly <= 1) << result.anomaly;
    ASSERT_FALSE(std::isinf(result.loss));
    ASSERT_EQ(result.values.size(), options_.schema.outputs());
    for (size_t i = 0; i < result.values.size(); ++i) {
      const bool forecast = !result.lower.empty();
      if (forecast && std::isnan(result.inputs[i / options_.schema.horizon])) continue;
      if (options_.schema.task == TaskKind::kRegress && result.model_step == 0) continue;
      ASSERT_TRUE(std::isfinite(result.values[i]));
      ASSERT_TRUE(!forecast || (result.lower[i] <= result.values[i] && result.values[i] <= result.upper[i]));
    }
  }
  const LearnerStats stats = StatsOf(*learner);
  EXPECT_EQ(std::reduce(stats.samples.begin(), stats.samples.end()), samples_.size());
  EXPECT_LE(stats.samples_trained, stats.samples[0]);
  EXPECT_LE(stats.waiting_samples, options_.max_waiting);
  EXPECT_EQ(stats.steps_skipped, 0);
}

TEST_P(AnyStream, StateSlotsAreReusedAsDevicesComeAndGo) {
  std::vector<int32_t> slots(1);
  const auto watch = [&](StepPlan& plan) {
    slots.back() = plan.slots;
    return absl::OkStatus();
  };
  const auto learner =
      Learner::Create(options_, std::make_unique<HookedBackend>(BackendOptionsFor(options_), false, watch));
  for (int round = 0; round < 8; ++round) {
    slots.push_back(0);
    FeedAll(*learner, samples_);
    for (int device = 0; device < 5; ++device) ASSERT_TRUE(learner->ResetDevice(std::to_string(device)).ok());
  }
  EXPECT_LE(slots[8], slots[2] + 12);
}

TEST_P(AnyStream, ASnapshotHoldsOneMomentWhateverComesWhileItIsWritten) {
  options_.device_expiry = 90 * kMinute;
  if (GetParam() % 2 == 1 && !options_.schema.labels.empty()) options_.correct_within = 60 * kMinute;
  options_.label_within = 5 * kMinute;
  if (GetParam() >= 6) options_.resample = 20 * kMinute;
  for (Sample& sample : samples_) sample.device += std::string(random_.Below(2) * random_.Below(9), '+');
  // Whatever can change a learner, as a function of the step alone.
  const auto step = [&](Learner& learner, size_t i, Result& result) {
    ASSERT_TRUE(learner.Feed(samples_[i], result).ok());
    const Sample& earlier = samples_[i - i % 23];
    const std::string id = i % 2 == 0 ? "#" + std::to_string(i - i % 23 + 1) : "";
    if (i % 7 == 0) learner.ApplyLabel({earlier.device, id, earlier.time, {i % 3 == 0 ? 0.0 : 1.0}}).IgnoreError();
    if (i % 61 == 0) learner.ResetDevice(earlier.device).IgnoreError();
    if (i % 290 < 2) learner.SetTraining(i % 290 == 1).IgnoreError();
    if (i % 50 == 0) learner.Expire(30 * kMinute).IgnoreError();
  };
  const auto learner = Learner::Create(options_, std::make_unique<HookedBackend>(BackendOptionsFor(options_), true));
  const size_t cut = 300 + random_.Below(500);
  std::vector<Result> results(samples_.size()), again(samples_.size());
  for (size_t i = 0; i < cut; ++i) step(*learner, i, results[i]);
  ASSERT_TRUE(learner->BeginSnapshot().ok());
  std::vector<std::string> pieces;
  bool more = true;
  for (size_t i = cut; i < samples_.size(); ++i) {
    step(*learner, i, results[i]);
    if (more && i % 16 == 0) more = learner->ContinueSnapshot(random_.Below(600), pieces.emplace_back()).value();
  }
  while (more) more = learner->ContinueSnapshot(1000, pieces.emplace_back()).value();

  const auto restored = Restored(pieces, options_, options_).value();
  for (size_t i = cut; i < samples_.size(); ++i) step(*restored, i, again[i]);
  ASSERT_TRUE(learner->Drain().ok() && restored->Drain().ok());
  EXPECT_EQ(Exactly(std::span(again).subspan(cut)), Exactly(std::span(results).subspan(cut)));
  const auto figures = [](const LearnerStats& s) {
    return std::tuple(s.samples, s.labels, s.missing_values, s.samples_trained, s.steps, s.alerts, s.devices,
                      s.devices_expired, s.waiting_samples, s.lifetime.loss, s.recent.loss, s.snapshot_bytes);
  };
  EXPECT_EQ(figures(StatsOf(*restored)), figures(StatsOf(*learner)));
}

INSTANTIATE_TEST_SUITE_P(Seeds, AnyStream, testing::Range(0, 12));

TEST(TrainingSchedule, LeavesRoomForOldWindowsInASmallStep) {
  LearnerOptions options = ForecastOptions(1, 1);
  options.training.windows_per_step = 2;
  WindowPool pool({}, 1);
  TrainingSchedule schedule(pool, options);
  for (int i = 0; i < 200; ++i) schedule.Teach(pool.Open(pool.TakeSlot()));
  EXPECT_THAT(schedule.Choose(), testing::ElementsAre(testing::Field(&Window::number, 199),
                                                      testing::Field(&Window::number, testing::Lt(198))));
}

TEST(RecentSet, RemembersItsCapacityAndForgetsWhatIsTwiceAsOld) {
  RecentSet set(100);
  for (uint64_t i = 0; i < 1000; ++i) {
    set.Add(Mix(i));
    ASSERT_TRUE(set.Contains(Mix(i < 99 ? 0 : i - 99)));
    ASSERT_FALSE(set.Contains(Mix(i - 200)));
  }
}

}  // namespace
}  // namespace tidemill
