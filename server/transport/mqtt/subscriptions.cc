#include "transport/mqtt/subscriptions.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <optional>

namespace tidemill {
namespace {

std::string ShareOf(const std::string& filter) {
  const std::string share = "$share/";
  return filter.starts_with(share) ? filter.substr(0, filter.find('/', share.size()) + 1) : "";
}

// The narrowest filter that covers both, or nothing if no topic matches both.
std::optional<std::string> Merge(const std::string& first, const std::string& second) {
  const std::vector<std::string> a = absl::StrSplit(WithoutShare(first), '/');
  const std::vector<std::string> b = absl::StrSplit(WithoutShare(second), '/');
  // A wildcard in the first level does not match a topic that begins with "$".
  if (a[0].starts_with('$') != b[0].starts_with('$')) return std::nullopt;
  std::vector<std::string> merged;
  for (size_t i = 0; i < std::max(a.size(), b.size()); ++i) {
    // "x/#" matches "x" too.
    if ((i < a.size() && a[i] == "#") || (i < b.size() && b[i] == "#")) {
      merged.emplace_back("#");
      break;
    }
    if (i == a.size() || i == b.size() || (a[i] != b[i] && a[i] != "+" && b[i] != "+")) return std::nullopt;
    merged.push_back(a[i] == b[i] ? a[i] : "+");
  }
  // Only a subscription of one's own gets all that two groups would.
  return (ShareOf(first) == ShareOf(second) ? ShareOf(first) : "") + absl::StrJoin(merged, "/");
}

}  // namespace

std::string WithoutShare(const std::string& filter) { return filter.substr(ShareOf(filter).size()); }

bool FilterCovers(const std::string& filter, const std::string& topic) { return Merge(filter, topic).has_value(); }

std::vector<Subscription> WithoutOverlap(const std::vector<Subscription>& wanted) {
  std::vector<Subscription> apart;
  for (Subscription next : wanted) {
    for (auto kept = apart.begin(); kept != apart.end();) {
      if (std::optional<std::string> merged = Merge(kept->filter, next.filter)) {
        next = {*std::move(merged), std::max(kept->qos, next.qos), kept->audience + next.audience};
        apart.erase(kept);
        kept = apart.begin();  // the wider filter may overlap one that was passed
      } else {
        ++kept;
      }
    }
    apart.push_back(std::move(next));
  }
  return apart;
}

}  // namespace tidemill
