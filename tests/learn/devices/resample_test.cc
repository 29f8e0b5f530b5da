#include <absl/time/time.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <map>

#include "base/random.h"
#include "learn/devices/resampler.h"
#include "tests/learn/streams.h"

namespace tidemill {
namespace {

using testing::ElementsAre;
using testing::IsNan;

constexpr Nanos kHour = 60 * kMinute;

Nanos Time(const char* text) {
  absl::Time time;
  EXPECT_TRUE(absl::ParseTime(absl::RFC3339_full, text, &time, nullptr));
  return absl::ToUnixNanos(time);
}

LearnerOptions Resampled(LearnerOptions options, Nanos length, const std::string& zone = "UTC") {
  options.resample = length;
  options.time_zone = zone;
  return options;
}

Sample Reading(double minute, std::vector<double> values) {
  const Nanos time = 1000 * kDay + static_cast<Nanos>(minute * kMinute);
  return {.device = "d", .time = time, .arrival = time + kDay, .values = std::move(values)};
}

TEST(RowGrid, FollowsTheZonesClock) {
  const auto grid = [](Nanos length, const char* zone) { return RowGrid(Resampled({}, length, zone)); };
  EXPECT_EQ(grid(kHour, "Asia/Kolkata").StartOf(Time("2026-01-05T10:20:00+05:30")), Time("2026-01-05T10:00:00+05:30"));
  EXPECT_EQ(grid(kHour, "Europe/Rome").After(Time("2026-10-25T02:00:00+02:00")), Time("2026-10-25T02:00:00+01:00"));
  EXPECT_EQ(grid(kDay, "Europe/Rome").After(Time("2026-10-25T00:00:00+02:00")), Time("2026-10-26T00:00:00+01:00"));
  EXPECT_EQ(grid(7 * kDay, "UTC").StartOf(Time("2026-01-04T23:00:00Z")), Time("2025-12-29T00:00:00Z"));
  EXPECT_EQ(grid(kMinute, "UTC").StartOf(-1), -kMinute);
}

TEST(RowGrid, RowsTileTimeAcrossEveryChangeOfTheClocks) {
  for (const char* zone : {"Europe/Rome", "America/New_York", "America/Santiago", "Australia/Lord_Howe"}) {
    for (const Nanos length : {15 * kMinute, kHour, 2 * kHour, 3 * kHour, kDay}) {
      const RowGrid grid(Resampled({}, length, zone));
      for (Nanos start = grid.StartOf(Time("2026-01-01T00:00:00Z")), end = start + 365 * kDay; start < end;) {
        const Nanos next = grid.After(start);
        ASSERT_GT(next, start) << zone << " " << length;
        ASSERT_EQ(grid.StartOf(start), start) << zone << " " << length;
        ASSERT_EQ(grid.StartOf(next - 1), start) << zone << " " << length;
        start = next;
      }
    }
  }
}

TEST(Resample, GathersPartialReadingsAndStepsThroughGaps) {
  LearnerOptions options = Resampled(ForecastOptions(4, 2), 5 * kMinute);
  options.aggregate = {{"x1", Aggregate::kLast}, {"x2", Aggregate::kSum}, {"x3", Aggregate::kDelta}};
  const double no = kMissing;
  const auto learner = Make(options);
  const auto results = FeedAll(
      *learner, std::vector{Reading(3, {1, 7, no, 100}), Reading(1, {2, 8, 5, no}), Reading(4, {6, no, 6, no}),
                            Reading(5, {no, no, no, 104}), Reading(21, {9, no, no, 110}), Reading(19, {0, 0, 0, 0}),
                            Reading(25, {no, no, no, 3}), Reading(30, {1, 1, 1, 1})});
  EXPECT_TRUE(results[2].values.empty() && results[2].row_time == kNoTime);
  EXPECT_THAT(results[3].row_inputs, ElementsAre(3, 7, 11, IsNan()));
  EXPECT_THAT(results[3].forecast_times, ElementsAre(Reading(5, {}).time, Reading(10, {}).time));
  EXPECT_THAT(results[4].row_inputs, ElementsAre(IsNan(), IsNan(), IsNan(), 4));
  EXPECT_EQ(results[4].forecast_times[0], Reading(20, {}).time);
  EXPECT_EQ(results[5].outcome, Outcome::kLate);
  EXPECT_THAT(results[6].row_inputs, ElementsAre(9, IsNan(), IsNan(), 2));  // 6 over three rows
  EXPECT_THAT(results[7].row_inputs[3], IsNan());                           // the meter was reset
  EXPECT_EQ(StatsOf(*learner).missing_values, 1 + 3 + 4 + 4 + 2 + 4);
}

TEST(Resample, OneTimeFarAheadCostsNoReading) {
  std::vector<Sample> readings(1500);
  for (int minute = 0; minute < 1500; ++minute) readings[minute] = Reading(minute == 70 ? 2e6 : minute, {1.0 * minute});
  for (const Nanos length : {kMinute, kHour, kDay}) {
    const auto results = Replay(Resampled(ForecastOptions(), length), readings);
    EXPECT_EQ(std::ranges::count(results, Outcome::kAccepted, &Result::outcome), 1500) << length;
  }
}

TEST(Resample, TheClockClosesARowAGraceAfterItsEndWhateverTheDevicesClockSays) {
  const auto learner = Make(Resampled(ForecastOptions(), 5 * kMinute));
  FeedAll(*learner, std::vector{Reading(1, {4})});
  EXPECT_TRUE(absl::IsNotFound(learner->Predict("d", {}).status()));
  const Nanos due = Reading(5, {}).arrival + 2 * kSecond;
  EXPECT_EQ(StatsOf(*learner).next_row_due, due);
  Reusable<Result> closed;
  ASSERT_TRUE(learner->CloseRows(due - 1, closed).ok() && closed.empty());
  ASSERT_TRUE(learner->CloseRows(due, closed).ok() && closed.size() == 1);
  EXPECT_THAT(closed[0].values, ElementsAre(4));
  EXPECT_EQ(StatsOf(*learner).next_row_due, kNever);
  EXPECT_EQ(FeedAll(*learner, std::vector{Reading(2, {5})})[0].outcome, Outcome::kLate);
}

TEST(Resample, LiveAndReplayGiveTheSameRowsAndASnapshotKeepsOpenOnes) {
  const LearnerOptions options = Resampled(ForecastOptions(2), 15 * kMinute, "Europe/Rome");
  Random random(1);
  std::vector<Sample> readings;
  for (Nanos time = Time("2026-10-24T22:00:00Z"); readings.size() < 4000; time += random.Below(10) * kSecond) {
    Sample& reading = readings.emplace_back(Sample{
        .device = std::to_string(random.Below(300)), .time = time, .arrival = time, .values = {kMissing, kMissing}});
    reading.values[random.Below(2)] = random.Normal();
  }
  using Rows = std::map<std::pair<std::string, Nanos>, std::vector<std::string>>;
  const auto note = [](Rows& rows, const Result& result) {
    if (result.row_time == kNoTime) return;
    EXPECT_TRUE(rows.emplace(std::pair(result.device, result.row_time),
                             Exactly(std::vector{Result{.inputs = result.row_inputs}}))
                    .second);
  };
  const auto close = [&](Learner& learner, Nanos now, Rows& rows) {
    for (Reusable<Result> closed; learner.CloseRows(now, closed).ok() && !closed.empty();) {
      for (const Result& result : closed) note(rows, result);
    }
  };
  Rows replayed, live;
  const auto whole = Make(options);
  for (const Result& result : FeedAll(*whole, readings)) note(replayed, result);
  close(*whole, kNever - 1, replayed);
  auto learner = Make(options);
  for (size_t i = 0; i < readings.size(); ++i) {
    close(*learner, readings[i].arrival, live);
    note(live, FeedAll(*learner, std::span(readings).subspan(i, 1))[0]);
    if (i % 1500 == 100) learner = Restored(SnapshotOf(*learner), options, options).value();
  }
  close(*learner, kNever - 1, live);
  EXPECT_GT(live.size(), 2000);
  EXPECT_EQ(live, replayed);
}

TEST(Resample, AWaveInScatteredReadingsIsLearntAndAHistoryIsResampledToo) {
  const auto learner = Make(Resampled(ForecastOptions(), kMinute));
  Random random(2);
  std::vector<Sample> readings;
  for (double minute = 0; readings.size() < 9000; minute += random.Uniform() / 3)
    readings.push_back(Reading(minute, {std::sin(minute / 3)}));
  FeedAll(*learner, readings);
  EXPECT_LT(StatsOf(*learner).recent.error_ratio, 0.3);
  const Result asked =
      learner->Predict("x", std::vector{Reading(0, {1}), Reading(7.1, {2}), Reading(7.9, {4})}).value();
  EXPECT_THAT(asked.inputs, ElementsAre(3));
  EXPECT_THAT(asked.forecast_times, ElementsAre(Reading(8, {}).time));
}

}  // namespace
}  // namespace tidemill
