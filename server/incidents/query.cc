#include "incidents/query.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "base/log.h"
#include "base/status.h"

namespace tidemill {

bool DeviceMatches(const std::string& pattern, const std::string& device) {
  return NameMatches(pattern, DeviceOrFleet(device));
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
