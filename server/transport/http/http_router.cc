#include "transport/http/http_router.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <set>

namespace tidemill {
namespace {

bool IsNamedLevel(const std::string& level) { return level.starts_with('{'); }

bool FitsLevel(const std::string& wanted, const std::string& level) {
  return IsNamedLevel(wanted) ? !level.empty() : wanted == level;
}

}  // namespace

void HttpRouter::Add(HttpRoute route) {
  if (!route.guard) route.guard = usual_guard_;
  std::vector<std::string> levels = absl::StrSplit(route.path.substr(1), '/');
  entries_.push_back({std::move(route), std::move(levels)});
}

const HttpRoute* HttpRouter::Admit(HttpRequest& request, HttpResponse& refusal) const {
  const std::string method = request.method == "HEAD" ? "GET" : request.method;
  std::set<std::string> allowed;
  for (const bool others : {false, true}) {
    for (const auto& [route, levels] : entries_) {
      if ((route.path == "*") != others) continue;
      if (!others && !std::ranges::equal(levels, request.levels, FitsLevel)) continue;
      allowed.insert(route.method == "GET" ? "GET, HEAD" : route.method);
      if (route.method != method) continue;
      for (size_t i = 0; i < levels.size(); ++i) {
        if (IsNamedLevel(levels[i]))
          request.named_levels[levels[i].substr(1, levels[i].size() - 2)] = request.levels[i];
      }
      std::optional<HttpResponse> turned_away = route.guard(request);
      if (!turned_away) return &route;
      refusal = *std::move(turned_away);
      return nullptr;
    }
    if (allowed.empty()) continue;
    refusal = {.status = 405, .headers = {{"Allow", absl::StrJoin(allowed, ", ")}}};
    return nullptr;
  }
  refusal = {.status = 404};
  return nullptr;
}

}  // namespace tidemill
