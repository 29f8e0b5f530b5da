#include "learn/tasks/label/waiting_room.h"

#include <absl/strings/str_cat.h>

#include <cmath>

namespace tidemill {

std::string OverflowWarning(const LearnerOptions& options, Nanos since, Nanos now) {
  std::string text = absl::StrCat("model ", options.schema.model, " has no room to keep its samples until their ",
                                  "labels are due, so late labels are lost. Raise max_waiting");
  if (since == kNoTime || now <= since) return text;
  constexpr double kMargin = 1.1;
  const double kept = ToSeconds(Between(since, now)), wanted = ToSeconds(KeptForLabels(options));
  const double needed = std::min(1e15, std::ceil(kMargin * options.max_waiting * wanted / kept));
  const auto hours = [](double seconds) { return std::round(seconds / 36) / 100; };
  return absl::StrCat(text, " from ", options.max_waiting, " to about ", static_cast<int64_t>(needed), ": it holds ",
                      hours(kept), " hours of the ", hours(wanted),
                      " that are asked for. If the start-up log says that it was lowered, raise max_memory");
}

}  // namespace tidemill
