#include "app/replay/labels/failure_text.h"

#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include <algorithm>

#include "app/replay/report/chart.h"

namespace tidemill {
namespace {

constexpr size_t kMostListedFailures = 200;

std::string LeadText(Nanos lead) {
  const double seconds = ToSeconds(lead);
  if (seconds < 120) return fmt::format("{:.3g} s", seconds);
  if (seconds < 120 * 60) return fmt::format("{:.0f} min", seconds / 60);
  if (lead < 3 * kDay) return fmt::format("{:.1f} h", seconds / 3600);
  return fmt::format("{:.1f} days", seconds / ToSeconds(kDay));
}

}  // namespace

std::string FailureLines(const FailureScores& scores) {
  std::vector<Nanos> leads;
  for (const FailureScores::Failure& failure : scores.failures) {
    if (failure.warned != kNoTime) leads.push_back(Between(failure.warned, failure.time));
  }
  std::ranges::sort(leads);
  std::string text = fmt::format("Failures caught: {} of {}.", leads.size(), scores.failures.size());
  if (!leads.empty()) {
    text += fmt::format(" Lead time: median {}, from {} to {}.", LeadText(leads[(leads.size() - 1) / 2]),
                        LeadText(leads.front()), LeadText(leads.back()));
  }
  if (scores.without_rows > 0) text += fmt::format(" Left out, since they cover no row: {}.", scores.without_rows);
  text += fmt::format("\nFalse incidents: {}", scores.false_incidents);
  if (scores.watched == 0) return text + ".\n";
  const double months = scores.watched / ToSeconds(30 * kDay);
  return text + fmt::format(", or {:.2f} for a device in a month. A class incident was open {:.1f}% of the time.\n",
                            static_cast<double>(scores.false_incidents) / months, 100 * scores.warned / scores.watched);
}

std::string FailureSection(const FailureScores& scores, const absl::TimeZone& zone) {
  std::string html = "<p id=\"verdict\">" + absl::StrReplaceAll(FailureLines(scores), {{"\n", "<br>"}}) + "</p>\n";
  if (scores.failures.empty()) return html;
  std::vector<FailureScores::Failure> listed = scores.failures;
  std::ranges::stable_sort(listed, {}, [](const auto& each) { return std::pair(each.warned != kNoTime, each.time); });
  listed.resize(std::min(listed.size(), kMostListedFailures));
  html +=
      "<table id=\"failures\"><tr><th>Device</th><th>Failure</th><th>Class</th><th>Incident opened</th>"
      "<th>Lead time</th></tr>\n";
  for (const FailureScores::Failure& failure : listed) {
    html += fmt::format("<tr><td>{}</td><td>{}</td><td>{}</td>", Html(failure.device), ClockText(failure.time, zone),
                        Html(failure.name));
    html += failure.warned == kNoTime ? "<td></td><td class=\"worse\">missed</td></tr>\n"
                                      : fmt::format("<td>{}</td><td>{}</td></tr>\n", ClockText(failure.warned, zone),
                                                    LeadText(Between(failure.warned, failure.time)));
  }
  html += "</table>\n";
  if (listed.size() == scores.failures.size()) return html;
  return html + fmt::format("<p>Only {} are listed, the missed ones first.</p>\n", listed.size());
}

}  // namespace tidemill
