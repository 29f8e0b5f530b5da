// What the readings of one device's input show of their kind.
#pragma once

#include <string>
#include <vector>

#include "base/clock.h"

namespace tidemill {

struct SeriesPoint {
  Nanos time = kNoTime;
  double value = 0;
};
using SeriesPoints = std::vector<SeriesPoint>;  // in the order of time

// The distances between its different times, sorted.
std::vector<Nanos> GapsOf(const SeriesPoints& points);

// Why it seems to be several series, as the end of a sentence. Empty if it does not.
std::string SignOfMerging(const SeriesPoints& points);

// Each is false if there are too few readings to tell. `name` is the input's.
bool ShowsMeter(const SeriesPoints& points, const std::string& name);
bool ShowsAngle(const SeriesPoints& points, const std::string& name);
bool ShowsReportsOnChange(const SeriesPoints& points);

}  // namespace tidemill
