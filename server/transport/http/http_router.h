// What an HTTP route sees of the server. It names no library.
#pragma once

#include <absl/status/status.h>

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tidemill {

struct HttpRequest {
  // Each is empty if there is none. Of a name that is repeated, the first counts.
  std::string Header(const std::string& lower_case_name) const { return ValueOf(headers, lower_case_name); }
  std::string Query(const std::string& name) const { return ValueOf(query, name); }
  // The level of the path that the route has as {name}.
  std::string Level(const std::string& name) const { return ValueOf(named_levels, name); }

  using Fields = std::map<std::string, std::string>;

  std::string method;
  // Split at "/" and then decoded, so a level may hold any bytes. The path "/" has one, which is empty.
  std::vector<std::string> levels;
  Fields headers, query, named_levels;
  std::vector<std::pair<std::string, std::string>> parameters;  // the whole query, with its repeats
  std::string body;
  std::shared_ptr<void> room;  // as HttpRoute::make_room left it

 private:
  static std::string ValueOf(const Fields& fields, const std::string& name) {
    const auto found = fields.find(name);
    return found == fields.end() ? "" : found->second;
  }
};

struct HttpResponse {
  // `line` and a line end, as plain text.
  static HttpResponse Text(int status, const std::string& line) {
    return {.status = status, .type = "text/plain; charset=utf-8", .body = line + "\n"};
  }

  int status = 200;
  std::string type, body;
  std::string_view constant_body;  // in place of `body`, for bytes that last as long as the process
  std::vector<std::pair<std::string, std::string>> headers;
  std::shared_ptr<void> room;  // is kept until the answer has been sent
};

// Words an error.
using HttpFailure = HttpResponse (*)(int status, const std::string& cause);

// Any thread may call it, at any time, and it never blocks. Only the first call counts, and none once the request has
// timed out or the server has stopped.
using HttpReply = std::function<void(HttpResponse)>;

// Returns the answer to a request that it turns away. It sees no body, which is read only after it, and must not block.
using HttpGuard = std::function<std::optional<HttpResponse>(const HttpRequest&)>;

struct HttpRoute {
  std::string method = "GET";  // which takes HEAD too
  // Such as "/models/{model}". The first route that fits is taken. "*" fits the paths that no other does.
  std::string path;
  HttpGuard guard;  // by default the router's, so that a new route cannot be left open
  size_t max_body = 4096;
  // If set, it is asked before the body grows to `bytes`, and must not block. ResourceExhausted is answered with 429,
  // and any other error with 413.
  std::function<absl::Status(size_t bytes, std::shared_ptr<void>& room)> make_room;
  // Whether `handler` is so quick that it may run on the thread of all connections, and wait for no other request.
  bool at_once = false;
  // The request lasts only for the call.
  std::function<void(const HttpRequest&, HttpReply)> handler;
};

class HttpRouter {
 public:
  explicit HttpRouter(HttpGuard usual_guard) : usual_guard_(std::move(usual_guard)) {}

  void Add(HttpRoute route);
  // Paths whose first level is `level` never fit "*", and `failure` words their errors, which are otherwise plain text.
  void Reserve(std::string level, HttpFailure failure) { reserved_.emplace(std::move(level), failure); }
  HttpFailure FailureFor(const HttpRequest& request) const;
  // The route that takes `request`, whose `named_levels` it sets. Otherwise null, and `refusal` is the answer.
  const HttpRoute* Admit(HttpRequest& request, HttpResponse& refusal) const;

 private:
  struct Entry {
    HttpRoute route;
    std::vector<std::string> levels;
  };

  bool IsReserved(const HttpRequest& request) const;

  HttpGuard usual_guard_;
  std::map<std::string, HttpFailure> reserved_;
  std::vector<Entry> entries_;
};

}  // namespace tidemill
