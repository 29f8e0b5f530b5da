#include "transport/http/api/api.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>

#include "base/limits.h"
#include "base/log.h"
#include "base/status.h"
#include "base/utf8.h"
#include "transport/http/api/api_call.h"
#include "transport/http/api/origin.h"

namespace tidemill {
namespace {

// The longest pattern and remark fit, though every byte be escaped.
constexpr size_t kSmallBodyBytes = size_t{16} << 10;

// The tests of openapi.json find the routes in the sources by their first two members.
const std::vector<ApiRoute>& ApiRoutes() {
  static const std::vector<ApiRoute> routes = [] {
    std::vector<ApiRoute> all;
    for (const auto& some : {ModelRoutes(), DeviceRoutes(), IncidentRoutes()})
      all.insert(all.end(), some.begin(), some.end());
    return all;
  }();
  return routes;
}

absl::Status CheckApiCaller(ServiceState& state, const HostCheck& check_host, const ApiRoute& route,
                            const HttpRequest& request) {
  const Access access = state.access();
  const bool writes = route.method != "GET";
  absl::Status allowed = access.CheckHttpApi(writes, IsForwarded(request));
  if (writes) allowed.Update(CheckSameOrigin(request));
  if (!access.anonymous()) allowed.Update(access.Check(request.Header("authorization"), route.roles));
  if (!allowed.ok()) return state.Refuse(RequestError::kDenied, allowed);
  return access.anonymous() ? check_host(request) : allowed;
}

HttpGuard ApiGuard(ServiceState& state, const HostCheck& check_host, const ApiRoute& route) {
  return [&state, check_host, &route](const HttpRequest& request) -> std::optional<HttpResponse> {
    if (const absl::Status allowed = CheckApiCaller(state, check_host, route, request); !allowed.ok())
      return ApiError(allowed);
    if (route.method != "POST") return std::nullopt;
    const absl::Status json = CheckSentAsJson(request);
    if (json.ok()) return std::nullopt;
    return ApiFailure(415, Message(state.Refuse(RequestError::kMalformed, json)));
  };
}

absl::Status StartApiCall(const ApiRoute& route, const HttpRequest& request, const ApiCall& call) {
  for (const auto& [name, level] : request.named_levels) {
    if (!IsUtf8(level)) return absl::InvalidArgumentError("the " + name + " " + Quoted(level) + " is not UTF-8");
  }
  TIDEMILL_ASSIGN_OR_RETURN(ApiArguments query, ApiArguments::OfQuery(request.parameters, route.parameters));
  return route.start(request, query, call);
}

void DispatchApiCall(ServiceState& state, const ApiRoute& route, const HttpRequest& request, const HttpReply& reply) {
  ApiCall call{.state = &state,
               .reply = reply,
               .lease = std::static_pointer_cast<RequestRoom::Share>(request.room),
               .writes = route.method != "GET"};
  if (const std::string name = request.Level("model"); !name.empty()) {
    // Not WithModel, for which every body would have to be copied.
    absl::StatusOr<HeldModel> found = state.Find(name);
    if (absl::IsUnavailable(found.status()))
      return state.WhenSettled([&state, &route, request, reply] { DispatchApiCall(state, route, request, reply); });
    if (!found.ok()) return reply(ApiError(found.status()));
    call.held = *std::move(found);
  }
  if (const absl::Status started = StartApiCall(route, request, call); !started.ok()) call.Fail(started);
}

void AddApiRoute(HttpRouter& router, ServiceState& state, const HostCheck& check_host, const ApiRoute& route) {
  HttpRoute added{.method = route.method,
                  .path = "/api/v1" + route.path,
                  .guard = ApiGuard(state, check_host, route),
                  .max_body = route.method == "POST" ? kSmallBodyBytes : 0,
                  .handler = [&state, &route](const HttpRequest& request, const HttpReply& reply) {
                    DispatchApiCall(state, route, request, reply);
                  }};
  if (route.takes_rows) {
    added.max_body = std::min(state.limits().request_bytes, kMaxMessageBytes);
    added.make_room = [&state](size_t bytes, std::shared_ptr<void>& room) {
      RequestRoom::Lease lease = std::static_pointer_cast<RequestRoom::Share>(room);
      absl::Status taken = state.room().Resize(lease, 2 * bytes);  // a string that grows is copied
      room = std::move(lease);
      return taken;
    };
  }
  router.Add(std::move(added));
}

}  // namespace

void AddApi(HttpRouter& router, ServiceState& state, const HostCheck& check_host) {
  router.Reserve("api", ApiFailure);
  for (const ApiRoute& route : ApiRoutes()) AddApiRoute(router, state, check_host, route);
  // Like gRPC's reflection it needs no token, since it tells nothing of this service.
  router.Add({.path = "/api/v1/openapi.json",
              .guard = [](const HttpRequest&) { return std::optional<HttpResponse>(); },
              .at_once = true,
              .handler =
                  [](const HttpRequest& request, const HttpReply& reply) {
                    const absl::Status read = ApiArguments::OfQuery(request.parameters, {}).status();
                    reply(read.ok() ? HttpResponse{.type = kJsonType, .constant_body = OpenApiDocument()}
                                    : ApiError(read));
                  }});
}

}  // namespace tidemill
