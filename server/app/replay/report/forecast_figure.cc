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

}  // namespace

std::string ForecastLegend(const ReportPlan& plan) {
  return fmt::format(
      "<p>Each chart is one whole forecast, made at the end of the grey area. <b class=\"predicted\">Orange</b> is the "
      "forecast with its {:g}% interval{} <b class=\"actual\">black</b> is what happened{}.</p>\n",
      100 * plan.coverage, plan.timed ? "," : ", and",
      plan.timed ? ", and <b class=\"baseline\">dashed blue</b> is the same time yesterday" : "");
}

std::string ForecastFigure(const ReportPlan& plan, const RecordedForecast& forecast, size_t target,
                           const std::string& name) {
  const Position horizon = std::ssize(forecast.positions), lead = forecast.lead();
  std::vector<Chart::Dot> predicted, yesterday;
  std::vector<Chart::Span> band;
  for (Position step = 0; step < horizon; ++step) {
    const double x = StepsAfterOrigin(forecast, forecast.positions[step]);
    const size_t i = target * horizon + step;
    predicted.push_back({x, forecast.values[i]});
    yesterday.push_back({x, forecast.yesterday[i]});
    band.push_back({x, forecast.lower[i], forecast.upper[i]});
  }
  Chart chart(static_cast<double>(-lead), static_cast<double>(horizon));
  chart.ShadeUpTo(0);
  chart.SetBand(std::move(band));
  chart.AddLine("baseline", std::move(yesterday));
  chart.AddLine("actual", ActualDots(forecast, target));
  chart.AddLine("predicted", std::move(predicted));
  chart.FitBand();
  for (int third = 0; third <= 3; ++third) {
    const Position step = third * (lead + horizon) / 3 - lead;
    Position offset = 0;
    if (__builtin_mul_overflow(step, forecast.spacing(), &offset)) continue;
    const Position position = step > 0 ? forecast.positions[step - 1] : Later(forecast.origin, offset);
    if (plan.timed || position > 0) chart.AddLabel(StepsAfterOrigin(forecast, position), PositionText(plan, position));
  }
  return chart.Figure(absl::StrCat(name, ", from ", PositionText(plan, forecast.origin)));
}

size_t WorstTarget(const ReportPlan& plan, const RecordedForecast& forecast) {
  const auto horizon = static_cast<double>(forecast.positions.size());
  std::vector<double> ratios;
  for (size_t target = 0; target < plan.series; ++target) {
    double last = kMissing, error = 0, of_last = 0, of_yesterday = 0;
    for (const Chart::Dot& dot : ActualDots(forecast, target)) {
      if (std::isnan(dot.y)) continue;
      if (dot.x <= 0) {
        last = dot.y;
        continue;
      }
      const auto i =
          static_cast<size_t>(static_cast<double>(target) * horizon + std::clamp(std::round(dot.x), 1.0, horizon) - 1);
      error += std::abs(dot.y - forecast.values[i]);
      of_last += std::abs(dot.y - last);
      of_yesterday += std::abs(dot.y - (std::isnan(forecast.yesterday[i]) ? last : forecast.yesterday[i]));
    }
    const double ratio = error / std::fmin(of_last, of_yesterday);
    ratios.push_back(std::isfinite(ratio) ? ratio : 0);
  }
  return std::ranges::max_element(ratios) - ratios.begin();
}

}  // namespace tidemill
