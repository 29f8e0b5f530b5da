#include "app/replay/report/step_trace.h"

#include <absl/strings/str_cat.h>

#include <cmath>

#include "app/replay/report/chart.h"

namespace tidemill {
namespace {

constexpr size_t kLastPoints = 120;

}  // namespace

StepTrace::Point StepTrace::PointOf(const Result& result, const std::vector<double>& label, size_t index) {
  const auto at = [](const std::vector<double>& values, size_t i) { return i < values.size() ? values[i] : kMissing; };
  if (plan_.schema.kind().forecasts()) {
    const size_t first = index * plan_.schema.horizon;
    Point point = std::exchange(
        series_[index].next,
        {.predicted = at(result.values, first), .lower = at(result.lower, first), .upper = at(result.upper, first)});
    point.actual = plan_.ActualOf(result, index);
    const double shift = plan_.Beside(point.actual, point.predicted, index) - point.predicted;
    for (double* number : {&point.predicted, &point.lower, &point.upper}) *number += shift;
    return point;
  }
  return {.actual = plan_.schema.kind().label == LabelForm::kNumbers || label.empty()
                        ? at(label, index)
                        : label[0] == static_cast<double>(index),
          .predicted = at(result.values, index)};
}

void StepTrace::Add(const Result& result, const std::vector<double>& label, uint64_t row) {
  for (size_t i = 0; i < series_.size(); ++i) {
    Point point = PointOf(result, label, i);
    point.row = row;
    point.time = plan_.TimeOf(result);
    // A partial reading says nothing of the other inputs.
    if (plan_.schema.kind().forecasts() && std::isnan(point.actual)) continue;
    Series& series = series_[i];
    if (Point* kept = series.whole.Next()) *kept = point;
    series.last.push_back(point);
    if (series.last.size() > kLastPoints) series.last.pop_front();
  }
}

// Points are evenly spaced, as the model's steps are.
std::string StepTrace::Figure(const std::vector<Point>& points, const std::string& caption) const {
  if (points.empty()) return "";
  std::vector<Chart::Dot> actual, predicted;
  std::vector<Chart::Span> band;
  for (const Point& point : points) {
    const auto x = static_cast<double>(band.size());
    actual.push_back({x, point.actual});
    predicted.push_back({x, point.predicted});
    band.push_back({x, point.lower, point.upper});
  }
  Chart chart(0, band.back().x);
  for (const size_t i : {size_t{0}, points.size() / 2, points.size() - 1}) {
    const Point& point = points[i];
    chart.AddLabel(band[i].x,
                   point.time == kNoTime ? absl::StrCat("row ", point.row) : ClockText(point.time, plan_.zone));
  }
  chart.SetBand(std::move(band));
  chart.AddLine("actual", std::move(actual));
  chart.AddLine("predicted", std::move(predicted));
  return chart.Figure(caption);
}

std::string StepTrace::Figures() const {
  std::string figures;
  for (size_t i = 0; i < series_.size(); ++i) {
    const Series& series = series_[i];
    const std::string& name = plan_.schema.output_columns()[i];
    const uint64_t stride = series.whole.stride();
    figures += Figure(series.whole.items(), stride > 1 ? absl::StrCat(name, ", one step in ", stride) : name);
    if (series.whole.offered() <= kLastPoints) continue;
    figures +=
        Figure({series.last.begin(), series.last.end()}, absl::StrCat(name, ", the last ", kLastPoints, " steps"));
  }
  return figures;
}

}  // namespace tidemill
