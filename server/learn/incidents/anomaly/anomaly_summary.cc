#include "learn/incidents/anomaly/anomaly_summary.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "learn/incidents/wording.h"

namespace tidemill {
namespace {

constexpr double kUsualWidth = 3;  // usual distances, of the range that a summary calls usual

std::string FigureOf(double figure, const Incident& incident) {
  const double distance = std::abs(incident.value - incident.expected);
  if (std::abs(figure) < 1e-4 * distance) return "0";
  return Figure(figure, std::max(incident.upper - incident.lower, distance / 10));
}

std::string UsualRange(const Incident& incident) {
  const std::string lower = FigureOf(incident.lower, incident), upper = FigureOf(incident.upper, incident);
  return lower == upper ? lower : lower + " to " + upper;
}

}  // namespace

void DescribeNovelty(const Envelopes& envelopes, Envelopes::Range levels, bool recurs, Incident& incident) {
  incident.lower = levels.low;
  incident.upper = levels.high;
  incident.expected = recurs ? std::midpoint(levels.low, levels.high)
                             : std::min(std::max(envelopes.slow_level(), levels.low), levels.high);
  const char* why = ", where it has kept to ";
  if (levels.Excess(incident.value) == 0) {
    why = envelopes.level_is_worst() ? ", and has stayed unusually long near one end of its range of "
                                     : ", and is moving more abruptly than usual within its range of ";
  }
  incident.summary =
      absl::StrCat(incident.input, " is ", FigureOf(incident.value, incident), why, UsualRange(incident));
}

void DescribeDeparture(const Departures::Evidence& departure, bool never_negative, const Moment& now,
                       Incident& incident) {
  const UsualHours::Usual& usual = departure.usual;
  const double slack = departure.hours == 0 ? usual.within : 0;
  const double width = std::min(kUsualWidth, 0.8 * std::abs(usual.Departure(departure.value, slack)));
  if (departure.hours > 0)
    incident.started = now.Ago(departure.hours * std::max(kHourSeconds, now.spacing) - now.spacing).time;
  incident.value = departure.value;
  incident.expected = usual.mean;
  incident.lower = usual.mean - width * usual.below - slack;
  incident.upper = usual.mean + width * usual.above + slack;
  if (never_negative && usual.mean >= 0 && incident.value >= 0) incident.lower = std::max(incident.lower, 0.0);
  const bool averaged = departure.hours > 0 && now.spacing < kHourSeconds * 0.75;
  incident.summary =
      absl::StrCat(incident.input, averaged ? " has averaged " : " is ", FigureOf(incident.value, incident),
                   averaged ? " in the last hour" : "", ", where ", UsualRange(incident), " is usual at this time");
}

void DescribeCreep(const UsualHours::Creep& creep, const Moment& now, Incident& incident) {
  incident.started = now.Ago(7 * kDaySeconds).time;
  incident.value = creep.recent;
  incident.expected = creep.usual;
  incident.lower = creep.usual - 2 * creep.unit;
  incident.upper = creep.usual + 2 * creep.unit;
  incident.summary = absl::StrCat(incident.input, " has crept to an average of ", FigureOf(creep.recent, incident),
                                  " in the last week, where ", UsualRange(incident), " was usual before");
}

}  // namespace tidemill
