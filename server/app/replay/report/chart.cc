#include "app/replay/report/chart.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace tidemill {
namespace {

// The area that is drawn in, within a picture of 560 by 220.
constexpr double kLeft = 72, kRight = 552, kTop = 10, kBottom = 194;

}  // namespace

std::string Html(std::string_view text) {
  return absl::StrReplaceAll({text.data(), text.size()},
                             {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}});
}

std::string ClockText(Nanos time, const absl::TimeZone& zone) {
  const std::string text = absl::FormatTime("%Y-%m-%d %H:%M:%S", absl::FromUnixNanos(time), zone);
  return std::string(absl::StripSuffix(text, ":00"));
}

std::string AmountText(double amount) {
  return amount >= 99.95 && amount < 1e9 ? fmt::format("{:.0f}", amount) : fmt::format("{:#.3g}", amount);
}

void Chart::AddLine(const char* kind, std::vector<Dot> dots) {
  for (const Dot& dot : dots) Fit(dot.y);
  lines_.push_back({kind, std::move(dots)});
}

void Chart::Fit(double y) {
  if (!(std::abs(y) < 1e300)) return;
  low_ = std::fmin(low_, y);
  high_ = std::fmax(high_, y);
}

void Chart::FitBand() {
  const double room = high_ > low_ ? high_ - low_ : INFINITY, lowest = low_ - room, highest = high_ + room;
  for (const Span& span : band_) {
    Fit(std::clamp(span.lower, lowest, highest));
    Fit(std::clamp(span.upper, lowest, highest));
  }
}

std::string Chart::Figure(std::string_view caption, std::string_view note) const {
  if (!(left_ < right_) || std::isnan(low_)) return "";
  std::string figure =
      absl::StrCat("<figure><figcaption>", Html(caption),
                   "</figcaption>\n<svg viewBox=\"0 0 560 220\" role=\"img\" aria-label=\"", Html(caption), "\">\n");
  if (!std::isnan(shaded_)) {
    figure += fmt::format("<rect x=\"{}\" y=\"{}\" width=\"{:.1f}\" height=\"{}\"/>\n", kLeft, kTop, X(shaded_) - kLeft,
                          kBottom - kTop);
  }
  figure += Axes() + BandPath();
  for (const Line& line : lines_) figure += LinePath(line);
  return figure + "</svg>" + (note.empty() ? "" : "<small>" + Html(note) + "</small>") + "</figure>\n";
}

double Chart::Margin() const {
  const double margin = std::max((high_ - low_) / 20, std::abs(high_) * 1e-9);
  return margin > 1e-300 ? margin : 1;
}

double Chart::X(double x) const {
  return kLeft + (kRight - kLeft) * std::clamp((x - left_) / (right_ - left_), 0.0, 1.0);
}

double Chart::Y(double y) const {
  return kBottom - (kBottom - kTop) * std::clamp((y - low_ + Margin()) / (high_ - low_ + 2 * Margin()), 0.0, 1.0);
}

std::string Chart::At(char command, double x, double y) const {
  return fmt::format("{}{:.1f} {:.1f}", command, X(x), Y(y));
}

std::string Chart::Axes() const {
  const double low = low_ - Margin(), high = high_ + Margin();
  const double rough = (high - low) / 6, power = std::pow(10, std::floor(std::log10(rough)));
  const double step = power * (rough > 5 * power ? 10 : rough > 2 * power ? 5 : 2);
  std::string svg;
  for (int i = 0; i < 8; ++i) {
    const double value = (std::ceil(low / step) + i) * step + 0.0;
    if (value > high) break;
    svg += fmt::format(
        "<line x1=\"{0}\" x2=\"{1}\" y1=\"{2:.1f}\" y2=\"{2:.1f}\"/>"
        "<text x=\"{3}\" y=\"{2:.1f}\" dy=\"4\" text-anchor=\"end\">{4:.10g}</text>\n",
        kLeft, kRight, Y(value), kLeft - 6, value);
  }
  for (const Label& label : labels_) {
    const char* const anchor = label.x <= left_ ? "start" : label.x >= right_ ? "end" : "middle";
    svg += fmt::format("<text x=\"{:.1f}\" y=\"212\" text-anchor=\"{}\">{}</text>\n", X(label.x), anchor,
                       Html(label.text));
  }
  return svg;
}

std::string Chart::LinePath(const Line& line) const {
  std::string path;
  bool drawing = false;
  for (const Dot& dot : line.dots) {
    if (std::isfinite(dot.y)) path += drawing ? At('L', dot.x, dot.y) : At('M', dot.x, dot.y) + "h0";
    drawing = std::isfinite(dot.y);
  }
  return path.empty() ? "" : absl::StrCat("<path class=\"", line.kind, "\" d=\"", path, "\"/>\n");
}

std::string Chart::BandPath() const {
  const auto known = [&](size_t i) { return std::isfinite(band_[i].lower) && std::isfinite(band_[i].upper); };
  std::string path;
  for (size_t first = 0, end = 0; first < band_.size(); first = end + 1) {
    for (end = first; end < band_.size() && known(end); ++end) {
      path += At(end == first ? 'M' : 'L', band_[end].x, band_[end].upper);
    }
    for (size_t i = end; i > first; --i) path += At('L', band_[i - 1].x, band_[i - 1].lower);
  }
  return path.empty() ? "" : absl::StrCat("<path class=\"band\" d=\"", path, "\"/>\n");
}

}  // namespace tidemill
