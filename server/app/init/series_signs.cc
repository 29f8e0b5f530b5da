#include "app/init/series_signs.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "app/init/names.h"
#include "formats/text/time_text.h"

namespace tidemill {
namespace {

constexpr size_t kEnoughPoints = 20;

double Share(size_t part, size_t whole) { return static_cast<double>(part) / static_cast<double>(whole); }

std::vector<double> SortedValues(const SeriesPoints& points) {
  std::vector<double> values;
  values.reserve(points.size());
  for (const SeriesPoint& point : points) values.push_back(point.value);
  std::ranges::sort(values);
  return values;
}

// A few are a corrected reading, or the hour that a clock repeats in autumn.
std::string SignInTimes(const SeriesPoints& points) {
  size_t clashes = 0, first = 0;
  for (size_t i = 1; i < points.size(); ++i) {
    const bool clash =
        points[i].time != kNoTime && points[i].time == points[i - 1].time && points[i].value != points[i - 1].value;
    if (clash && clashes++ == 0) first = i;
  }
  if (clashes * 10 < points.size() || (clashes < 2 && points.size() > 2)) return "";
  std::string time;
  AppendTime(points[first].time, time);
  return absl::StrCat("has several values for one time, such as ", points[first - 1].value, " and ",
                      points[first].value, " at ", time);
}

// Its values keep to narrow bands that lie far apart, and move between them as if by chance.
std::string SignInValues(const SeriesPoints& points) {
  if (points.size() < kEnoughPoints) return "";
  const std::vector<double> values = SortedValues(points);
  const double range = values.back() - values.front();
  struct Band {
    double low = 0, high = 0;
    size_t count = 0, distinct = 0;
  };
  std::vector<Band> bands;
  for (const double value : values) {
    if (bands.empty() || value - bands.back().high > range / 5) bands.push_back({value, value, 0, 1});
    Band& band = bands.back();
    band = {band.low, value, band.count + 1, band.distinct + (value != band.high)};
  }
  double width = 0, by_chance = 1;
  std::vector<double> levels;
  for (const Band& band : bands) {
    const double share = Share(band.count, values.size());
    width += band.high - band.low;
    by_chance -= share * share;
    // A load that is switched rests near 0, and a switch's own values do not vary at all.
    const bool off = std::max(std::abs(band.low), std::abs(band.high)) < range / 100;
    if (share >= 0.15 && band.distinct >= 3 && !off) levels.push_back(band.low);
  }
  if (levels.size() < 2 || width > range * 0.4) return "";
  size_t jumps = 0;
  const auto band_of = [&](const SeriesPoint& point) {
    return std::ranges::lower_bound(bands, point.value, {}, &Band::high);
  };
  for (size_t i = 1; i < points.size(); ++i) jumps += band_of(points[i]) != band_of(points[i - 1]);
  if (Share(jumps, points.size()) < 0.7 * by_chance) return "";
  return absl::StrCat("keeps jumping between values near ", levels.front(), " and near ", levels.back());
}

// It jumps as if by chance, yet is steady from each reading to the one a few later.
std::string SignInTurns(const SeriesPoints& points) {
  constexpr size_t kMostTurns = 32;
  const auto usual_step = [&](size_t lag) {
    std::vector<double> steps;
    for (size_t i = lag; i < points.size(); ++i) steps.push_back(std::abs(points[i].value - points[i - lag].value));
    std::ranges::nth_element(steps, steps.begin() + std::ssize(steps) / 2);
    return steps[steps.size() / 2];
  };
  if (points.size() < kEnoughPoints) return "";
  const std::vector<double> values = SortedValues(points);
  const double step = usual_step(1), range = values.back() - values.front();
  const bool switched = std::abs(values[values.size() / 5]) < range / 100;
  if (switched || step < 0.25 * range) return "";
  for (size_t lag = 2; lag <= std::min(kMostTurns, points.size() / 5); ++lag) {
    const double own = usual_step(lag);
    if (own > 0 && own * 20 < step) return absl::StrCat("seems to be ", lag, " series that take turns");
  }
  return "";
}

// Whether a value that is never repeated would be, were it read at fixed times: it has few values, or a deadband.
bool AvoidsRepeats(const SeriesPoints& points) {
  std::vector<double> steps;
  std::map<double, size_t> counts;
  for (size_t i = 1; i < points.size(); ++i) {
    steps.push_back(std::abs(points[i].value - points[i - 1].value));
    ++counts[points[i].value];
  }
  std::ranges::sort(steps);
  double alike = 0;
  for (const auto& [value, count] : counts) alike += Share(count * count, steps.size() * steps.size());
  const double least = steps[steps.size() / 20];
  const bool coarse = alike >= 0.05 && alike * static_cast<double>(steps.size()) >= 4;
  return least > 0 && (coarse || least >= 0.45 * steps[steps.size() / 2]);
}

// Whether its mean over time is not its readings' mean, because it is silent while it rests.
bool RestsInSilence(const SeriesPoints& points, Nanos longest) {
  const auto count = static_cast<double>(points.size() - 1);
  double sum = 0, squares = 0, weighted = 0, length = 0, square_lengths = 0;
  for (size_t i = 0; i + 1 < points.size(); ++i) {
    const double value = points[i].value - points.front().value;
    const double gap = ToSeconds(std::min(Between(points[i].time, points[i + 1].time), longest));
    sum += value;
    squares += value * value;
    weighted += value * gap;
    length += gap;
    square_lengths += gap * gap;
  }
  const double mean = sum / count, spread = std::sqrt(std::max(0.0, squares / count - mean * mean));
  // The difference, in spreads, that gaps which have nothing to do with the values would give.
  const double by_chance = std::sqrt(std::max(0.0, square_lengths / (length * length) - 1 / count));
  return std::abs(weighted / length - mean) > spread * std::max(0.4, 3 * by_chance);
}

}  // namespace

std::vector<Nanos> GapsOf(const SeriesPoints& points) {
  std::vector<Nanos> gaps;
  for (size_t i = 1; i < points.size(); ++i) {
    if (points[i - 1].time != kNoTime && points[i].time > points[i - 1].time) {
      gaps.push_back(Between(points[i - 1].time, points[i].time));
    }
  }
  std::ranges::sort(gaps);
  return gaps;
}

std::string SignOfMerging(const SeriesPoints& points) {
  for (const auto sign_in : {SignInTimes, SignInValues, SignInTurns}) {
    if (std::string sign = sign_in(points); !sign.empty()) return sign;
  }
  return "";
}

bool ShowsMeter(const SeriesPoints& points, const std::string& name) {
  size_t rises = 0, resets = 0, falls = 0;
  std::set<float> steps;
  for (size_t i = 1; i < points.size(); ++i) {
    const double before = points[i - 1].value, now = points[i].value;
    if (now < 0) return false;
    rises += now > before;
    if (now < before) ++(now <= before / 5 ? resets : falls);
    if (now > before) steps.insert(static_cast<float>(std::round((now - before) * 1e6)));
  }
  // These may well rise for as long as they are watched.
  if (HasWord(name, "temp temperature humidity level soc battery pressure voltage power position")) return false;
  if (SuggestsMeter(name)) return rises >= 4 && resets * 6 <= rises && falls * 50 <= rises;
  // The steps of a total are as uneven as what it counts.
  return rises >= 2 * kEnoughPoints && (resets + falls) * 100 <= rises && steps.size() >= 3;
}

bool ShowsAngle(const SeriesPoints& points, const std::string& name) {
  if (points.empty()) return false;
  const std::vector<double> values = SortedValues(points);
  const double low = values.front(), high = values.back();
  if (low < (high <= 180 ? -180 : 0) || high > 360) return false;
  const bool named =
      HasWord(name, "direction dir winddir winddirection wdir wd heading azimuth course yaw windrichtung") ||
      IsOneOf(name, "bearing windbearing winddeg windangle");
  if (named) return !HasWord(name, "std sd stdev stddev sigma speed") && std::max(high, -low) > 16;
  // It passes from one end to the other, both ways, and otherwise moves little. A load would rest at its least.
  size_t up = 0, down = 0, halfway = 0, inside = 0;
  for (size_t i = 1; i < points.size(); ++i) {
    const double step = points[i].value - points[i - 1].value;
    up += step > 300;
    down += step < -300;
    halfway += std::abs(step) > 90 && std::abs(step) < 270;
    inside += points[i].value > low + 10 && points[i].value < high - 10;
  }
  const bool rests = values[values.size() / 10] == low;
  return high - low > 350 && up >= 2 && down >= 2 && halfway * 2 <= up + down && inside * 3 >= points.size() && !rests;
}

bool ShowsReportsOnChange(const SeriesPoints& points) {
  const std::vector<Nanos> gaps = GapsOf(points);
  if (gaps.size() < kEnoughPoints / 2 || points.front().time == kNoTime) return false;
  if (gaps[gaps.size() * 9 / 10] / 4 < gaps[gaps.size() / 10]) return false;
  return (gaps.size() >= kEnoughPoints && AvoidsRepeats(points)) || RestsInSilence(points, gaps[gaps.size() * 19 / 20]);
}

}  // namespace tidemill
