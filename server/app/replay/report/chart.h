#pragma once

#include <absl/time/time.h>

#include <string>
#include <string_view>
#include <vector>

#include "base/sample.h"

namespace tidemill {

// `text` as it may stand in an element or a quoted attribute.
std::string Html(std::string_view text);
// On the clock of `zone`, to the minute or else the second.
std::string ClockText(Nanos time, const absl::TimeZone& zone);
// A finite number to three significant digits, or whole if it has more.
std::string AmountText(double amount);

// Lines and a band, as an SVG picture. The page's style sheet gives each kind of line its look.
class Chart {
 public:
  struct Dot {
    double x, y;
  };
  struct Span {
    double x, lower, upper;
  };

  // The ends of the horizontal axis. The vertical one fits the lines.
  Chart(double left, double right) : left_(left), right_(right) {}

  // A missing value breaks a line or the band. One that stands alone is a dot or a bar.
  void AddLine(const char* kind, std::vector<Dot> dots);
  void SetBand(std::vector<Span> band) { band_ = std::move(band); }
  // Makes room for the band too, as far as that leaves the lines a third of the height.
  void FitBand();
  void Fit(double y);
  // Shades all that lies to the left of `x`.
  void ShadeUpTo(double x) { shaded_ = x; }
  void AddLabel(double x, std::string text) { labels_.push_back({x, std::move(text)}); }

  // Empty if there is nothing to draw. A `note` goes under the picture.
  std::string Figure(std::string_view caption, std::string_view note = "") const;

 private:
  struct Line {
    const char* kind;
    std::vector<Dot> dots;
  };
  struct Label {
    double x;
    std::string text;
  };

  double Margin() const;
  double X(double x) const;
  double Y(double y) const;
  std::string At(char command, double x, double y) const;
  std::string Axes() const;
  std::string BandPath() const;
  std::string LinePath(const Line& line) const;

  double left_, right_;
  double low_ = kMissing, high_ = kMissing;
  double shaded_ = kMissing;
  std::vector<Line> lines_;
  std::vector<Span> band_;
  std::vector<Label> labels_;
};

}  // namespace tidemill
