#include "transport/http/http_server.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <arpa/inet.h>
#include <httplib.h>

#include <algorithm>
#include <atomic>
#include <thread>

#include "base/status.h"
#include "transport/http/live_page.h"
#include "transport/http/metrics.h"

namespace tidemill {
namespace {

using httplib::Request;
using httplib::Response;
constexpr const char* kText = "text/plain; charset=utf-8";

// A device's name is only ever put into the page as text. Should that fail, no script but the page's own may run.
constexpr const char* kContentPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'";

const PageFile* FindPageFile(const std::string& path) {
  const std::span<const PageFile> files = PageFiles();
  const auto found = std::ranges::find(files, path, &PageFile::path);
  return found == files.end() ? nullptr : &*found;
}

void SetContent(const PageFile& file, Response& response) {
  response.set_content(file.text.data(), file.text.size(), file.type);
}

void Answer(const absl::StatusOr<std::string>& json, Response& response) {
  if (json.ok()) return response.set_content(*json, "application/json");
  response.status = absl::IsNotFound(json.status()) ? 404 : 503;
  response.set_content(Message(json.status()) + "\n", kText);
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

// httplib would repeat a body for each of any number of ranges, and compress it with Brotli's slowest setting, which
// costs more than all else that a request does. It has no switch for either, but the request is not really constant.
void AskForPlainBody(const Request& request) {
  auto& writable = const_cast<Request&>(request);
  writable.ranges.clear();
  writable.headers.erase("Accept-Encoding");
}

class RunningHttpServer final : public HttpServer {
 public:
  RunningHttpServer(std::unique_ptr<httplib::Server> server, const ServerOptions& options, ServiceState& state)
      : server_(std::move(server)), state_(state), own_host_(HostOf(options.http)), anonymous_(options.tokens.empty()) {
    for (const ServedModel& served : state.models()) {
      served.model->WatchOwn(
          feeds_.emplace_back(served.model->schema(), served.resampled, served.output.metric_devices));
      metrics_name_devices_ |= !served.output.metric_devices.empty();
    }
    server_->new_task_queue = [] { return new httplib::ThreadPool(4); };
    // The default adds SO_REUSEPORT, which would share the port of another service.
    server_->set_socket_options([](int socket) {
      const int on = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    });
    // A connection that is kept open holds a thread, which wakes a hundred times a second.
    server_->set_keep_alive_max_count(1);
    server_->set_keep_alive_timeout(2);
    server_->set_default_headers({{"Cache-Control", "no-store"},
                                  {"Content-Security-Policy", kContentPolicy},
                                  {"X-Content-Type-Options", "nosniff"}});
    // Before a body is read, whose size httplib does not limit if it is chunked.
    server_->set_pre_routing_handler([this](const Request& request, Response& response) {
      AskForPlainBody(request);
      if (Admit(request, response)) Route(request, response);
      return httplib::Server::HandlerResponse::Handled;
    });
  }

  ~RunningHttpServer() override {
    server_->stop();
    if (thread_.joinable()) thread_.join();
    for (size_t i = 0; i < feeds_.size(); ++i) state_.models()[i].model->Unwatch(feeds_[i]);
  }

  absl::Status Listen(const std::string& address) {
    const size_t colon = address.rfind(':');
    if (colon == std::string::npos || !absl::SimpleAtoi(address.substr(colon + 1), &port_) || port_ < 0 ||
        port_ > 65535) {
      return absl::InvalidArgumentError(absl::StrCat("the HTTP address ", Quoted(address), " is not HOST:PORT"));
    }
    std::string host = address.substr(0, colon);
    if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
    port_ = port_ == 0 ? server_->bind_to_any_port(host) : server_->bind_to_port(host, port_) ? port_ : -1;
    if (port_ < 0) {
      return absl::UnavailableError(absl::StrCat("cannot listen for HTTP on ", address,
                                                 ": the port is in use, or the address is not this machine's; "
                                                 "change `http` under [server]"));
    }
    thread_ = std::thread([this] {
      server_->listen_after_bind();
      ended_ = true;
    });
    // Until it runs, stop() would do nothing.
    while (!server_->is_running() && !ended_) std::this_thread::yield();
    return absl::OkStatus();
  }

  int port() const override { return port_; }

 private:
  // If not, it answers. What is not named here needs the role `read`, so that a new route cannot be left open.
  bool Admit(const Request& request, Response& response) {
    const std::string& path = request.path;
    if (request.method != "GET" && request.method != "HEAD") {
      response.status = 405;
      response.set_header("Allow", "GET, HEAD");
      return false;
    }
    if (path == "/healthz" || path == "/readyz" || (path != "/" && FindPageFile(path) != nullptr)) return true;
    absl::Status allowed = state_.Authorize(request.get_header_value("Authorization"), kRead);
    if (anonymous_ && (path != "/metrics" || metrics_name_devices_)) allowed = CheckHost(request);
    if (allowed.ok()) return true;
    response.status = absl::IsUnauthenticated(allowed) ? 401 : 403;
    response.set_header("WWW-Authenticate", "Bearer");
    if (path == "/" && absl::IsUnauthenticated(allowed)) {
      SetContent(PageFiles().front(), response);  // which holds no data, and asks for a token
    } else {
      response.set_content(Message(allowed) + "\n", kText);
    }
    return false;
  }

  absl::Status CheckHost(const Request& request) {
    const std::string host = request.get_header_value("Host");
    if (!IsPublicName(host) || HostOf(host) == own_host_) return absl::OkStatus();
    return state_.Refuse(RequestError::kDenied,
                         absl::PermissionDeniedError(absl::StrCat(
                             "a service without tokens does not answer to the public name ", Quoted(host),
                             "; use its IP address, put the name in `http` under [server], or add [tokens.NAME]")));
  }

  void Route(const Request& request, Response& response) {
    const std::string& path = request.path;
    if (path == "/metrics") {
      response.set_content(MetricsText(state_, feeds_), "text/plain; version=0.0.4; charset=utf-8");
    } else if (path == "/healthz") {
      response.set_content("ok\n", kText);
    } else if (path == "/readyz") {
      const absl::Status ready = state_.Ready();
      response.status = ready.ok() ? 200 : 503;
      response.set_content(ready.ok() ? "ready\n" : Message(ready) + "\n", kText);
    } else if (path == "/live/status") {
      Answer(LiveStatusJson(state_, feeds_), response);
    } else if (path == "/live/devices" || path == "/live/trace") {
      Answer(ModelJson(request), response);
    } else if (const PageFile* file = FindPageFile(path)) {
      SetContent(*file, response);
    } else {
      response.status = 404;
    }
  }

  absl::StatusOr<std::string> ModelJson(const Request& request) {
    const std::string name = request.get_param_value("model");
    for (size_t i = 0; i < feeds_.size(); ++i) {
      Model& model = *state_.models()[i].model;
      if (model.schema().model != name) continue;
      if (request.path == "/live/devices") return LiveDevicesJson(feeds_[i]);
      return LiveTraceJson(model, feeds_[i], request.get_param_value("device"), request.get_param_value("column"));
    }
    return absl::NotFoundError("there is no model " + Quoted(name));
  }

  const std::unique_ptr<httplib::Server> server_;
  ServiceState& state_;
  const std::string own_host_;
  const bool anonymous_;
  bool metrics_name_devices_ = false;
  LiveFeeds feeds_;
  int port_ = 0;
  std::atomic<bool> ended_ = false;
  std::thread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(const ServerOptions& options, ServiceState& state) {
  TIDEMILL_RETURN_IF_ERROR(options.tls.Check());
  auto server = std::make_unique<RunningHttpServer>(
      options.https ? std::make_unique<httplib::SSLServer>(options.tls.certificate.c_str(), options.tls.key.c_str())
                    : std::make_unique<httplib::Server>(),
      options, state);
  TIDEMILL_RETURN_IF_ERROR(server->Listen(options.http));
  return server;
}

}  // namespace tidemill
