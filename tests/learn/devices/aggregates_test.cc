// Held values, extremes, directions and meters.
#include <gmock/gmock.h>

#include <algorithm>
#include <functional>
#include <iterator>
#include <map>
#include <numbers>
#include <numeric>

#include "base/random.h"
#include "learn/devices/resampler.h"
#include "tests/learn/streams.h"

namespace tidemill {
namespace {

using testing::DoubleNear;
using testing::Each;
using testing::ElementsAre;
using testing::IsNan;

constexpr Nanos kMidnight = 1000 * kDay, kRowLength = 5 * kMinute;

LearnerOptions Aggregated(const std::vector<Aggregate>& hows, Nanos hold_for = kDay) {
  LearnerOptions options = ForecastOptions(static_cast<int>(hows.size()));
  options.resample = kRowLength;
  options.hold_for = hold_for;
  options.network.hidden = 4;
  options.training.rehearsal = 1;
  for (size_t i = 0; i < hows.size(); ++i) options.aggregate[options.schema.inputs[i]] = hows[i];
  return options;
}

Sample Sent(double minute, std::vector<double> values) {
  const Nanos time = kMidnight + std::llround(minute * 60'000) * kMillisecond;
  return {.device = "d", .time = time, .arrival = time, .values = std::move(values)};
}

Sample LastWill(double minute, size_t inputs = 1) {
  return {.device = "d", .arrival = Sent(minute, {}).time, .values = std::vector(inputs, kUnavailable)};
}

// One input of every row that is stepped, up to that of the last reading.
std::vector<double> Stepped(const LearnerOptions& options, const std::vector<Sample>& readings, size_t input = 0) {
  Resampler resampler(options);
  OpenRow row = resampler.NewRow();
  std::vector<double> values;
  const auto step = [&](const Sample& made, RowKind) {
    values.push_back(made.values[input]);
    return absl::OkStatus();
  };
  for (const Sample& reading : readings) {
    Result result{.time = reading.when(), .inputs = reading.values};
    std::ranges::replace(result.inputs, kUnavailable, kMissing);
    EXPECT_TRUE(resampler.Join(reading, result, resampler.RowOf(reading, row), row, step).ok());
  }
  EXPECT_TRUE(resampler.Close(row, step).ok());
  return values;
}

// The results of the rows that the clock closes by `now`.
std::vector<Result> ClosedBy(Learner& learner, Nanos now) {
  std::vector<Result> all;
  Reusable<Result> closed;
  do {
    EXPECT_TRUE(learner.CloseRows(now, closed).ok());
    all.insert(all.end(), closed.begin(), closed.end());
  } while (closed.size() == Learner::kMostClosed);
  return all;
}

TEST(Extremes, AreThoseOfARowsReadings) {
  const LearnerOptions options = Aggregated({Aggregate::kMin, Aggregate::kMax});
  const std::vector readings = {Sent(2, {3, -3}), Sent(1, {2, -2}), Sent(3, {kUnavailable, -5}), Sent(10, {7, -7})};
  EXPECT_THAT(Stepped(options, readings, 0), ElementsAre(2, IsNan(), 7));
  EXPECT_THAT(Stepped(options, readings, 1), ElementsAre(-2, IsNan(), -7));
}

TEST(Directions, AreAveragedOnTheCircleAndGivenAsTheDeviceGivesThem) {
  for (const Aggregate how : {Aggregate::kMean, Aggregate::kHold}) {
    LearnerOptions options = Aggregated({how});
    options.cyclic = {{"x0", 360}};
    const auto mean = [&](double first, double second) {
      return Stepped(options, {Sent(0, {first}), Sent(2.5, {second})})[0];
    };
    EXPECT_NEAR(mean(350, 20), 5, 1e-9);
    EXPECT_NEAR(mean(340, 10), 355, 1e-9);
    EXPECT_NEAR(mean(-20, 10), -5, 1e-9);
    EXPECT_NEAR(mean(170, -160), -175, 1e-9);
    EXPECT_EQ(mean(350, 10), 0);
    EXPECT_EQ(mean(123.4, 123.4), 123.4);
    EXPECT_THAT(mean(90, 270), IsNan());
  }
}

TEST(Hold, EndsWhenTheValueIsUnavailableOrTheDeviceIsGone) {
  const LearnerOptions options = Aggregated({Aggregate::kHold, Aggregate::kHold}, 10 * kMinute);
  const std::vector readings = {Sent(0, {10, 1}), Sent(1, {30, kMissing}), Sent(2, {kUnavailable, kMissing}),
                                Sent(27, {5, kMissing})};
  EXPECT_THAT(Stepped(options, readings, 0), ElementsAre(20, IsNan(), IsNan(), IsNan(), IsNan(), 5));
  EXPECT_THAT(Stepped(options, readings, 1), ElementsAre(1, 1, 1, IsNan(), IsNan(), IsNan()));
}

TEST(Hold, ALastWillIsPlacedByTheDevicesClockAndDoesNotEndWhatFollowsIt) {
  const LearnerOptions options = Aggregated({Aggregate::kHold});
  std::vector readings = {Sent(0, {10}), LastWill(6), Sent(15, {2}), LastWill(16.01), Sent(16, {7}), Sent(25, {1})};
  for (Sample& reading : readings) reading.arrival += 3 * kDay;
  EXPECT_THAT(Stepped(options, readings), ElementsAre(10, 10, IsNan(), 6, 7, 1));
}

TEST(Hold, ATimeFarAheadCostsBoundedWorkAndNoValue) {
  const auto rows = Stepped(Aggregated({Aggregate::kHold, Aggregate::kHold}),
                            {Sent(0, {4, 4}), Sent(4e7, {kMissing, 1}), Sent(5, {kMissing, 2})});
  EXPECT_EQ(rows.size(), 1 + 288 + 32 + 2);
  EXPECT_EQ(rows.back(), 4);
}

// Changes at whole seconds, some of which end the value, with pauses of up to 80 rows. `shuffled` within each row.
std::vector<Sample> Changes(uint64_t seed, size_t count, bool shuffled) {
  Random random(seed);
  std::vector<Sample> readings;
  for (Nanos second = 0; readings.size() < count; second += 10 + random.Below(random.Below(12) == 0 ? 24000 : 120)) {
    readings.push_back(Sent(static_cast<double>(second) / 60, {kMissing, kMissing}));
    readings.back().values[random.Below(2)] = random.Below(10) == 0 ? kUnavailable : 360 * random.Uniform();
  }
  for (size_t i = 1, first = 0; shuffled && i < count; ++i) {
    if (readings[i].time / kRowLength != readings[first].time / kRowLength) first = i;
    std::swap(readings[i], readings[first + random.Below(i - first + 1)]);
  }
  return readings;
}

TEST(Hold, IsTheIntegralSecondBySecondInAnyOrderWithinARow) {
  for (uint64_t seed = 0; seed < 6; ++seed) {
    LearnerOptions options = Aggregated({Aggregate::kHold, Aggregate::kHold});
    options.cyclic = {{"x1", 360}};
    const size_t input = seed % 2;
    const std::vector<Sample> sorted = Changes(seed, 200, false);
    std::vector<double> expected, rows = Stepped(options, Changes(seed, 200, true), input);
    double value = kMissing;
    auto next = sorted.begin();
    for (Nanos start = kMidnight; next != sorted.end(); start += kRowLength) {
      double sum = 0, north = 0, east = 0, seconds = 0;
      for (Nanos time = start; time < start + kRowLength; time += kSecond) {
        for (; next != sorted.end() && next->time == time; ++next) {
          if (!std::isnan(next->values[input])) value = next->values[input];
        }
        if (!std::isfinite(value)) continue;
        seconds += 1;
        sum += value;
        north += std::cos(value * std::numbers::pi / 180);
        east += std::sin(value * std::numbers::pi / 180);
      }
      const double direction = std::fmod(std::atan2(east, north) * 180 / std::numbers::pi + 360, 360);
      if (seconds > 0) expected.push_back(input == 0 ? sum / seconds : direction);
    }
    std::erase_if(rows, [](double row) { return std::isnan(row); });
    EXPECT_THAT(rows, testing::Pointwise(DoubleNear(1e-7), expected)) << seed;
  }
}

TEST(Hold, ARowOfManyReadingsIsExactIfTheyAreNearlyInOrderAndCloseOtherwise) {
  std::vector<Sample> readings(300);
  for (int second = 0; second < 300; ++second) readings[second] = Sent(second / 60.0, {1.0 * second});
  for (auto run = readings.begin(); run != readings.end(); run += 30) std::reverse(run, run + 30);
  EXPECT_THAT(Stepped(Aggregated({Aggregate::kHold}), readings), ElementsAre(DoubleNear(149.5, 1e-9)));
  Random random(1);
  for (size_t i = 1; i < readings.size(); ++i) std::swap(readings[i], readings[random.Below(i + 1)]);
  EXPECT_THAT(Stepped(Aggregated({Aggregate::kHold}), readings), ElementsAre(DoubleNear(149.5, 15)));
}

TEST(Hold, LiveLearnsAndAnswersAsAReplayDoesWithSnapshotsInBetween) {
  for (uint64_t seed = 0; seed < 3; ++seed) {
    LearnerOptions options = Aggregated({Aggregate::kHold, Aggregate::kHold, Aggregate::kDelta}, 50 * kRowLength);
    options.cyclic = {{"x1", 360}};
    std::vector<Sample> readings = Changes(seed, 150, true);
    Random random(seed);
    for (Sample& reading : readings)
      reading.values.push_back(random.Below(4) == 0 ? 0 : 5000 + ToSeconds(reading.time - kMidnight) / 1000);
    // Each arrives as late as the newest so far, which is within its own row.
    for (size_t i = 1; i < readings.size(); ++i)
      readings[i].arrival = std::max(readings[i].time, readings[i - 1].arrival);
    const auto replay = Make(options);
    const std::vector<Result> replayed = FeedAll(*replay, readings);

    auto live = Make(options);
    std::map<Nanos, std::vector<std::string>> rows;
    const auto row_of = [](const Result& result) { return Exactly(std::vector{Result{.inputs = result.row_inputs}}); };
    Nanos now = kMidnight;
    for (size_t i = 0; i < readings.size(); ++i) {
      std::vector<Result> results;
      for (; now < readings[i].arrival; now += 50 * kSecond)
        std::ranges::move(ClosedBy(*live, now), back_inserter(results));
      if (i % 40 == 20) live = Restored(SnapshotOf(*live), options, options).value();
      results.push_back(FeedAll(*live, std::span(readings).subspan(i, 1))[0]);
      ASSERT_EQ(results.back().outcome, Outcome::kAccepted) << i;
      ASSERT_EQ(Exactly(std::vector{Result{.values = results.back().values}}),
                Exactly(std::vector{Result{.values = replayed[i].values}}))
          << seed << " " << i;
      for (const Result& result : results) {
        ASSERT_TRUE(std::ranges::none_of(result.inputs, [](double value) { return std::isinf(value); }));
        ASSERT_TRUE(result.row_time == kNoTime || rows.emplace(result.row_time, row_of(result)).second);
      }
      if (replayed[i].row_time == kNoTime) continue;
      ASSERT_EQ(rows[replayed[i].row_time], row_of(replayed[i]));
    }
    EXPECT_GT(rows.size(), 250);
    EXPECT_EQ(StatsOf(*live).missing_values, StatsOf(*replay).missing_values);
  }
}

TEST(Hold, TheClockClosesQuietRowsInBoundedStepsUntilTheValueLapses) {
  const auto learner = Make(Aggregated({Aggregate::kHold}));
  FeedAll(*learner, std::vector{Sent(0, {7})});
  ASSERT_EQ(ClosedBy(*learner, Sent(5.1, {}).time).size(), 1);
  const std::vector<Result> quiet = ClosedBy(*learner, Sent(10.1, {}).time);
  ASSERT_EQ(quiet.size(), 1);
  EXPECT_THAT(quiet[0].row_inputs, ElementsAre(7));
  EXPECT_THAT(quiet[0].values, ElementsAre(7));
  EXPECT_THAT(quiet[0].forecast_times, ElementsAre(Sent(10, {}).time));
  // After a downtime, it first waits for a backlog.
  EXPECT_TRUE(ClosedBy(*learner, Sent(9000, {}).time).empty());
  EXPECT_EQ(ClosedBy(*learner, Sent(9001, {}).time).size(), 287);
  EXPECT_TRUE(ClosedBy(*learner, kNever).empty());
  EXPECT_EQ(StatsOf(*learner).next_row_due, kNever);
}

TEST(Hold, AChangeThatComesLateStillHoldsAndTheClockWaitsForItsDevice) {
  const auto learner = Make(Aggregated({Aggregate::kHold}));
  FeedAll(*learner, std::vector{Sent(0, {2000})});
  for (int row = 1; row <= 30; ++row) ASSERT_EQ(ClosedBy(*learner, Sent(5 * row + 0.1, {}).time).size(), 1);
  std::vector late = {Sent(140, {0}), Sent(20, {99})};
  for (Sample& reading : late) reading.arrival = Sent(151, {}).time;
  EXPECT_THAT(FeedAll(*learner, late), Each(testing::Field(&Result::outcome, Outcome::kLate)));
  EXPECT_TRUE(ClosedBy(*learner, Sent(165, {}).time).empty());
  const std::vector<Result> closed = ClosedBy(*learner, Sent(166.1, {}).time);
  ASSERT_EQ(closed.size(), 1);
  EXPECT_EQ(closed[0].row_time, Sent(150, {}).time);
  EXPECT_THAT(closed[0].row_inputs, ElementsAre(0));
}

TEST(Hold, AHistoryHasQuietRowsTooButNotWithoutLimit) {
  const auto learner = Make(Aggregated({Aggregate::kHold}));
  EXPECT_THAT(learner->Predict("x", std::vector{Sent(0, {10}), Sent(51, {0})})->inputs, ElementsAre(2));
  std::vector<Sample> days(400);
  for (int day = 0; day < 400; ++day) days[day] = Sent(1440 * day, {1});
  EXPECT_TRUE(absl::IsInvalidArgument(learner->Predict("x", days).status()));
}

TEST(Unavailable, IsMissingUnlessValuesAreHeld) {
  std::vector<Sample> missing = Wave(200), unavailable = missing;
  for (size_t i = 0; i < missing.size(); ++i) {
    missing[i].values.push_back(i % 7 == 3 ? kMissing : 1.0 * i);
    unavailable[i].values.push_back(i % 7 == 3 ? kUnavailable : 1.0 * i);
  }
  missing.push_back(missing[3]);
  unavailable.push_back(missing[3]);
  const std::vector<Result> results = Replay(ForecastOptions(2), unavailable);
  EXPECT_EQ(Exactly(results), Exactly(Replay(ForecastOptions(2), missing)));
  EXPECT_EQ(results.back().outcome, Outcome::kDuplicate);

  const auto ends =
      Replay(Aggregated({Aggregate::kHold, Aggregate::kHold}),
             std::vector{LastWill(0, 2), Sent(1, {kUnavailable, kMissing}), Sent(1, {kMissing, kUnavailable})});
  EXPECT_EQ(ends[0].outcome, Outcome::kRejected);  // it makes no device
  EXPECT_EQ(ends[2].outcome, Outcome::kAccepted);
  EXPECT_THAT(ends[2].inputs, Each(IsNan()));
}

TEST(Aggregates, MayChangeWhileARowIsOpen) {
  const std::vector hows = {Aggregate::kMean, Aggregate::kHold, Aggregate::kMax, Aggregate::kDelta};
  for (const Aggregate before : hows) {
    const auto learner = Make(Aggregated({before}));
    FeedAll(*learner, std::vector{Sent(0, {100}), Sent(5, {101}), Sent(6, {101})});
    for (const Aggregate now : hows) {
      const auto restored = Restored(SnapshotOf(*learner), Aggregated({before}), Aggregated({now})).value();
      const auto results = FeedAll(*restored, std::vector{Sent(7, {102}), Sent(10, {102}), Sent(15, {102})});
      if (now != Aggregate::kDelta) {
        EXPECT_NEAR(results[1].row_inputs[0], 101.5, 0.5);
      }
      EXPECT_EQ(results[2].row_inputs[0], now == Aggregate::kDelta ? 0 : 102);
    }
  }
}

TEST(Aggregates, AnOpenRowOfVersion2GoesOn) {
  std::string bytes;
  Archive out = Archive::Writing(bytes, 2);
  const auto write = [&](auto... values) { out(values...); };
  write(kMidnight, kMidnight + kRowLength, true, std::string("d"), std::string("#2"), kMidnight, std::vector<double>());
  // The sum of 101 and 103, the last, its time and the count; and the last of the row before.
  for (int input = 0; input < 3; ++input) write(204.0, 103.0, kMidnight, uint32_t{2}, 100.0, kMidnight - kRowLength);

  const LearnerOptions options = Aggregated({Aggregate::kMean, Aggregate::kDelta, Aggregate::kHold});
  Resampler resampler(options);
  OpenRow row = resampler.NewRow();
  Archive in = Archive::Reading(bytes, 2);
  resampler.Transfer(in, Renamings::Between(Compatibility::Of(options), Compatibility::Of(options)).value(), row);
  ASSERT_TRUE(in.ok() && in.at_end());
  std::vector<double> values;
  const auto step = [&](const Sample& made, RowKind) {
    values = made.values;
    return absl::OkStatus();
  };
  ASSERT_TRUE(resampler.Close(row, step).ok());
  EXPECT_THAT(values, ElementsAre(102, 3, 103));
}

// Rows of a meter that is read each minute for an hour, from the second row on. It uses 0.25 in each.
std::vector<double> Metered(const std::function<double(int minute, double total)>& shown, double total = 31200) {
  std::vector<Sample> readings(60);
  for (int minute = 0; minute < 60; ++minute) readings[minute] = Sent(minute, {shown(minute, total + minute / 20.0)});
  std::vector<double> rows = Stepped(Aggregated({Aggregate::kDelta}), readings);
  rows.erase(rows.begin());
  return rows;
}

// With the rows that are missing filled in from the share that the next was given.
double TotalUse(std::vector<double> rows) {
  for (size_t i = rows.size() - 1; i-- > 0;) {
    if (std::isnan(rows[i])) rows[i] = rows[i + 1];
  }
  return std::accumulate(rows.begin(), rows.end(), 0.0);
}

double Busiest(const std::vector<double>& rows) {
  return std::accumulate(rows.begin(), rows.end(), 0.0, [](double most, double row) { return std::fmax(most, row); });
}

TEST(Delta, ADipOrASpikeOfAnyLengthAndPlaceLosesNothing) {
  const std::vector<std::function<double(double)>> faults = {[](double) { return 0; },
                                                             [](double) { return 31100; },
                                                             [](double) { return -1; },
                                                             [](double) { return 65535; },
                                                             [](double total) { return total / 10; },
                                                             [](double total) { return total + 5000; },
                                                             [](double) { return 1e29; }};
  for (size_t fault = 0; fault < faults.size(); ++fault) {
    for (const int length : {1, 2, 3, 7, 16}) {
      for (int from = 20; from < 25; ++from) {
        const auto rows = Metered([&](int minute, double total) {
          return minute >= from && minute < from + length ? faults[fault](total) : total;
        });
        SCOPED_TRACE(testing::Message() << fault << " for " << length << " from " << from);
        EXPECT_NEAR(TotalUse(rows), 2.75, 1e-6);
        EXPECT_LT(Busiest(rows), 0.25 * (2 + length / 5.0));
      }
    }
  }
}

TEST(Delta, RandomGarbageNeverCounts) {
  const std::vector<double> garbage = {0, 0, 3, 65535, 99999, 4294967295, -9999, 312, 312000};
  for (uint64_t seed = 0; seed < 200; ++seed) {
    Random random(seed);
    const auto rows = Metered([&](int minute, double total) {
      return minute >= 10 && minute < 50 && random.Below(3) == 0 ? garbage[random.Below(garbage.size())] : total;
    });
    EXPECT_NEAR(TotalUse(rows), 2.75, 1e-6) << seed;
  }
}

TEST(Delta, AResetARolloverAndANewMeterAreFollowed) {
  for (int at = 20; at < 25; ++at) {
    const auto use = [&](double first) {
      return TotalUse(
          Metered([&](int minute, double total) { return minute < at ? total : first + (minute - at) / 20.0; }));
    };
    EXPECT_NEAR(use(0.05), 2.75, 1e-6) << at;
    for (const double other : {0.0, 700.0, 31199.0, 88000.0}) EXPECT_NEAR(use(other), 2.70, 1e-6) << at << " " << other;
    for (const double wrap : {65536.0, 100000.0, 4294967.296}) {
      const auto rows = Metered([&](int, double total) { return std::fmod(total, wrap); }, wrap - at / 20.0 + 0.02);
      EXPECT_NEAR(TotalUse(rows), 2.75, 1e-6) << at << " " << wrap;
    }
  }
}

TEST(Delta, NeverGivesTheTotalOfAMeterThatStartsWithADipOrHasALongOne) {
  for (const int length : {1, 5, 6, 30}) {
    for (const int from : {0, 1, 10}) {
      const auto rows =
          Metered([&](int minute, double total) { return minute >= from && minute < from + length ? 0 : total; });
      EXPECT_LT(Busiest(rows), 0.5) << length << " from " << from;
      EXPECT_NEAR(rows.back(), 0.25, 1e-6) << length << " from " << from;
    }
  }
}

TEST(Delta, ALoadFarAboveAnySoFarIsCountedWhole) {
  for (int at = 20; at < 25; ++at) {
    EXPECT_NEAR(TotalUse(Metered([&](int minute, double total) { return total + (minute >= at ? 30 : 0); })), 32.75,
                1e-6);
    EXPECT_NEAR(TotalUse(Metered([&](int minute, double total) { return total + 500 * std::max(minute - at, 0); })),
                2.75 + 500 * (59 - at), 1e-6);
  }
  EXPECT_NEAR(TotalUse(Metered([](int, double total) { return total; }, 0)), 2.75, 1e-6);
}

TEST(Delta, AMeterThatBeganAtZeroMayDipToo) {
  for (int at = 20; at < 25; ++at) {
    const auto rows = Metered([&](int minute, double total) { return minute == at ? 0 : total; }, 0);
    EXPECT_NEAR(TotalUse(rows), 2.75, 1e-6) << at;
    EXPECT_LT(Busiest(rows), 0.31) << at;
  }
  EXPECT_NEAR(TotalUse(Metered([](int minute, double total) { return minute == 54 ? total / 10 : total; }, 0)), 2.75,
              1e-6);
}

TEST(Delta, ABriefLoadCountsAfterStandbyAndOnASmallTotal) {
  const auto kettle = [](int minute, double) { return 1000 + minute * 1e-5 + (minute > 30 ? 0.1 : 0); };
  EXPECT_NEAR(TotalUse(Metered(kettle)), 0.1, 1e-3);
  const auto rain = [](int minute, double) { return minute < 12 ? 0 : minute < 14 ? 0.2 : minute < 30 ? 0.4 : 5; };
  EXPECT_NEAR(TotalUse(Metered(rain)), 5, 1e-6);
}

TEST(Delta, ALeapThatLastsAFewReadingsOrForGoodIsNoUse) {
  const auto leap = [](double to, int until) {
    return [=](int minute, double total) {
      return minute >= 21 && minute < until ? to + (minute - 21) / 20.0 * (until > 60) : total;
    };
  };
  EXPECT_LT(Busiest(Metered(leap(32'000, 24))), 0.51);
  EXPECT_LT(Busiest(Metered(leap(32'500, 99))), 0.51);
  EXPECT_LT(Busiest(Metered(leap(200, 24), 4)), 0.51);
}

TEST(Delta, ADailyCounterWithOneReadingARowIsFollowed) {
  std::vector<Sample> readings;
  for (const double total : {0, 0, 1, 3, 6, 8, 8, 8, 0, 0, 0, 2, 5, 9, 12, 12, 12})
    readings.push_back(Sent(5 * static_cast<int>(readings.size()), {total}));
  double sum = 0;
  for (const double row : Stepped(Aggregated({Aggregate::kDelta}), readings)) sum += std::isnan(row) ? 0 : row;
  EXPECT_GT(sum, 15);  // of 20: rows that were doubted get no share of their own
  EXPECT_LE(sum, 20);
}

TEST(Delta, ASoundMeterGivesItsIncreaseHoweverUnevenItsUse) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    Random random(seed);
    std::vector<Sample> readings(600);
    double total = 5000;
    for (int minute = 0; minute < 600; ++minute) {
      if (minute < 10) total += 0.01;
      if (minute >= 10 && minute < 590 && random.Below(3) == 0) total += 0.01 * std::exp(5 * random.Uniform());
      readings[minute] = Sent(minute, {total});
    }
    double sum = 0;
    for (const double row : Stepped(Aggregated({Aggregate::kDelta}), readings)) sum += std::isnan(row) ? 0 : row;
    EXPECT_NEAR(sum, total - readings[4].values[0], 0.01 * sum) << seed;
  }
}

}  // namespace
}  // namespace tidemill
