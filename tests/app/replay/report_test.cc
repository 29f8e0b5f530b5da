#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <cmath>

#include "app/replay/report/forecast_figure.h"
#include "app/replay/report/replay_report.h"
#include "base/random.h"

namespace tidemill {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

constexpr Nanos kHour = 3600 * kSecond;
constexpr Nanos kStart = 20'538 * kDay;  // 2026-03-26; Rome's clocks go forward at hour 73

ReportPlan HourlyPlan(int horizon, std::vector<Nanos> times = {}) {
  return {.schema = {.model = "m", .inputs = {"a", "b"}, .targets = {"b", "a"}, .horizon = horizon},
          .series = 2,
          .columns = {1, 0},
          .timed = true,
          .coverage = 0.9,
          .times = std::move(times)};
}

// Input b is the hour's number and a is its negative. Both are forecast exactly.
Result ResultAt(const ReportPlan& plan, int hour, const std::string& device = "d") {
  Result result{.device = device, .time = kStart + hour * kHour, .inputs = {-1.0 * hour, 1.0 * hour}};
  for (const double sign : {1, -1}) {
    for (int step = 1; step <= plan.schema.horizon; ++step) result.values.push_back(sign * (hour + step));
  }
  result.lower = result.upper = result.values;
  for (int step = 1; step <= plan.schema.horizon; ++step) result.forecast_times.push_back(result.time + step * kHour);
  return result;
}

int64_t HourOf(const RecordedForecast& forecast) { return (forecast.origin - kStart) / kHour; }

void Give(ReplayReport& report, const Result& result) {
  report.Expect({});
  report.Add(result);
}

TEST(ForecastRecorder, SpreadsWholeForecastsOverARunOfAnyLength) {
  const ReportPlan plan = HourlyPlan(6);
  EXPECT_TRUE(rc::check([&] {
    const int hours = *rc::gen::inRange(60, 700);
    ForecastRecorder recorder(plan, true);
    for (int hour = 0; hour < hours; ++hour) recorder.Add(ResultAt(plan, hour));
    const std::vector<const RecordedForecast*> spread = recorder.Spread();
    RC_ASSERT(spread.size() == ForecastRecorder::kSpread);
    for (int quarter = 0; quarter < 4; ++quarter) {
      const RecordedForecast& forecast = *spread[quarter];
      RC_ASSERT(std::abs(HourOf(forecast) - (quarter + 1) * hours / 4) <= hours / 4);
      RC_ASSERT(forecast.actual.back().position == forecast.positions.back());
      RC_ASSERT(forecast.actual.back().values[0] == forecast.values[5]);
      RC_ASSERT(forecast.actual.back().values[1] == forecast.values[11]);
    }
    RC_ASSERT(HourOf(*recorder.Latest()) >= hours - 12);
  }));
}

TEST(ForecastRecorder, TakesTheNewestForecastThatCoversAChosenTime) {
  const ReportPlan plan =
      HourlyPlan(6, {kStart - kHour, kStart + 30 * kHour, kStart + 44 * kHour + kSecond, kStart + 58 * kHour});
  ForecastRecorder recorder(plan, true);
  for (int hour = 0; hour < 100; ++hour) {
    Result result = ResultAt(plan, hour);
    if (hour % 10 != 0) result = {.time = result.time, .inputs = result.inputs};
    recorder.Add(result);
    if (hour == 32) recorder.Add(ResultAt(plan, 500'000));  // a wild timestamp
  }
  EXPECT_EQ(recorder.At(0), nullptr);
  EXPECT_EQ(HourOf(*recorder.At(1)), 30);
  EXPECT_EQ(recorder.At(1)->actual.back().values[0], 36);
  EXPECT_EQ(HourOf(*recorder.At(2)), 40);
  EXPECT_EQ(recorder.At(2)->yesterday[0], 17);
  EXPECT_EQ(recorder.At(3), nullptr);
}

TEST(ForecastRecorder, FindsYesterdayOnTheLocalClockAndOnlyInThePast) {
  ReportPlan plan = HourlyPlan(48, {kStart + 60 * kHour});
  ASSERT_TRUE(absl::LoadTimeZone("Europe/Rome", &plan.season_zone));
  ForecastRecorder recorder(plan, true);
  for (int hour = 0; hour < 120; ++hour) {
    if (hour != 40) recorder.Add(ResultAt(plan, hour));
  }
  const auto yesterday_of = [&](int hour) { return recorder.At(0)->yesterday[hour - 61]; };
  EXPECT_EQ(yesterday_of(61), 61 - 24);
  EXPECT_TRUE(std::isnan(yesterday_of(64)));
  EXPECT_EQ(yesterday_of(80), 80 - 23);
  EXPECT_EQ(yesterday_of(100), 100 - 47);
}

TEST(ForecastFigure, TheWorstTargetIsJudgedAgainstItsOwnBaseline) {
  const ReportPlan plan = HourlyPlan(6);
  for (const size_t spoilt : {0, 1}) {
    ForecastRecorder recorder(plan, false);
    for (int hour = 0; hour < 40; ++hour) {
      Result result = ResultAt(plan, hour);
      result.values[6 * spoilt + 3] += 5;
      recorder.Add(result);
    }
    EXPECT_EQ(WorstTarget(plan, *recorder.Latest()), spoilt);
  }
}

TEST(ForecastFigure, GivesItsOwnErrorBesideThoseOfTheBaselines) {
  const ReportPlan plan = HourlyPlan(6, {kStart + 5 * kHour, kStart + 30 * kHour, kStart + 39 * kHour});
  ForecastRecorder recorder(plan, true);
  for (int hour = 0; hour < 40; ++hour) {
    Result result = ResultAt(plan, hour);
    result.values[3] += 3;
    recorder.Add(result);
  }
  const auto figure = [&](size_t index) { return ForecastFigure(plan, *recorder.At(index), 0, "b"); };
  EXPECT_THAT(figure(0), HasSubstr("this forecast 0.500, the last value 3.50<"));
  EXPECT_THAT(figure(1), HasSubstr("this forecast 0.500, yesterday 24.0, the last value 3.50<"));
  EXPECT_THAT(figure(2), AllOf(HasSubstr("<svg"), Not(HasSubstr("MAE"))));
}

TEST(ForecastFigure, ACyclicTargetIsDrawnAndScoredByTheShorterWay) {
  ReportPlan plan = HourlyPlan(6, {kStart + 357 * kHour});
  const auto figure = [&] {
    ForecastRecorder recorder(plan, true);
    for (int hour = 300; hour < 370; ++hour) {
      Result result = ResultAt(plan, hour);
      for (std::vector<double>* numbers : {&result.inputs, &result.values, &result.lower, &result.upper}) {
        for (double& number : *numbers) number = plan.turns[0] > 0 ? std::fmod(number, 360) : number;
      }
      recorder.Add(result);
    }
    return ForecastFigure(plan, *recorder.At(0), 0, "b");
  };
  const std::string on_a_line = figure();
  plan.turns[0] = 360;
  EXPECT_EQ(figure(), on_a_line);
}

TEST(ReplayReport, SaysFirstWhetherTheBestBaselineWasBeaten) {
  ReplayReport report(HourlyPlan(4));
  EXPECT_THAT(report.Page({}, ""), Not(HasSubstr("than the best plain baseline")));
  LearnerStats stats;
  stats.lifetime.skill = {.mae_ratio = 1, .best = Baseline::kLastWeek};
  stats.recent.skill = {.mae_ratio = 0.5, .best = Baseline::kYesterday};
  report.Score(stats);
  const std::string page = report.Page({}, "");
  EXPECT_THAT(page.substr(0, page.find("<h2>")),
              AllOf(HasSubstr(">No better than"), HasSubstr("is 1.000 times that of the same time last week."),
                    HasSubstr("Of late it is 0.500 times that of the same time yesterday.")));
  stats.lifetime.skill.mae_ratio = 0.99;
  report.Score(stats);
  EXPECT_THAT(report.Page({}, ""), HasSubstr("<b>Better than"));
}

TEST(ReplayReport, ShowsATargetThatLosesThoughTheWholeWins) {
  ReportPlan plan = HourlyPlan(4);
  plan.schema.targets[1] = "<a>";
  ReplayReport report(plan);
  LearnerStats stats;
  stats.lifetime.skill = {.mae_ratio = 0.9};
  stats.lifetime.skill_by_target = {{.mae = 1, .mae_ratio = 0.5}, {.mae = 2, .mae_ratio = 1.25}};
  report.Score(stats);
  EXPECT_THAT(report.Page({}, ""), HasSubstr("<td>&lt;a&gt;</td><td>last value</td><td class=\"worse\">1.25"));
}

TEST(ReplayReport, DrawsAWorstDeviceThatComesLateInALargeFleet) {
  const ReportPlan plan = HourlyPlan(4);
  ReplayReport report(plan);
  LearnerStats stats{.devices = 100};
  stats.lifetime.skill = {.mae_ratio = 0.75, .quantile_loss_ratio = 0.5};
  stats.lifetime.skill_by_step = {{1, 2, {.mae_ratio = 0.25}}, {3, 4, {.mae_ratio = 1.5, .best = Baseline::kLastWeek}}};
  for (int hour = 0; hour < 40; ++hour) {
    for (int device = 0; device < 100; ++device) Give(report, ResultAt(plan, hour, absl::StrCat("<d", device, ">")));
    stats.worst_devices = {{absl::StrCat("<d", hour < 30 ? hour + 30 : 99, ">"), 2.5, Baseline::kYesterday}};
    report.Score(stats);
  }
  EXPECT_THAT(report.Page({}, ""),
              AllOf(HasSubstr("<td>&lt;d99&gt;</td><td>yesterday</td><td class=\"worse\">2.50"),
                    HasSubstr("<figcaption>&lt;d99&gt;: b, from Fri 2026-03-27 11:00"),
                    HasSubstr("<td>3–4</td><td>last week</td><td class=\"worse\">1.50"), Not(HasSubstr("<d99"))));
}

TEST(ReplayReport, AnyTimesAndValuesGiveASmallPageWithOnlyFiniteNumbers) {
  EXPECT_TRUE(rc::check([](uint64_t seed, bool timed, bool chosen) {
    Random random(seed);
    ReportPlan plan = HourlyPlan(1 + static_cast<int>(random.Below(5)));
    plan.timed = timed;
    plan.turns[0] = random.Below(2) == 0 ? 0 : 360;
    if (timed && chosen) plan.times = {kNoTime + 1, kStart + 20 * kHour, kNever};
    ReplayReport report(plan);
    const std::vector<Nanos> times = {kNoTime, kNoTime + 1, kNever, kNever - kHour, 0, kStart};
    const std::vector<double> values = {kMissing, 1.7e308, -1.7e308, 0, 5e-324};
    for (int hour = 0; hour < 150; ++hour) {
      Result result = ResultAt(plan, hour, random.Below(2) == 0 ? "d" : "e");
      if (random.Below(8) == 0) result.time = times[random.Below(times.size())];
      if (random.Below(8) == 0) result.forecast_times.assign(plan.schema.horizon, times[1 + random.Below(5)]);
      if (random.Below(8) == 0) result.forecast_times.clear();
      for (std::vector<double>* numbers : {&result.inputs, &result.values, &result.lower, &result.upper}) {
        if (random.Below(8) == 0) numbers->front() = values[random.Below(values.size())];
      }
      Give(report, result);
    }
    report.Score({.devices = 2, .worst_devices = {{"e", 1, Baseline::kLastValue}}});
    const std::string page = report.Page({}, "");
    RC_ASSERT(page.size() < size_t{100'000});
    RC_ASSERT(page.find("nan") == std::string::npos);
    RC_ASSERT(page.find("inf") == std::string::npos);
  }));
}

}  // namespace
}  // namespace tidemill
