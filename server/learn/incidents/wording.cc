#include "learn/incidents/wording.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>

namespace tidemill {

std::string Figure(double value, double difference) {
  if (value == 0) return "0";
  const double magnitude = std::floor(std::log10(std::abs(value)));
  const double fine = std::abs(difference) > 0 ? magnitude - std::floor(std::log10(std::abs(difference))) + 2 : 0;
  const double whole = magnitude < 12 ? magnitude + 1 : 0;  // which keeps it from an exponent
  return absl::StrFormat("%.*g", static_cast<int>(std::min(std::max({3.0, fine, whole}), 15.0)), value);
}

std::string Lasting(double seconds) {
  if (seconds < 120) return absl::StrFormat("%.0f s", std::ceil(seconds));
  if (seconds < 7200) return absl::StrFormat("%.0f min", seconds / 60);
  if (seconds < 3 * 86400) return absl::StrFormat("%.0f h", seconds / 3600);
  return absl::StrFormat("%.0f days", seconds / 86400);
}

std::string Percentage(double probability) { return absl::StrFormat("%.0f%%", std::min(100 * probability, 99.0)); }

}  // namespace tidemill
