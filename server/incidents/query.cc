#include "incidents/query.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <fnmatch.h>

#include <algorithm>

#include "base/limits.h"
#include "base/log.h"
#include "base/status.h"

namespace tidemill {

bool DeviceMatches(const std::string& pattern, const std::string& device) {
  std::string name = DeviceOrFleet(device);
  std::ranges::replace(name, '\0', '\1');  // or the name would end there, and pass for another device's
  return fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

absl::Status CheckDevicePattern(const std::string& pattern) {
  // Each character of a name may be escaped.
  if (!pattern.empty() && pattern.size() <= 2 * kMaxNameBytes && pattern.find('\0') == std::string::npos) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat("a pattern of devices must have 1 to ", 2 * kMaxNameBytes, " bytes and no NUL; * means all"));
}

absl::Status IncidentQuery::Check() const {
  if (!devices.empty()) TIDEMILL_RETURN_IF_ERROR(CheckDevicePattern(devices));
  if (!kind.empty() && std::ranges::count(kIncidentKindNames, kind) == 0) {
    return absl::InvalidArgumentError(
        absl::StrCat("there is no kind ", Quoted(kind), "; the kinds are ", absl::StrJoin(kIncidentKindNames, ", ")));
  }
  if (page_size > kLargestPage) {
    return absl::InvalidArgumentError(absl::StrCat("page_size is ", page_size, ", and the limit is ", kLargestPage));
  }
  if (before() == 0) return absl::InvalidArgumentError("page_token is not one that the service gave");
  return absl::OkStatus();
}

bool IncidentQuery::Matches(const StoredIncident& incident) const {
  const Incident& record = incident.opened;
  return (id.empty() || id == record.id) && (kind.empty() || kind == Name(record.kind)) &&
         open.value_or(incident.open()) == incident.open() && !(unacknowledged_only && incident.acknowledged.made()) &&
         record.time >= since && (until == kNever || record.time < until) &&
         (devices.empty() || DeviceMatches(devices, record.device));
}

uint64_t IncidentQuery::before() const {
  uint64_t number = UINT64_MAX;
  return page_token.empty() || absl::SimpleAtoi(page_token, &number) ? number : 0;
}

}  // namespace tidemill
