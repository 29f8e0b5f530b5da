#include "transport/http/http_listener.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <gnutls/gnutls.h>
#include <microhttpd.h>
#include <sys/socket.h>

#include <algorithm>
#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>

#include "base/status.h"
#include "transport/http/listening_socket.h"
#include "transport/task_pool.h"

namespace tidemill {
namespace {

constexpr int kHandlerThreads = 4;
constexpr std::chrono::seconds kTimeToFinish{2};

std::string UrlDecoded(std::string text) {
  text.resize(MHD_http_unescape(text.data()));
  return text;
}

HttpRequest ReadHttpHead(MHD_Connection* connection, const char* path, const char* method) {
  HttpRequest request;
  request.method = method;
  if (path[0] == '/') request.levels = absl::StrSplit(path + 1, '/');
  for (std::string& level : request.levels) level = UrlDecoded(level);
  const MHD_KeyValueIterator add = [](void* out, MHD_ValueKind kind, const char* name, const char* value) {
    HttpRequest& into = *static_cast<HttpRequest*>(out);
    const std::string text = value == nullptr ? "" : value;
    if (kind == MHD_HEADER_KIND) {
      into.headers.emplace(absl::AsciiStrToLower(name), text);
    } else {
      into.query.insert(into.parameters.emplace_back(UrlDecoded(name), UrlDecoded(text)));
    }
    return MHD_YES;
  };
  for (const auto kind : {MHD_HEADER_KIND, MHD_GET_ARGUMENT_KIND})
    MHD_get_connection_values(connection, kind, add, &request);
  return request;
}

// One connection. The library's own timeout starts afresh with each byte, so deadlines are kept here.
struct HttpPeer {
  // In all but kHandler, it is the client that is waited for.
  enum class Phase { kHead, kBody, kHandler, kAnswer, kDropped };

  void Enter(Phase next) {
    phase = next;
    since = SteadyTime();
  }

  MHD_Connection* connection = nullptr;
  int descriptor = -1;
  HttpCertificate certificate;  // null if it is the one that the library was started with
  Phase phase = Phase::kHead;
  Nanos since = SteadyTime();

  // Of the present request.
  uint64_t serial = 0;
  HttpRequest request;
  const HttpRoute* route = nullptr;
  HttpFailure failure = HttpResponse::Text;
  std::optional<HttpResponse> response;
  size_t held_bytes = 0;
};

// What replies share with the listener, which they may outlive. The library never holds a lock of its own while it
// calls back, so `mutex` may be held while calling it.
struct HttpPeers {
  // Requires `mutex`, and that `peer` is suspended.
  void Resume(HttpPeer& peer, HttpResponse response) {
    Hold(peer, response.body.size());
    peer.response = std::move(response);
    peer.Enter(HttpPeer::Phase::kAnswer);
    MHD_resume_connection(peer.connection);
  }

  void Reply(uint64_t serial, HttpResponse response) {
    const std::lock_guard lock(mutex);
    if (HttpPeer* const peer = Awaiting(serial)) Resume(*peer, std::move(response));
  }

  HttpPeer* Awaiting(uint64_t serial) {
    const auto found = std::ranges::find(all, serial, &HttpPeer::serial);
    return found != all.end() && found->phase == HttpPeer::Phase::kHandler ? &*found : nullptr;
  }

  void Hold(HttpPeer& peer, size_t bytes) {
    held_bytes += bytes - peer.held_bytes;
    peer.held_bytes = bytes;
  }

  std::mutex mutex;
  std::list<HttpPeer> all;
  size_t held_bytes = 0;
};

class MicroHttpListener final : public HttpListener {
 public:
  MicroHttpListener(Options options, HttpRouter router) : options_(std::move(options)), router_(std::move(router)) {}

  ~MicroHttpListener() override {
    if (daemon_ == nullptr) return;
    {
      std::unique_lock lock(peers_->mutex);
      stopping_ = true;
      changed_.notify_all();
      changed_.wait_for(lock, kTimeToFinish, [this] {
        return std::ranges::none_of(peers_->all, [](const HttpPeer& peer) {
          return peer.phase == Phase::kHandler || peer.phase == Phase::kAnswer;
        });
      });
      // The library cannot stop with one that is suspended.
      for (HttpPeer& peer : peers_->all) {
        if (peer.phase == Phase::kHandler) peers_->Resume(peer, peer.failure(503, "the service is stopping"));
      }
    }
    timer_.join();
    MHD_stop_daemon(daemon_);
  }

  absl::Status Listen() {
    TIDEMILL_ASSIGN_OR_RETURN(const ListeningSocket listening, ListeningSocket::Open(options_.address));
    port_ = listening.port;
    const auto text = [](const char* pem) { return const_cast<char*>(pem); };
    const bool tls = !options_.tls.certificate.empty();
    std::vector<MHD_OptionItem> items = {
        {MHD_OPTION_LISTEN_SOCKET, listening.descriptor},
        // Beyond ours, for those that have been dropped and are not closed yet.
        {MHD_OPTION_CONNECTION_LIMIT, static_cast<intptr_t>(limits_.connections + 64)},
        {MHD_OPTION_CONNECTION_MEMORY_LIMIT, static_cast<intptr_t>(limits_.head_bytes)}};
    if (tls) {
      items.push_back({MHD_OPTION_HTTPS_MEM_CERT, 0, text(options_.tls.certificate.c_str())});
      items.push_back({MHD_OPTION_HTTPS_MEM_KEY, 0, text(options_.tls.key.c_str())});
      items.push_back({MHD_OPTION_HTTPS_PRIORITIES, 0, text("NORMAL:-VERS-TLS1.0:-VERS-TLS1.1")});
    }
    items.push_back({MHD_OPTION_END});
    // With poll, since select cannot take the high descriptors of a service with many streams.
    const unsigned flags = MHD_USE_POLL_INTERNAL_THREAD | MHD_ALLOW_SUSPEND_RESUME | (tls ? MHD_USE_TLS : MHD_NO_FLAG);
    daemon_ = MHD_start_daemon(flags, 0, nullptr, nullptr, OnRequest, this, MHD_OPTION_ARRAY, items.data(),
                               MHD_OPTION_NOTIFY_CONNECTION, OnConnection, this, MHD_OPTION_NOTIFY_COMPLETED,
                               OnCompleted, this, MHD_OPTION_UNESCAPE_CALLBACK, LeaveEncoded, this, MHD_OPTION_END);
    if (daemon_ == nullptr) {
      return absl::UnavailableError(absl::StrCat("cannot serve HTTP on ", options_.address,
                                                 tls ? ": GnuTLS may not take the certificate or its key" : ""));
    }
    timer_ = std::thread([this] { KeepDeadlines(); });
    return absl::OkStatus();
  }

  int port() const override { return port_; }

  void UseCertificate(HttpCertificate certificate) override {
    const std::lock_guard lock(peers_->mutex);
    if (!options_.tls.certificate.empty()) certificate_ = std::move(certificate);
  }

 private:
  using Phase = HttpPeer::Phase;

  // The library would decode a path before it is split.
  static size_t LeaveEncoded(void*, MHD_Connection*, char* text) { return std::string_view(text).size(); }

  static HttpPeer& PeerOf(MHD_Connection* connection) {
    return *static_cast<HttpPeer*>(
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context);
  }

  static void OnConnection(void* context, MHD_Connection* connection, void** own, MHD_ConnectionNotificationCode code) {
    auto& self = *static_cast<MicroHttpListener*>(context);
    HttpPeers& peers = *self.peers_;
    const std::lock_guard lock(peers.mutex);
    if (code == MHD_CONNECTION_NOTIFY_STARTED) {
      const int descriptor = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
      *own = &peers.all.emplace_back(
          HttpPeer{.connection = connection, .descriptor = descriptor, .certificate = self.certificate_});
      if (self.certificate_) {  // the library has no way to replace its own, but the handshake is yet to begin
        void* const session = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_GNUTLS_SESSION)->tls_session;
        gnutls_credentials_set(static_cast<gnutls_session_t>(session), GNUTLS_CRD_CERTIFICATE, self.certificate_.get());
      }
      self.MakeRoom();
    } else if (*own != nullptr) {
      peers.Hold(*static_cast<HttpPeer*>(*own), 0);
      peers.all.remove_if([own](const HttpPeer& peer) { return &peer == *own; });
      if (self.stopping_) self.changed_.notify_all();
    }
  }

  static void OnCompleted(void* context, MHD_Connection* connection, void** /*begun*/, MHD_RequestTerminationCode) {
    auto& self = *static_cast<MicroHttpListener*>(context);
    const std::lock_guard lock(self.peers_->mutex);
    HttpPeer& peer = PeerOf(connection);
    self.DiscardBody(peer);
    peer.request = {};
    peer.response.reset();
    if (peer.phase != Phase::kDropped) peer.Enter(Phase::kHead);
    if (self.stopping_) self.changed_.notify_all();
  }

  // It is called with the head, with each part of the body, at the body's end, and again when it has been resumed.
  static MHD_Result OnRequest(void* context, MHD_Connection* connection, const char* path, const char* method,
                              const char* /*version*/, const char* data, size_t* size, void** begun) {
    auto& self = *static_cast<MicroHttpListener*>(context);
    HttpPeer& peer = PeerOf(connection);
    std::unique_lock lock(self.peers_->mutex);
    if (peer.phase == Phase::kDropped) return MHD_NO;
    if (std::exchange(*begun, &peer) == nullptr) return self.Begin(peer, ReadHttpHead(connection, path, method));
    if (*size > 0) {
      self.AddToBody(peer, {data, std::exchange(*size, 0)});
      return MHD_YES;
    }
    if (!peer.response && self.stopping_) peer.response = peer.failure(503, "the service is stopping");
    const bool busy =
        self.peers_->held_bytes > self.limits_.held_bytes || self.handlers_.waiting() >= self.limits_.connections;
    if (!peer.response && busy && !peer.route->at_once) self.RefuseAsBusy(peer);
    if (peer.response) return self.Send(peer);

    peer.Enter(Phase::kHandler);
    MHD_suspend_connection(connection);
    auto task = [peers = self.peers_, route = peer.route, serial = peer.serial, request = std::move(peer.request)] {
      if (const std::lock_guard awaited(peers->mutex); peers->Awaiting(serial) == nullptr) return;
      route->handler(request, [peers, serial](HttpResponse response) { peers->Reply(serial, std::move(response)); });
    };
    const bool at_once = peer.route->at_once;
    lock.unlock();
    if (at_once) {
      task();
    } else {
      self.handlers_.Run(std::move(task));
    }
    return MHD_YES;
  }

  // From here on, all but KeepDeadlines require the mutex.

  MHD_Result Begin(HttpPeer& peer, HttpRequest request) {
    peer.Enter(Phase::kBody);
    peer.serial = ++requests_;
    peer.request = std::move(request);
    uint64_t length = 0;
    if (!absl::SimpleAtoi(peer.request.Header("content-length"), &length)) length = 0;
    peer.failure = router_.FailureFor(peer.request);
    HttpResponse refusal;
    peer.route = router_.Admit(peer.request, refusal);
    if (peer.route == nullptr) {
      peer.response = std::move(refusal);
    } else if (length > peer.route->max_body) {
      RefuseAsLarge(peer);
    }
    // An answer that is given this early saves reading the body, and ends the connection.
    const bool has_body = length > 0 || peer.request.headers.contains("transfer-encoding");
    return peer.response && has_body ? Send(peer) : MHD_YES;
  }

  // The library takes no answer in the middle of a body, so the rest of one that is refused is read and thrown away.
  void AddToBody(HttpPeer& peer, std::string_view part) {
    if (peer.response) return;
    std::string& body = peer.request.body;
    if (body.size() + part.size() > peer.route->max_body) return RefuseAsLarge(peer);
    if (peers_->held_bytes + part.size() > limits_.held_bytes) return RefuseAsBusy(peer);
    if (peer.route->make_room) {
      const absl::Status room = peer.route->make_room(body.size() + part.size(), peer.request.room);
      if (!room.ok()) return Refuse(peer, absl::IsResourceExhausted(room) ? 429 : 413, room);
    }
    peers_->Hold(peer, body.append(part).size());
  }

  void DiscardBody(HttpPeer& peer) {
    std::string().swap(peer.request.body);
    peer.request.room.reset();
    peers_->Hold(peer, 0);
  }

  void Report(const absl::Status& why) const {
    if (options_.on_refusal) options_.on_refusal(why);
  }

  HttpResponse Refusal(const HttpPeer& peer, int status, const absl::Status& why) const {
    Report(why);
    return peer.failure(status, Message(why));
  }

  void Refuse(HttpPeer& peer, int status, const absl::Status& why) {
    DiscardBody(peer);
    peer.response = Refusal(peer, status, why);
  }

  void RefuseAsLarge(HttpPeer& peer) {
    Refuse(peer, 413,
           absl::InvalidArgumentError(
               absl::StrCat("the body of this HTTP request may have ", peer.route->max_body, " bytes at most")));
  }

  void RefuseAsBusy(HttpPeer& peer) {
    Refuse(peer, 503,
           absl::ResourceExhaustedError("too many HTTP requests and answers are under way; try again later"));
  }

  MHD_Result Send(HttpPeer& peer) {
    peer.Enter(Phase::kAnswer);
    const HttpResponse& response = *peer.response;  // which lasts until OnCompleted
    const std::string_view body = response.constant_body.empty() ? response.body : response.constant_body;
    MHD_Response* const out =
        MHD_create_response_from_buffer(body.size(), const_cast<char*>(body.data()), MHD_RESPMEM_PERSISTENT);
    if (out == nullptr) return MHD_NO;
    if (!response.type.empty()) MHD_add_response_header(out, "Content-Type", response.type.c_str());
    for (const auto* headers : {&options_.headers, &response.headers}) {
      for (const auto& [name, value] : *headers) MHD_add_response_header(out, name.c_str(), value.c_str());
    }
    const MHD_Result queued = MHD_queue_response(peer.connection, response.status, out);
    MHD_destroy_response(out);
    return queued;
  }

  // The library finds it shut, and closes it. It tells us before it gives the descriptor up.
  static void Drop(HttpPeer& peer) {
    peer.Enter(Phase::kDropped);
    shutdown(peer.descriptor, SHUT_RDWR);
  }

  // Refusing the newest would let idle clients keep health probes out.
  void MakeRoom() {
    std::list<HttpPeer>& all = peers_->all;
    if (all.size() - std::ranges::count(all, Phase::kDropped, &HttpPeer::phase) <= limits_.connections) return;
    Drop(*std::ranges::min_element(all, {}, [](const HttpPeer& peer) {
      return peer.phase == Phase::kHandler || peer.phase == Phase::kDropped ? kNever : peer.since;
    }));
    Report(absl::ResourceExhaustedError(
        absl::StrCat("more than ", limits_.connections, " HTTP connections are open; closed the slowest")));
  }

  void KeepDeadlines() {
    pthread_setname_np(pthread_self(), "http-timer");
    const std::chrono::nanoseconds period(std::min({limits_.head_time, limits_.body_time, limits_.answer_time}) / 10);
    std::unique_lock lock(peers_->mutex);
    while (!changed_.wait_for(lock, period, [this] { return stopping_; })) {
      const Nanos now = SteadyTime();
      for (HttpPeer& peer : peers_->all) {
        const Nanos waited = now - peer.since;
        if (peer.phase != Phase::kHandler) {
          if (waited > (peer.phase == Phase::kHead ? limits_.head_time : limits_.body_time)) Drop(peer);
        } else if (waited > limits_.answer_time) {
          peers_->Resume(peer, Refusal(peer, 503, absl::UnavailableError("the HTTP request was not answered in time")));
        }
      }
    }
  }

  const Options options_;
  const HttpLimits& limits_ = options_.limits;
  const HttpRouter router_;
  const std::shared_ptr<HttpPeers> peers_ = std::make_shared<HttpPeers>();
  std::condition_variable changed_;
  uint64_t requests_ = 0;
  HttpCertificate certificate_;
  bool stopping_ = false;
  int port_ = 0;
  MHD_Daemon* daemon_ = nullptr;
  std::thread timer_;
  TaskPool handlers_{kHandlerThreads, "http-route"};  // after the routes, so that it ends before them
};

}  // namespace

absl::StatusOr<std::unique_ptr<HttpListener>> HttpListener::Start(Options options, HttpRouter router) {
  auto listener = std::make_unique<MicroHttpListener>(std::move(options), std::move(router));
  TIDEMILL_RETURN_IF_ERROR(listener->Listen());
  return listener;
}

}  // namespace tidemill
