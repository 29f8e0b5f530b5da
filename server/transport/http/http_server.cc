#include "transport/http/http_server.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <arpa/inet.h>

#include <algorithm>
#include <array>

#include "base/status.h"
#include "transport/http/api/api.h"
#include "transport/http/http_listener.h"
#include "transport/http/live_page.h"
#include "transport/http/metrics.h"

namespace tidemill {
namespace {

// A device's name is only ever put into the page as text. Should that fail, no script but the page's own may run.
constexpr const char* kContentPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'";

HttpResponse FileResponse(const PageFile& file) { return {.type = file.type, .constant_body = file.text}; }

HttpResponse JsonResponse(absl::StatusOr<std::string> json) {
  if (json.ok()) return {.type = "application/json", .body = *std::move(json)};
  return HttpResponse::Text(absl::IsNotFound(json.status()) ? 404 : 503, Message(json.status()));
}

std::optional<HttpResponse> LetAnyoneIn(const HttpRequest& /*request*/) { return std::nullopt; }

// A handler that replies with what `answer` returns.
template <typename Answer>
auto Answering(Answer answer) {
  return [answer](const HttpRequest& request, const HttpReply& reply) { reply(answer(request)); };
}

// Of HOST or HOST:PORT.
std::string HostOf(const std::string& address) { return absl::AsciiStrToLower(address.substr(0, address.rfind(':'))); }

// Whether a stranger could own the name in a Host header. If so, a page of theirs could have it resolve to this
// service (DNS rebinding), and a browser would let that page read the answers.
bool IsPublicName(const std::string& header) {
  const std::string host = HostOf(header);
  in_addr number{};
  if (host.starts_with('[') || host.find('.') == std::string::npos || inet_pton(AF_INET, host.c_str(), &number) == 1) {
    return false;
  }
  return std::ranges::none_of(std::array{".localhost", ".local", ".internal", ".home.arpa"},
                              [&](const char* reserved) { return host.ends_with(reserved); });
}

class RunningHttpServer final : public HttpServer {
 public:
  RunningHttpServer(const ServerOptions& options, ServiceState& state)
      : state_(state), own_host_(HostOf(options.http)) {}

  absl::Status Listen(const ServerOptions& server) {
    HttpListener::Options options{.address = server.http,
                                  .headers = {{"Cache-Control", "no-store"},
                                              {"Content-Security-Policy", kContentPolicy},
                                              {"X-Content-Type-Options", "nosniff"}},
                                  .on_refusal = [this](const absl::Status& why) { state_.Refuse(why).IgnoreError(); }};
    if (server.https) {
      TIDEMILL_ASSIGN_OR_RETURN(options.tls, TlsText::Read(server.tls));
    }
    HttpRouter router([this](const HttpRequest& request) { return AdmitReader(request); });
    AddProbes(router);
    AddApi(router, state_, [this](const HttpRequest& request) { return CheckHost(request); });
    AddLivePage(router);
    router.Add({.path = "*", .at_once = true, .handler = Answering([](const HttpRequest&) {
                                                return HttpResponse{.status = 404};
                                              })});
    TIDEMILL_ASSIGN_OR_RETURN(listener_, HttpListener::Start(std::move(options), std::move(router)));
    return absl::OkStatus();
  }

  int port() const override { return listener_->port(); }
  void UseCertificate(HttpCertificate certificate) override { listener_->UseCertificate(std::move(certificate)); }

 private:
  void AddProbes(HttpRouter& router) {
    const auto health = [](const HttpRequest&) { return HttpResponse::Text(200, "ok"); };
    const auto readiness = [this](const HttpRequest&) {
      const absl::Status ready = state_.Ready();
      return ready.ok() ? HttpResponse::Text(200, "ready") : HttpResponse::Text(503, Message(ready));
    };
    const auto metrics = [this](const HttpRequest&) {
      return HttpResponse{.type = "text/plain; version=0.0.4; charset=utf-8", .body = MetricsText(state_)};
    };
    router.Add({.path = "/healthz", .guard = LetAnyoneIn, .at_once = true, .handler = Answering(health)});
    router.Add({.path = "/readyz", .guard = LetAnyoneIn, .at_once = true, .handler = Answering(readiness)});
    // Without tokens, only the names of devices are worth keeping from a stranger's page.
    const HttpGuard scraper = [this](const HttpRequest& request) {
      const auto names_devices = [](const HeldModel& held) { return !held->output.metric_devices.empty(); };
      const bool open = state_.access().anonymous() && std::ranges::none_of(state_.models(), names_devices);
      return open ? std::nullopt : AdmitReader(request);
    };
    router.Add({.path = "/metrics", .guard = scraper, .handler = Answering(metrics)});
  }

  void AddLivePage(HttpRouter& router) {
    const HttpGuard front_door = [this](const HttpRequest& request) {
      std::optional<HttpResponse> refusal = AdmitReader(request);
      if (refusal && refusal->status == 401) {  // the page holds no data, and asks for a token
        refusal->type = PageFiles().front().type;
        refusal->constant_body = PageFiles().front().text;
      }
      return refusal;
    };
    for (const PageFile& file : PageFiles()) {
      router.Add({.path = std::string(file.path),
                  .guard = file.path == "/" ? front_door : HttpGuard(LetAnyoneIn),
                  .at_once = true,
                  .handler = Answering([&file](const HttpRequest&) { return FileResponse(file); })});
    }
    const auto status = [this](const HttpRequest&, const HttpReply& reply) {
      state_.WhenSettled([this, reply] { reply(JsonResponse(LiveStatusJson(state_))); });
    };
    const auto of_model = [this](const HttpRequest& request) { return JsonResponse(ModelJson(request)); };
    router.Add({.path = "/live/status", .handler = status});
    for (const char* path : {"/live/devices", "/live/trace"})
      router.Add({.path = path, .handler = Answering(of_model)});
  }

  std::optional<HttpResponse> AdmitReader(const HttpRequest& request) {
    const absl::Status allowed =
        state_.access().anonymous() ? CheckHost(request) : state_.Authorize(request.Header("authorization"), kRead);
    if (allowed.ok()) return std::nullopt;
    HttpResponse refusal = HttpResponse::Text(absl::IsUnauthenticated(allowed) ? 401 : 403, Message(allowed));
    refusal.headers = {{"WWW-Authenticate", "Bearer"}};
    return refusal;
  }

  absl::Status CheckHost(const HttpRequest& request) {
    const std::string host = request.Header("host");
    if (!IsPublicName(host) || HostOf(host) == own_host_) return absl::OkStatus();
    return state_.Refuse(RequestError::kDenied,
                         absl::PermissionDeniedError(absl::StrCat(
                             "a service without tokens does not answer to the public name ", Quoted(host),
                             "; use its IP address, put the name in `http` under [server], or add [tokens.NAME]")));
  }

  absl::StatusOr<std::string> ModelJson(const HttpRequest& request) {
    const std::string name = request.Query("model");
    if (name.empty()) return absl::NotFoundError("there is no model " + Quoted(name));
    TIDEMILL_ASSIGN_OR_RETURN(const HeldModel held, state_.model_set().Find(name));
    if (request.levels.back() == "devices") return LiveDevicesJson(*held->feed);
    return LiveTraceJson(*held->model, *held->feed, request.Query("device"), request.Query("column"));
  }

  ServiceState& state_;
  const std::string own_host_;
  std::unique_ptr<HttpListener> listener_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const ServerOptions& options, ServiceState& state) {
  auto server = std::make_unique<RunningHttpServer>(options, state);
  TIDEMILL_RETURN_IF_ERROR(server->Listen(options));
  return server;
}

}  // namespace tidemill
