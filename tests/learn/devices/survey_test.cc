#include "learn/fleet/survey.h"

#include <absl/strings/str_cat.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/random.h"
#include "tests/learn/seasons/series.h"

namespace tidemill {
namespace {

// In the smallest slices that there are, with `between` after each.
FleetFindings Surveyed(Learner& learner, const Survey& survey, const std::function<void()>& between = [] {}) {
  SurveyProgress progress{.survey = survey};
  while (!learner.ContinueSurvey(/*until=*/0, progress).value()) between();
  return progress.findings;
}

DeviceDetail Inspected(Learner& learner, const std::string& device = "d") {
  return Surveyed(learner, {.kind = Survey::Kind::kDetails, .selection = {.names = {device}}}).rows.at(0).detail;
}

std::unique_ptr<Learner> WithDevices(int count) {
  std::unique_ptr<Learner> learner = Make(QuickForecast(1));
  std::vector<Sample> samples;
  samples.reserve(count);
  for (int i = 0; i < count; ++i) samples.push_back(At(i % 7, {1}, absl::StrCat("d", i)));
  FeedAll(*learner, samples);
  return learner;
}

TEST(Survey, CountsEachDeviceThatStaysOnceWhileOthersComeAndGo) {
  constexpr int kDevices = 900;
  const auto learner = WithDevices(kDevices);
  std::set<std::string> gone;
  Random random(1);
  int slices = 0;
  const FleetFindings findings = Surveyed(*learner, {.limit = 1000}, [&] {
    if (++slices > 3) return;
    for (int i = 0; i < 60; ++i) {
      const std::string name = absl::StrCat("d", random.Below(kDevices));
      EXPECT_EQ(learner->ResetDevice(name).ok(), gone.insert(name).second);
      if (i % 3 == 0) FeedAll(*learner, std::vector{At(0, {1}, absl::StrCat("new", slices, "-", i))});
    }
  });
  std::multiset<std::string> listed;
  for (const FleetFindings::Row& row : findings.rows) listed.insert(row.key.device);
  EXPECT_EQ(findings.selected, listed.size());
  for (int i = 0; i < kDevices; ++i) {
    const std::string name = absl::StrCat("d", i);
    EXPECT_TRUE(gone.contains(name) || listed.count(name) == 1) << name;
  }
}

TEST(Survey, PagesFollowEachOtherInEitherDirection) {
  const auto learner = WithDevices(100);
  for (const bool reverse : {false, true}) {
    Survey survey{.order = DeviceOrder::kLastSeen, .reverse = reverse, .limit = 9};
    std::vector<std::pair<Nanos, std::string>> listed;
    for (uint64_t left = 100; left > 0; left = 100 - listed.size()) {
      const FleetFindings page = Surveyed(*learner, survey);
      ASSERT_EQ(page.following, left);
      for (const FleetFindings::Row& row : page.rows)
        listed.emplace_back((reverse ? 1 : -1) * row.detail.summary.last_seen, row.key.device);
      survey.after = page.rows.back().key;
    }
    EXPECT_TRUE(std::ranges::is_sorted(listed));
    EXPECT_EQ(std::ranges::adjacent_find(listed), listed.end());
  }
}

TEST(Survey, StartsAgainOnAnotherLearner) {
  SurveyProgress progress{.survey = {.limit = 5}};
  ASSERT_FALSE(WithDevices(300)->ContinueSurvey(0, progress).value());
  ASSERT_TRUE(WithDevices(3)->ContinueSurvey(kNever, progress).value());
  EXPECT_EQ(progress.findings.selected, 3);
  EXPECT_EQ(progress.findings.rows.size(), 3);
}

double Hourly(int hour) { return TwoPeaks(hour / 24.0) + hour / 100.0; }

class PastWeek : public testing::TestWithParam<bool> {};

// With seasons it comes from their profiles, and otherwise from the usual hours.
TEST_P(PastWeek, HasWhatCameAndNotTheWeekBeforeWhereNothingDid) {
  constexpr int kCount = 24 * 10, kGapFrom = 200, kGapTo = 212;
  LearnerOptions options = QuickForecast(6);
  options.seasons = GetParam();
  std::vector<Sample> samples = Series(kCount, kAnHour, Hourly);
  samples.erase(samples.begin() + kGapFrom, samples.begin() + kGapTo);
  const auto learner = Make(options);
  FeedAll(*learner, samples);
  const auto restored = Restored(SnapshotOf(*learner), options, options).value();

  const DeviceDetail detail = Inspected(*restored);
  EXPECT_EQ(detail.summary.error, Inspected(*learner).summary.error);
  EXPECT_EQ(detail.history.step, kAnHour);
  ASSERT_EQ(detail.history.times.size(), 7 * 24);
  for (int at = 0, hour = kCount - 7 * 24; hour < kCount; ++at, ++hour) {
    EXPECT_EQ(detail.history.times[at], kAMonday + hour * kAnHour);
    if (hour >= kGapFrom && hour < kGapTo) {
      EXPECT_TRUE(std::isnan(detail.history.values[at])) << hour;
    } else {
      EXPECT_NEAR(detail.history.values[at], Hourly(hour), 0.01) << hour;
    }
  }
}

TEST_P(PastWeek, KeepsItsTimesAcrossAChangeOfTheClocks) {
  constexpr int kCount = 24 * 8;
  LearnerOptions options = QuickForecast(6);
  options.seasons = GetParam();
  options.time_zone = "Europe/Berlin";
  const Nanos start = kAMonday + 79 * kDay;  // 25 March, four days before the change
  std::vector<Sample> samples = Series(kCount, kAnHour, Hourly);
  for (Sample& sample : samples) sample.time += start - kAMonday;
  const auto learner = Make(options);
  FeedAll(*learner, samples);

  const DeviceHistory history = Inspected(*learner).history;
  ASSERT_EQ(history.times.size(), 7 * 24 - 1);
  for (size_t at = 0; at < history.times.size(); ++at)
    EXPECT_NEAR(history.values[at], Hourly(static_cast<int>((history.times[at] - start) / kAnHour)), 0.01) << at;
}

INSTANTIATE_TEST_SUITE_P(WithAndWithoutSeasons, PastWeek, testing::Bool());

TEST(Survey, RanksAChangedDeviceAboveOneThatWasAlwaysNoisy) {
  Random random(2);
  const auto noisy = [&](double before, double after, const std::string& name) {
    return Series(400, kAnHour, [&](int i) { return 20 + (i < 340 ? before : after) * random.Normal(); }, name);
  };
  const auto learner = Make(QuickForecast(1));
  FeedAll(*learner, Interleave({noisy(5, 5, "always"), noisy(0.1, 1, "changed")}));
  FeedAll(*learner, std::vector{At(0, {1}, "a new one")});
  for (const bool reverse : {false, true}) {
    const FleetFindings findings = Surveyed(*learner, {.order = DeviceOrder::kError, .reverse = reverse, .limit = 3});
    EXPECT_GT(findings.rows[reverse ? 1 : 0].detail.summary.error, 2);
    EXPECT_NEAR(findings.rows[reverse ? 0 : 1].detail.summary.error, 1, 0.3);
    EXPECT_EQ(findings.rows[2].key.device, "a new one");
  }
}

}  // namespace
}  // namespace tidemill
