// The HTTP/JSON API. docs/reference/http.md describes it.
#pragma once

#include <absl/status/status.h>

#include <functional>
#include <string_view>

#include "transport/http/http_router.h"
#include "transport/service_state.h"

namespace tidemill {

// Turns away, and counts, a request for a name that a stranger could own.
using HostCheck = std::function<absl::Status(const HttpRequest&)>;

// Takes all paths under /api. `check_host` is asked while the service has no tokens.
void AddApi(HttpRouter& router, ServiceState& state, const HostCheck& check_host);

// openapi.json, which the build compiles in.
std::string_view OpenApiDocument();

}  // namespace tidemill
