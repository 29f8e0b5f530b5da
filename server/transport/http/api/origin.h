// What keeps a web page of another origin from changing anything. Either check would do in a present-day browser.
#pragma once

#include <absl/status/status.h>

#include "transport/http/http_router.h"

namespace tidemill {

// Whether a proxy says that it passed the request on.
bool IsForwarded(const HttpRequest& request);

// PermissionDenied if a browser says that the request is from a page of another origin. Other programs say nothing.
absl::Status CheckSameOrigin(const HttpRequest& request);

// InvalidArgument unless the body is declared to be plain JSON. A browser sends such a request to another origin only
// after a CORS preflight, which the service never grants.
absl::Status CheckSentAsJson(const HttpRequest& request);

}  // namespace tidemill
