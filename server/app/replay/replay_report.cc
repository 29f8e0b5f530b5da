#include "app/replay/replay_report.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "formats/text/time_text.h"

namespace tidemill {
namespace {

using Point = ReplayReport::Point;

constexpr size_t kMaxDevices = 4, kMaxSeries = 8, kMaxPoints = 480, kLastPoints = 120, kMaxLosses = 120;
// The area that is drawn in, within a picture of 560 by 220.
constexpr double kLeft = 72, kRight = 552, kTop = 10, kBottom = 194;

constexpr char kHead[] = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1d2733; max-width: 1180px; margin: 2em auto; padding: 0 1em }
pre { background: #f3f5f7; padding: 1em; overflow-x: auto }
h2, figcaption { overflow-wrap: anywhere }
section { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(420px, 100%), 1fr)); gap: 1em 2em }
figure { margin: 0 }
text { font-size: 11px; fill: #55616e }
line { stroke: #e1e5ea }
path { fill: none; stroke-width: 1.3; stroke-linejoin: round; stroke-linecap: round }
.actual { stroke: #1d2733; color: #1d2733 }
.predicted { stroke: #d9580d; color: #d9580d }
.band { fill: #d9580d; opacity: .16 }
</style>
)";

std::string Html(const std::string& text) {
  return absl::StrReplaceAll(text, {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}});
}

std::string Where(const Point& point) {
  if (point.time == kNoTime) return fmt::format("row {:.0f}", point.row);
  std::string text;
  AppendTime(point.time - point.time % kSecond, text);
  return absl::StrReplaceAll(text, {{":00Z", ""}, {"Z", ""}, {"T", " "}});
}

// Points are evenly spaced, as the model's steps are.
class Chart {
 public:
  explicit Chart(std::vector<Point> points) : points_(std::move(points)) {
    for (const Point& point : points_) {
      for (const double value : {point.actual, point.predicted}) {
        if (!(std::abs(value) < 1e300)) continue;
        low_ = std::fmin(low_, value);
        high_ = std::fmax(high_, value);
      }
    }
    const double margin = std::max((high_ - low_) / 20, std::abs(high_) * 1e-9);
    low_ -= margin > 1e-300 ? margin : 1;
    high_ += margin > 1e-300 ? margin : 1;
  }

  // Empty if there is nothing to draw.
  std::string Figure(const std::string& caption) const {
    if (points_.size() < 2 || std::isnan(low_)) return "";
    return absl::StrCat("<figure><figcaption>", Html(caption),
                        "</figcaption>\n<svg viewBox=\"0 0 560 220\" role=\"img\" aria-label=\"", Html(caption),
                        "\">\n", Axes(), Band(), Line("actual", &Point::actual), Line("predicted", &Point::predicted),
                        "</svg></figure>\n");
  }

 private:
  double X(size_t i) const {
    return kLeft + (kRight - kLeft) * static_cast<double>(i) / static_cast<double>(points_.size() - 1);
  }
  double Y(double value) const {
    return kBottom - (kBottom - kTop) * std::clamp((value - low_) / (high_ - low_), 0.0, 1.0);
  }
  std::string At(char command, size_t i, double value) const {
    return fmt::format("{}{:.1f} {:.1f}", command, X(i), Y(value));
  }

  std::string Axes() const {
    const double rough = (high_ - low_) / 6, power = std::pow(10, std::floor(std::log10(rough)));
    const double step = power * (rough > 5 * power ? 10 : rough > 2 * power ? 5 : 2);
    std::string svg;
    for (int i = 0; i < 8; ++i) {
      const double value = (std::ceil(low_ / step) + i) * step + 0.0;
      if (value > high_) break;
      svg += fmt::format(
          "<line x1=\"{0}\" x2=\"{1}\" y1=\"{2:.1f}\" y2=\"{2:.1f}\"/>"
          "<text x=\"{3}\" y=\"{2:.1f}\" dy=\"4\" text-anchor=\"end\">{4:.10g}</text>\n",
          kLeft, kRight, Y(value), kLeft - 6, value);
    }
    for (const auto& [i, anchor] :
         {std::pair{size_t{0}, "start"}, {points_.size() / 2, "middle"}, {points_.size() - 1, "end"}}) {
      svg +=
          fmt::format("<text x=\"{:.1f}\" y=\"212\" text-anchor=\"{}\">{}</text>\n", X(i), anchor, Where(points_[i]));
    }
    return svg;
  }

  // A missing value breaks the line. One that stands alone is a dot.
  std::string Line(const char* kind, double Point::* member) const {
    std::string path;
    bool drawing = false;
    for (size_t i = 0; i < points_.size(); ++i) {
      const double value = points_[i].*member;
      if (std::isfinite(value)) path += drawing ? At('L', i, value) : At('M', i, value) + "h0";
      drawing = std::isfinite(value);
    }
    return path.empty() ? "" : absl::StrCat("<path class=\"", kind, "\" d=\"", path, "\"/>\n");
  }

  std::string Band() const {
    const auto known = [&](size_t i) { return std::isfinite(points_[i].lower) && std::isfinite(points_[i].upper); };
    std::string path;
    for (size_t first = 0, end = 0; first < points_.size(); first = end + 1) {
      for (end = first; end < points_.size() && known(end); ++end)
        path += At(end == first ? 'M' : 'L', end, points_[end].upper);
      for (size_t i = end; i > first; --i) path += At('L', i - 1, points_[i - 1].lower);
    }
    return path.empty() ? "" : absl::StrCat("<path class=\"band\" d=\"", path, "\"/>\n");
  }

  std::vector<Point> points_;
  double low_ = kMissing, high_ = kMissing;
};

}  // namespace

void ReplayReport::Thinned::Add(const Point& point) {
  if (offered++ % stride != 0) return;
  if (points.size() == kMaxPoints) {
    for (size_t i = 0; i < kMaxPoints / 2; ++i) points[i] = points[2 * i];
    points.resize(kMaxPoints / 2);
    stride *= 2;
  }
  points.push_back(point);
}

ReplayReport::ReplayReport(const Schema& schema, bool resampled)
    : schema_(schema), by_rows_(resampled && schema.kind().forecasts()), names_(schema.output_columns()) {}

void ReplayReport::AddLoss(double loss) {
  if (rows_ / rows_per_loss_ == kMaxLosses) {
    for (size_t i = 0; i < kMaxLosses / 2; ++i) {
      losses_[i] = {losses_[2 * i].sum + losses_[2 * i + 1].sum, losses_[2 * i].count + losses_[2 * i + 1].count};
    }
    losses_.resize(kMaxLosses / 2);
    rows_per_loss_ *= 2;
  }
  losses_.resize(rows_ / rows_per_loss_ + 1);
  if (std::isfinite(loss)) losses_.back() = {losses_.back().sum + loss, losses_.back().count + 1};
}

Point ReplayReport::PointOf(const Result& result, const std::vector<double>& label, size_t index,
                            Series& series) const {
  const auto at = [](const std::vector<double>& values, size_t i) { return i < values.size() ? values[i] : kMissing; };
  Point point;
  if (schema_.kind().forecasts()) {
    const size_t first = index * schema_.horizon;
    point = std::exchange(
        series.next,
        {.predicted = at(result.values, first), .lower = at(result.lower, first), .upper = at(result.upper, first)});
    point.actual = at(by_rows_ ? result.row_inputs : result.inputs,
                      std::ranges::find(schema_.inputs, names_[index]) - schema_.inputs.begin());
  } else {
    point.predicted = at(result.values, index);
    point.actual = schema_.kind().label == LabelForm::kNumbers || label.empty()
                       ? at(label, index)
                       : label[0] == static_cast<double>(index);
  }
  point.row = static_cast<double>(rows_);
  point.time = by_rows_ ? result.row_time : result.time;
  return point;
}

void ReplayReport::Add(const Result& result) {
  const std::vector<double> label = std::move(labels_.front());
  labels_.pop_front();
  AddLoss(result.loss);
  ++rows_;
  if (names_.empty() || result.outcome != Outcome::kAccepted || (by_rows_ && result.row_time == kNoTime)) return;
  auto device = std::ranges::find(devices_, result.device, &Device::name);
  if (device == devices_.end()) {
    more_devices_ = devices_.size() == kMaxDevices;
    if (more_devices_) return;
    device = devices_.insert(device, {result.device, std::vector<Series>(std::min(names_.size(), kMaxSeries))});
  }
  for (size_t i = 0; i < device->series.size(); ++i) {
    Series& series = device->series[i];
    const Point point = PointOf(result, label, i, series);
    // A partial reading says nothing of the other inputs.
    if (schema_.kind().forecasts() && std::isnan(point.actual)) continue;
    series.whole.Add(point);
    series.last.push_back(point);
    if (series.last.size() > kLastPoints) series.last.pop_front();
  }
}

void ReplayReport::Score(const LearnerStats& stats) {
  ratios_.Add({.row = static_cast<double>(rows_), .actual = 1, .predicted = stats.recent.error_ratio});
}

std::string ReplayReport::Page(const std::vector<std::string>& files, const std::string& summary) const {
  const std::string title = "Replay of " + Html(schema_.model);
  std::string page = absl::StrCat(kHead, "<title>", title, "</title></head><body>\n<h1>", title, "</h1>\n<p>",
                                  Html(absl::StrJoin(files, ", ")), "</p>\n<pre>", Html(summary), "</pre>\n");
  std::vector<Point> losses;
  losses.reserve(losses_.size());
  for (const Losses& some : losses_) {
    losses.push_back({.row = static_cast<double>(std::min(rows_, (losses.size() + 1) * rows_per_loss_)),
                      .predicted = some.count > 0 ? some.sum / some.count : kMissing});
  }
  const std::string curves = Chart(losses).Figure(absl::StrCat("Loss, the mean of each ", rows_per_loss_, " rows")) +
                             Chart(ratios_.points).Figure("Recent error over the baseline's; below 1 is better");
  absl::StrAppend(&page, "<h2>Learning curve</h2>\n",
                  curves.empty() ? "<p>Too few rows were scored.</p>\n" : "<section>\n" + curves + "</section>\n");

  const char* const predicted = schema_.kind().forecasts() ? "the forecast from one step before, with its interval"
                                : schema_.kind().answer == AnswerForm::kNumbers ? "the prediction"
                                                                                : "the probability of the class";
  for (const Device& device : devices_) {
    absl::StrAppend(
        &page, "<h2>Device ", Html(device.name),
        "</h2>\n<p><b class=\"actual\">Black</b> is the actual value, and <b class=\"predicted\">orange</b> ",
        predicted, ". Times are in UTC.</p>\n<section>\n");
    for (size_t i = 0; i < device.series.size(); ++i) {
      const Series& series = device.series[i];
      const uint64_t stride = series.whole.stride;
      page += Chart(series.whole.points)
                  .Figure(absl::StrCat(names_[i], stride > 1 ? absl::StrCat(", one step in ", stride) : ""));
      if (series.whole.offered <= kLastPoints) continue;
      page += Chart({series.last.begin(), series.last.end()})
                  .Figure(absl::StrCat(names_[i], ", the last ", kLastPoints, " steps"));
    }
    page += "</section>\n";
  }
  if (more_devices_) absl::StrAppend(&page, "<p>Only the first ", kMaxDevices, " devices are drawn.</p>\n");
  if (names_.size() > kMaxSeries) absl::StrAppend(&page, "<p>Only the first ", kMaxSeries, " series are drawn.</p>\n");
  return page + "</body></html>\n";
}

}  // namespace tidemill
