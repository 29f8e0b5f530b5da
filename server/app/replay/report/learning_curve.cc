#include "app/replay/report/learning_curve.h"

#include <absl/strings/str_cat.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace tidemill {
namespace {

constexpr size_t kMaxLosses = 120;

// With a line at `level`, unless that is kMissing.
std::string CurveFigure(const std::vector<Chart::Dot>& dots, double level, const std::string& caption) {
  if (std::ranges::none_of(dots, [](const Chart::Dot& dot) { return std::isfinite(dot.y); })) return "";
  const double first = dots.front().x, last = dots.back().x;
  Chart chart(first, last);
  for (const double row : {first, dots[dots.size() / 2].x, last}) chart.AddLabel(row, fmt::format("row {:.0f}", row));
  chart.AddLine("baseline", {{first, level}, {last, level}});
  chart.AddLine("predicted", dots);
  return chart.Figure(caption);
}

}  // namespace

void LearningCurve::AddLoss(double loss) {
  if (rows_ / rows_per_loss_ == kMaxLosses) {
    for (size_t i = 0; i < kMaxLosses / 2; ++i) {
      losses_[i] = {losses_[2 * i].sum + losses_[2 * i + 1].sum, losses_[2 * i].count + losses_[2 * i + 1].count};
    }
    losses_.resize(kMaxLosses / 2);
    rows_per_loss_ *= 2;
  }
  losses_.resize(rows_++ / rows_per_loss_ + 1);
  if (std::isfinite(loss)) losses_.back() = {losses_.back().sum + loss, losses_.back().count + 1};
}

void LearningCurve::AddRatio(double ratio) {
  if (Chart::Dot* dot = ratios_.Next()) *dot = {static_cast<double>(rows_), ratio};
}

std::string LearningCurve::Figures(const std::string& loss_name, const std::string& ratio_caption) const {
  std::vector<Chart::Dot> means;
  means.reserve(losses_.size());
  for (const Losses& some : losses_) {
    means.push_back({static_cast<double>(std::min(rows_, (means.size() + 1) * rows_per_loss_)),
                     some.count > 0 ? some.sum / some.count : kMissing});
  }
  return CurveFigure(means, kMissing, absl::StrCat(loss_name, ", the mean of each ", rows_per_loss_, " rows")) +
         CurveFigure(ratios_.items(), 1, ratio_caption);
}

}  // namespace tidemill
