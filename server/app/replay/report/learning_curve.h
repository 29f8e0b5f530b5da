#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "app/replay/report/chart.h"
#include "app/replay/report/thinned.h"

namespace tidemill {

// The loss, and the recent error over a baseline's, from the first row to the last.
class LearningCurve {
 public:
  // For each row, even if it has no loss.
  void AddLoss(double loss);
  // Now and then.
  void AddRatio(double ratio);

  uint64_t rows() const { return rows_; }
  // Empty if too few rows were scored.
  std::string Figures(const std::string& loss_name, const std::string& ratio_caption) const;

 private:
  // The losses of some rows in a row.
  struct Losses {
    double sum = 0, count = 0;
  };

  uint64_t rows_ = 0, rows_per_loss_ = 8;
  std::vector<Losses> losses_;
  Thinned<Chart::Dot, 480> ratios_;
};

}  // namespace tidemill
