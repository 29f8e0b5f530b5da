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

bool HttpRouter::IsReserved(const HttpRequest& request) const {
  return !request.levels.empty() && reserved_.contains(request.levels.front());
}

HttpFailure HttpRouter::FailureFor(const HttpRequest& request) const {
  return IsReserved(request) ? reserved_.at(request.levels.front()) : HttpResponse::Text;
}

const HttpRoute* HttpRouter::Admit(HttpRequest& request, HttpResponse& refusal) const {
  const std::string method = request.method == "HEAD" ? "GET" : request.method;
  std::set<std::string> allowed;
  for (const bool others : {false, true}) {
    if (others && IsReserved(request)) break;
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
    const std::string methods = absl::StrJoin(allowed, ", ");
    refusal = FailureFor(request)(405, "this path takes only " + methods);
    refusal.headers.emplace_back("Allow", methods);
    return nullptr;
  }
  refusal = FailureFor(request)(404, "there is no such path; within a name, write / as %2F");
  return nullptr;
}

}  // namespace tidemill
