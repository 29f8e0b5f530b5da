// What devices really send: repeats, wrong clocks, gaps, garbage and sudden changes.

#include <gmock/gmock.h>

#include <algorithm>
#include <limits>

#include "base/limits.h"
#include "base/random.h"
#include "learn/devices/device_clock.h"
#include "tests/learn/streams.h"

namespace tidemill {
namespace {

using testing::DoubleNear;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::IsNan;

// One letter for each outcome, of samples at these minutes with values that all differ.
std::string Outcomes(const std::vector<int>& minutes) {
  std::vector<Sample> samples;
  samples.reserve(minutes.size());
  for (const int minute : minutes) samples.push_back(At(minute, {static_cast<double>(samples.size())}));
  std::string letters;
  for (const Result& result : Replay(ForecastOptions(), samples)) letters += Name(result.outcome)[0];
  return letters;
}

std::vector<int> Alerts(std::span<const Result> results) {
  std::vector<int> alerts;
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i].alert) alerts.push_back(static_cast<int>(i));
  }
  return alerts;
}

constexpr int k1970 = -static_cast<int>(kStart / kMinute), k2099 = 39'000'000;

TEST(Clock, ReorderedSamplesAreLate) { EXPECT_EQ(Outcomes({0, 1, 2, 6, 3, 4, 5, 7, 7}), "aaaalllaa"); }
TEST(Clock, OneTimeFrom1970IsLate) { EXPECT_EQ(Outcomes({0, 1, k1970, 2, 3}), "aalaa"); }
TEST(Clock, OneTimeFrom2099SilencesNothing) {
  EXPECT_EQ(Outcomes({0, 1, 2, k2099, 3, 4, 1}), "aaaaaal");
  EXPECT_EQ(Outcomes({0, k2099, 1, 2}), "aaaa");
}
TEST(Clock, AClockSetBackIsFollowedAfterARun) {
  EXPECT_EQ(Outcomes({100, 101, 40, 41, 42, 43, 44, 45, 46, 47, 48, 45}), "aalllllllaal");
}
TEST(Clock, ABacklogBetweenFreshSamplesIsNoClockSetBack) {
  EXPECT_EQ(Outcomes({100, 1, 2, 3, 4, 5, 101, 6, 7, 8, 9, 10, 102}), "alllllallllla");
}

// Runs of minutes, each from its first up to its second.
std::vector<int> Runs(const std::vector<std::pair<int, int>>& runs) {
  std::vector<int> minutes;
  for (const auto& [from, to] : runs) {
    for (int minute = from; minute < to; ++minute) minutes.push_back(minute);
  }
  return minutes;
}

TEST(Clock, OnceABacklogHasBeenSeenALongerOneIsNoClockSetBack) {
  const std::string late(40, 'l');
  EXPECT_EQ(Outcomes(Runs({{900, 903}, {0, 5}, {903, 904}, {5, 45}, {904, 905}})), "aaalllll" + ("a" + late) + "a");
  // The first cannot be told from a clock set back until current readings come again.
  EXPECT_EQ(Outcomes(Runs({{900, 903}, {0, 10}, {903, 904}, {10, 50}, {904, 905}})), "aaalllllllaaaa" + late + "a");
  EXPECT_THAT(Outcomes(Runs({{900, 903}, {0, 5}, {903, 904}, {5, 300}})), testing::EndsWith("aaa"));
}

// Of pairs of a stated minute and that of its arrival.
std::string LiveOutcomes(ClockTrust clock, const std::vector<std::pair<int, int>>& minutes) {
  LearnerOptions options = ForecastOptions();
  options.clock = clock;
  std::vector<Sample> samples;
  for (const auto& [stated, arrived] : minutes) {
    samples.push_back(At(stated, {static_cast<double>(samples.size())}));
    samples.back().arrival = At(arrived, {}).time;
  }
  std::string letters;
  for (const Result& result : Replay(options, samples)) letters += Name(result.outcome)[0];
  return letters;
}

TEST(Clock, AServiceTellsABacklogFromAClockSetBackByWhetherCurrentReadingsStillCome) {
  std::vector<std::pair<int, int>> backlog = {{0, 0}, {1, 1}, {2, 2}, {3, 3}, {3000, 3000}}, set_back;
  for (int minute = 4; minute < 504; ++minute) backlog.emplace_back(minute, 3001);
  backlog.emplace_back(3001, 3001);
  for (int minute = 0; minute < 13; ++minute) set_back.emplace_back(minute < 3 ? minute : minute - 60, minute);
  for (const ClockTrust clock : {ClockTrust::kAuto, ClockTrust::kTrusted})
    EXPECT_EQ(LiveOutcomes(clock, backlog), "aaaaa" + std::string(500, 'l') + "a");
  EXPECT_EQ(LiveOutcomes(ClockTrust::kAuto, set_back), "aaalllllllaaa");
  EXPECT_EQ(LiveOutcomes(ClockTrust::kTrusted, set_back), "aaallllllllll");
}

TEST(Clock, OneThatIsTrustedStillOutlivesATimeThatLiesAheadOfTheServices) {
  EXPECT_EQ(LiveOutcomes(ClockTrust::kTrusted, {{0, 0}, {1, 1}, {k2099, 2}, {k1970, 3}, {4, 4}, {3, 4}}), "aaalal");
}

TEST(Clock, OneThatIsTrustedOutlivesOneWrongTimeButTakesNoBacklogForIt) {
  EXPECT_EQ(LiveOutcomes(ClockTrust::kTrusted, {{0, 0}, {1, 1}, {2, 2}, {600, 3}, {4, 4}, {5, 5}}), "aaaaaa");
  const auto in_file = [](int leap) {
    LearnerOptions options = ForecastOptions();
    options.clock = ClockTrust::kTrusted;
    const std::vector<Sample> rows = {At(0, {0}), At(1, {1}), At(2, {2}), At(leap, {3}), At(4, {4})};
    return Replay(options, rows).back().outcome;
  };
  EXPECT_EQ(in_file(k2099), Outcome::kAccepted);
  EXPECT_EQ(in_file(3000), Outcome::kLate);
}

TEST(Clock, AFastDeviceIsCurrentThoughItsClockIsSomeSecondsOut) {
  std::vector<Sample> samples;
  for (int i = 0; i < 25; ++i) {
    Sample& sample = samples.emplace_back(At(i < 5 ? 100 : 0, {static_cast<double>(i)}));
    sample.time += i * kSecond;
    sample.arrival = At(100, {}).time + 20 * kSecond;
  }
  EXPECT_EQ(Replay(ForecastOptions(), samples).back().outcome, Outcome::kLate);
}

TEST(Clock, AClockThatHasStoppedIsFollowedAfterALongerRun) {
  std::vector<int> minutes(100, k1970);
  minutes[0] = 0;
  EXPECT_EQ(Outcomes(minutes), "a" + std::string(56, 'l') + std::string(43, 'a'));
}

TEST(Clock, SpacingIgnoresOneGap) {
  DeviceClock clock;
  for (const int minute : {0, 5, 10, 15}) clock.Advance(minute * kMinute);
  EXPECT_EQ(clock.Advance(515 * kMinute), 100);
  EXPECT_EQ(clock.spacing(), 5 * kMinute);
}

TEST(Clock, TheEndsOfTimeDoNotOverflow) {
  auto samples = Wave(4);
  samples[0].time = kNoTime + 1;
  samples[1].time = samples[2].time = kNever;
  EXPECT_THAT(Replay(ForecastOptions(), samples)[2].forecast_times, ElementsAre(kNever));
}

TEST(Duplicates, AreToldByIdOrByTimeAndValues) {
  const auto untimed = [](std::string id, std::string device) {
    return Sample{.device = std::move(device), .id = std::move(id), .values = {1}};
  };
  const std::vector<Sample> samples = {At(0, {1}),        At(0, {1}),        At(0, {2}),
                                       At(0, {1}, "e"),   untimed("7", "d"), untimed("7", "d"),
                                       untimed("7", "e"), untimed("", "d"),  untimed("", "d")};
  std::string letters;
  for (const Result& result : Replay(ForecastOptions(), samples)) letters += Name(result.outcome)[0];
  EXPECT_EQ(letters, "adaaadaaa");
}

TEST(Duplicates, HundredsRedeliveredChangeNothingAndCarryTheCurrentForecast) {
  const auto clean = Wave(1000);
  auto repeated = clean;
  repeated.insert(repeated.begin() + 700, clean.begin() + 200, clean.begin() + 700);
  const auto expected = Replay(ForecastOptions(), clean), results = Replay(ForecastOptions(), repeated);
  for (size_t i = 700; i < 1200; ++i) {
    ASSERT_EQ(results[i].outcome, Outcome::kDuplicate);
    ASSERT_EQ(results[i].values, expected[699].values);
  }
  EXPECT_EQ(results.back().values, expected.back().values);
}

TEST(Duplicates, ACounterThatWrapsSilencesItsDeviceOnlyOnceAndBriefly) {
  for (const bool timed : {true, false}) {
    auto samples = Wave(1000);
    for (size_t i = 0; i < samples.size(); ++i) samples[i].id = std::to_string(i % 256);
    for (Sample& sample : samples) sample.time = timed ? sample.time : kNoTime;
    const auto learner = Make(ForecastOptions());
    EXPECT_EQ(std::ranges::count(FeedAll(*learner, samples), Outcome::kDuplicate, &Result::outcome), 32);
    EXPECT_EQ(
        std::ranges::count(FeedAll(*learner, std::span(samples).last(500)), Outcome::kDuplicate, &Result::outcome),
        500);
  }
}

TEST(BadSamples, AreRejectedWithTheCauseAndHarmNoOther) {
  LearnerOptions options = ForecastOptions();
  options.max_devices = 1;
  const auto clean = Wave(300);
  auto mixed = clean;
  mixed.insert(mixed.begin() + 100, {At(100, {1, 2}), At(100, {1}, std::string(kMaxNameBytes + 1, 'x')),
                                     At(100, {1}, "second"), Sample{.device = "d", .problem = "not JSON"}});
  const auto learner = Make(options);
  const auto results = FeedAll(*learner, mixed);
  EXPECT_THAT(results[100].reason, HasSubstr("2 values; the model takes 1"));
  EXPECT_THAT(results[101].reason, HasSubstr("256 bytes"));
  EXPECT_THAT(results[102].reason, HasSubstr("max_devices"));
  EXPECT_EQ(results[103].reason, "not JSON");
  EXPECT_THAT(StatsOf(*learner).samples, ElementsAre(300, 0, 0, 4, 0));
  EXPECT_EQ(results.back().values, Replay(options, clean).back().values);
}

TEST(Values, ThatAreNotFiniteOrAbsurdAreMissing) {
  const auto with = [](double value) {
    auto samples = Wave(500);
    samples[1].values[0] = samples[300].values[0] = value;
    return Exactly(Replay(ForecastOptions(), samples));
  };
  EXPECT_EQ(with(1e300), with(kMissing));
  EXPECT_EQ(with(-std::numeric_limits<double>::infinity()), with(kMissing));
}

TEST(Values, GapsAndMissingOnesLeaveTheRestLearnable) {
  auto samples = Wave(3000);
  Random random(1);
  for (size_t i = 0; i < samples.size(); ++i) {
    if (random.Uniform() < 0.05) samples[i].values[0] = kMissing;
    if (i >= 1500) samples[i].time += 30 * kDay;
  }
  EXPECT_LT(ErrorRatio(Replay(ForecastOptions(), samples), 1501), 0.15);
}

TEST(Values, AConstantInputIsForecastExactlyAndALateOneOnceItAppears) {
  auto samples = Wave(5000);
  for (int i = 0; i < 5000; ++i) {
    samples[i].values.push_back(7.25);
    samples[i].values.push_back(i < 3000 ? kMissing : 500 + std::sin(i / 5.0));
  }
  const auto results = Replay(ForecastOptions(3), samples);
  EXPECT_THAT(results[2999].values, ElementsAre(testing::_, 7.25, IsNan()));
  EXPECT_LT(ErrorRatio(results, 4000, "d", 2), 0.05);
  EXPECT_LT(ErrorRatio(results, 3000), 0.06);
  EXPECT_THAT(Alerts(results), IsEmpty());
}

TEST(Values, AMeterThatResetsIsFollowedFromTheSecondSample) {
  std::vector<Sample> samples;
  double total = 9e7;
  for (int i = 0; i < 3000; ++i) {
    total = i == 2000 ? 0 : total + 0.05 * (1.2 + std::sin(i / 3.0));
    samples.push_back(At(i, {total}));
  }
  const auto results = Replay(ForecastOptions(), samples);
  EXPECT_THAT(results[2001].values[0], DoubleNear(samples[2002].values[0], 0.5));
  EXPECT_LT(ErrorRatio(results, 2060), 0.05);
  EXPECT_THAT(Alerts(results), ElementsAre(2000));
}

TEST(Values, GarbageInTheFirstSamplesIsOutlived) {
  auto samples = Wave(3000);
  samples[0].values[0] = 1e12;
  samples[5].values[0] = -1e9;
  samples[2990].values[0] += 4;
  const auto results = Replay(ForecastOptions(), samples);
  EXPECT_LT(ErrorRatio(std::span(results).first(2990), 1500), 0.06);
  EXPECT_THAT(Alerts(results), ElementsAre(2990));
}

TEST(Fleet, DevicesAMillionfoldApartAreForecastAlike) {
  auto large = Wave(2000, 1, "large");
  for (Sample& sample : large) sample.values[0] = 5e8 + 1e6 * sample.values[0];
  const auto results = Replay(ForecastOptions(), Interleave({Wave(2000), large}));
  EXPECT_LT(ErrorRatio(results, 2000), 0.04);
  EXPECT_LT(ErrorRatio(results, 2000, "large"), 0.04);
}

TEST(Fleet, OneDevicesGarbageDoesNotSpoilTheOthers) {
  std::vector<std::vector<Sample>> fleet;
  fleet.reserve(6);
  for (int i = 0; i < 5; ++i) fleet.push_back(Wave(1500, i, std::to_string(i)));
  const double clean = ErrorRatio(Replay(ForecastOptions(), Interleave(fleet)), 5 * 750, "0");
  fleet.push_back(Wave(1500, 0, "broken"));
  Random random(2);
  for (const double decades : {0.0, 25.0}) {
    for (Sample& sample : fleet.back()) sample.values[0] = random.Normal() * std::pow(10, decades * random.Uniform());
    EXPECT_LT(ErrorRatio(Replay(ForecastOptions(), Interleave(fleet)), 6 * 750, "0"), 1.25 * clean) << decades;
  }
}

TEST(Fleet, ALargeOnesIntervalsHoldSteadilyAtEveryStep) {
  constexpr size_t kDevices = 400, kHorizon = 8;
  LearnerOptions options = ForecastOptions(1, kHorizon);
  options.training.rehearsal = 1;
  Random random(5);
  std::vector<double> levels(kDevices);
  std::vector<Sample> samples;
  samples.reserve(150 * kDevices);
  for (size_t i = 0; i < 150 * kDevices; ++i) {
    samples.push_back(At(i / kDevices, {levels[i % kDevices] += random.Normal()}, std::to_string(i % kDevices)));
  }
  const auto results = Replay(options, samples);
  for (size_t first = 100 * kDevices; first < 140 * kDevices; first += kDevices) {
    double held = 0;
    for (size_t i = first; i < first + kDevices; ++i) {
      const double actual = samples[i + kHorizon * kDevices].values[0];
      held += results[i].lower.back() <= actual && actual <= results[i].upper.back();
    }
    ASSERT_NEAR(held / kDevices, 0.9, 0.07) << first;
  }
}

TEST(Fleet, AResetDeviceStartsAfresh) {
  const auto learner = Make(ForecastOptions());
  const auto samples = Wave(100);
  FeedAll(*learner, samples);
  ASSERT_TRUE(learner->ResetDevice("d").ok());
  EXPECT_EQ(learner->ResetDevice("d").code(), absl::StatusCode::kNotFound);
  const Result first = FeedAll(*learner, samples)[0];
  EXPECT_EQ(first.outcome, Outcome::kAccepted);
  EXPECT_EQ(first.values, samples[0].values);
}

TEST(Anomalies, AnOrdinaryStreamScoresLowAndRaisesNoAlert) {
  const auto results = Replay(ForecastOptions(), Wave(10000));
  EXPECT_THAT(Alerts(results), IsEmpty());
  EXPECT_THAT(results, Each(testing::Field(&Result::anomaly, DoubleNear(0.375, 0.375))));
  EXPECT_LT(std::ranges::count_if(results, [](const Result& result) { return result.anomaly > 0.5; }), 100);
}

TEST(Anomalies, AnOutlierAlertsOnceAndLeavesTheFollowingForecastsSound) {
  for (const double size : {4.0, 30.0, 1e6, 1e25}) {
    auto samples = Wave(3000);
    samples[2000].values[0] += size;
    samples[2600].values[0] -= 4;  // the detector has not been blinded
    const auto results = Replay(ForecastOptions(), samples);
    EXPECT_THAT(Alerts(results), ElementsAre(2000, 2600)) << size;
    EXPECT_LT(ErrorRatio(std::span(results).first(2050), 2001), 0.5) << size;
    EXPECT_LT(ErrorRatio(std::span(results).first(2590), 2050), 0.05) << size;
    if (size > 1e5) {
      EXPECT_THAT(results[2000].values[0], DoubleNear(samples[2001].values[0], 1)) << size;
    }
  }
}

TEST(Anomalies, AValueThatIsOnlyWrongForItsMomentAlerts) {
  auto samples = Wave(3000);
  samples[2502].values[0] = 0;  // where the wave is at its trough
  EXPECT_THAT(Alerts(Replay(ForecastOptions(), samples)), ElementsAre(2502));
}

TEST(Anomalies, ALastingShiftAlertsOnceAndBecomesNormal) {
  for (const double size : {3.0, 100.0, 1e6}) {
    auto samples = Wave(4000);
    for (size_t i = 2000; i < samples.size(); ++i) samples[i].values[0] += size;
    const auto results = Replay(ForecastOptions(), samples);
    EXPECT_THAT(Alerts(results), ElementsAre(2000)) << size;
    EXPECT_LT(ErrorRatio(results, 2200), 0.06) << size;
    EXPECT_LT(std::count_if(results.begin() + 3500, results.end(), [](const Result& r) { return r.anomaly > 0.6; }), 2);
  }
}

TEST(Anomalies, OneSentinelBeforeAnInputHasARangeDoesNotBlindIt) {
  for (const bool idle : {false, true}) {
    auto samples = Wave(4000);
    for (int i = 0; i < 500 && idle; ++i) samples[i].values[0] = 0;
    samples[idle ? 300 : 0].values[0] = -999;
    samples[3500].values[0] += 5;
    EXPECT_THAT(Alerts(Replay(ForecastOptions(), samples)), testing::Contains(3500));
  }
}

TEST(Anomalies, AnEventOfSeveralInputsAlertsOnceAndMasksNoLaterOneOfAnother) {
  auto samples = Wave(3000);
  for (Sample& sample : samples) sample.values.resize(3, sample.values[0]);
  samples[2500].values[0] += 100;
  samples[2503].values[1] += 100;
  samples[2600].values[2] += 10;
  EXPECT_THAT(Alerts(Replay(ForecastOptions(3), samples)), ElementsAre(2500, 2600));
}

TEST(Anomalies, AreJudgedByEachDevicesOwnPastAndTheThreshold) {
  auto calm = Wave(2500), noisy = Wave(2500, 1, "noisy");
  Random random(5);
  for (Sample& sample : noisy) sample.values[0] += 2 * random.Normal();
  calm[2400].values[0] += 1.5;
  noisy[2400].values[0] += 1.5;
  LearnerOptions options = ForecastOptions();
  EXPECT_THAT(Alerts(Replay(options, Interleave({calm, noisy}))), ElementsAre(4800));
  options.alert_threshold = 1;
  EXPECT_THAT(Alerts(Replay(options, Interleave({calm, noisy}))), IsEmpty());
}

}  // namespace
}  // namespace tidemill
