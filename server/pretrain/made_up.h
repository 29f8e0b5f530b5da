#pragma once

#include <vector>

#include "base/random.h"
#include "learn/seasons/profiles.h"

namespace tidemill::seasons {

// A series that is made from random numbers alone, to look like something that a sensor or a meter might send.
struct MadeUpSeries {
  Grid grid;
  int per_day = 0;             // samples
  double start = 0;            // its first position
  std::vector<double> values;  // some are missing
  size_t known_columns = 0;
  std::vector<double> known;  // [samples, known_columns]
};

MadeUpSeries MakeUpSeries(Random& random);

}  // namespace tidemill::seasons
