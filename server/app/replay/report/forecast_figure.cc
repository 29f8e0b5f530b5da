#include "app/replay/report/forecast_figure.h"

#include <absl/strings/str_cat.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "app/replay/report/chart.h"

namespace tidemill {
namespace {

constexpr double kLongestJoin = 2.5;  // steps; a line is broken over a longer gap

double StepsAfterOrigin(const RecordedForecast& forecast, Position position) {
  return static_cast<double>(Between(forecast.origin, position)) / static_cast<double>(forecast.spacing());
}

std::string PositionText(const ReportPlan& plan, Position position) {
  return plan.timed ? ClockText(position, plan.zone) : absl::StrCat("step ", position);
}

std::vector<Chart::Dot> ActualDots(const RecordedForecast& forecast, size_t target) {
  std::vector<Chart::Dot> dots;
  for (const TargetValues& step : forecast.actual) {
    const double x = StepsAfterOrigin(forecast, step.position);
    if (std::isnan(step.values[target]) || x < -0.5 - static_cast<double>(forecast.lead())) continue;
    if (!dots.empty() && x - dots.back().x > kLongestJoin) dots.push_back({x, kMissing});
    dots.push_back({x, step.values[target]});
  }
  return dots;
}

// Absolute, over the steps of one forecast that have an actual value. What is not known is kMissing.
struct MeanErrors {
  double ours, last_value, yesterday;
};

// As in the learner's scores, the last value stands in for a step that has no yesterday.
MeanErrors ErrorsOf(const ReportPlan& plan, const RecordedForecast& forecast, size_t target) {
  const auto horizon = static_cast<double>(forecast.positions.size());
  double last = kMissing, count = 0;
  bool has_yesterday = false;
  MeanErrors sums = {};
  for (const Chart::Dot& dot : ActualDots(forecast, target)) {
    if (std::isnan(dot.y)) continue;
    if (dot.x <= 0) {
      last = dot.y;
      continue;
    }
    const size_t i =
        target * forecast.positions.size() + static_cast<size_t>(std::clamp(std::round(dot.x), 1.0, horizon)) - 1;
    const auto miss = [&](double guess) { return std::abs(dot.y - plan.Beside(dot.y, guess, target)); };
    const bool known = !std::isnan(forecast.yesterday[i]);
    has_yesterday = has_yesterday || known;
    count += 1;
    sums.ours += miss(forecast.values[i]);
    sums.last_value += miss(last);
    sums.yesterday += miss(known ? forecast.yesterday[i] : last);
  }
  if (count == 0) return {kMissing, kMissing, kMissing};
  return {sums.ours / count, sums.last_value / count, has_yesterday ? sums.yesterday / count : kMissing};
}

std::string ErrorsText(const MeanErrors& errors) {
  if (!std::isfinite(errors.ours)) return "";
  std::string text = "MAE: this forecast " + AmountText(errors.ours);
  if (std::isfinite(errors.yesterday)) text += ", yesterday " + AmountText(errors.yesterday);
  if (std::isfinite(errors.last_value)) text += ", the last value " + AmountText(errors.last_value);
  return text;
}

}  // namespace

std::string ForecastLegend(const ReportPlan& plan) {
  return fmt::format(
      "<p>Each chart is one whole forecast, made at the end of the grey area. <b class=\"predicted\">Orange</b> is the "
      "forecast with its {:g}% interval{} <b class=\"actual\">black</b> is what happened{}.</p>\n",
      100 * plan.coverage, plan.timed ? "," : ", and",
      plan.timed
          ? ", and <b class=\"baseline\">dashed blue</b> is the same time yesterday, or on the last day that was known"
          : "");
}

std::string ForecastFigure(const ReportPlan& plan, const RecordedForecast& forecast, size_t target,
                           const std::string& name) {
  const Position horizon = std::ssize(forecast.positions), lead = forecast.lead();
  // A cyclic target is drawn around its first forecast value, so that 359 and 1 lie side by side.
  const auto drawn = [&](double value) { return plan.Beside(forecast.values[target * horizon], value, target); };
  std::vector<Chart::Dot> predicted, yesterday, actual = ActualDots(forecast, target);
  for (Chart::Dot& dot : actual) dot.y = drawn(dot.y);
  std::vector<Chart::Span> band;
  for (Position step = 0; step < horizon; ++step) {
    const double x = StepsAfterOrigin(forecast, forecast.positions[step]);
    const size_t i = target * horizon + step;
    const double value = drawn(forecast.values[i]), shift = value - forecast.values[i];
    predicted.push_back({x, value});
    yesterday.push_back({x, drawn(forecast.yesterday[i])});
    band.push_back({x, forecast.lower[i] + shift, forecast.upper[i] + shift});
  }
  Chart chart(static_cast<double>(-lead), static_cast<double>(horizon));
  chart.ShadeUpTo(0);
  chart.SetBand(std::move(band));
  chart.AddLine("baseline", std::move(yesterday));
  chart.AddLine("predicted", std::move(predicted));
  chart.AddLine("actual", std::move(actual));
  chart.FitBand();
  for (int third = 0; third <= 3; ++third) {
    const Position step = third * (lead + horizon) / 3 - lead;
    Position offset = 0;
    if (__builtin_mul_overflow(step, forecast.spacing(), &offset)) continue;
    const Position position = step > 0 ? forecast.positions[step - 1] : Later(forecast.origin, offset);
    if (plan.timed || position > 0) chart.AddLabel(StepsAfterOrigin(forecast, position), PositionText(plan, position));
  }
  const std::string weekday =
      plan.timed ? absl::FormatTime("%a ", absl::FromUnixNanos(forecast.origin), plan.zone) : "";
  return chart.Figure(absl::StrCat(name, ", from ", weekday, PositionText(plan, forecast.origin)),
                      ErrorsText(ErrorsOf(plan, forecast, target)));
}

size_t WorstTarget(const ReportPlan& plan, const RecordedForecast& forecast) {
  std::vector<double> ratios;
  for (size_t target = 0; target < plan.series; ++target) {
    const MeanErrors errors = ErrorsOf(plan, forecast, target);
    const double ratio = errors.ours / std::fmin(errors.last_value, errors.yesterday);
    ratios.push_back(std::isfinite(ratio) ? ratio : 0);
  }
  return std::ranges::max_element(ratios) - ratios.begin();
}

}  // namespace tidemill
