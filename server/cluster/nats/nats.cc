#include "cluster/nats/nats.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <pthread.h>

#include <algorithm>
#include <vector>

#include "base/log.h"
#include "base/status.h"
#include "cluster/nats/layout.h"

namespace tidemill::cluster {
namespace {

constexpr int64_t kApiWaitMs = 2000;
constexpr int64_t kStoreWaitMs = 4000;
// NATS advises against larger messages, whatever a server allows.
constexpr int64_t kMostPayload = int64_t{8} << 20;
constexpr int64_t kHeaderBytes = 512;

const char* TextOrNull(const std::string& text) { return text.empty() ? nullptr : text.c_str(); }

// Without the "(file.c:123): " that the library begins it with.
std::string LastError(natsStatus status) {
  natsStatus last = NATS_OK;
  const char* const detail = nats_GetLastError(&last);
  const std::string text = last == status && detail != nullptr ? detail : natsStatus_GetText(status);
  const size_t end = text.starts_with('(') ? text.find("): ") : std::string::npos;
  return end == std::string::npos ? text : text.substr(end + 3);
}

absl::Status SetCredentials(const ClusterOptions& options, natsOptions* settings) {
  if (!options.username.empty()) {
    TIDEMILL_ASSIGN_OR_RETURN(const std::string password,
                              options.password.given() ? options.password.Read() : std::string());
    natsOptions_SetUserInfo(settings, options.username.c_str(), TextOrNull(password));
  }
  if (options.token.given()) {
    TIDEMILL_ASSIGN_OR_RETURN(const std::string token, options.token.Read());
    natsOptions_SetToken(settings, token.c_str());
  }
  if (!options.credentials_file.empty()) {
    TIDEMILL_RETURN_IF_ERROR(Secret{.file = options.credentials_file}.Read().status());
    natsOptions_SetUserCredentialsFromFiles(settings, options.credentials_file.c_str(), nullptr);
  }
  if (!options.urls.front().starts_with("tls:")) return absl::OkStatus();
  const TlsFiles& tls = options.tls;
  TIDEMILL_RETURN_IF_ERROR(tls.Check());
  natsStatus status = natsOptions_SetSecure(settings, true);
  if (status == NATS_OK && !tls.ca.empty()) status = natsOptions_LoadCATrustedCertificates(settings, tls.ca.c_str());
  if (status == NATS_OK && !tls.key.empty()) {
    status = natsOptions_LoadCertificatesChain(settings, tls.certificate.c_str(), tls.key.c_str());
  }
  return Checked(status, "set up TLS to NATS");
}

void LogConnected(natsConnection* /*connection*/, void* /*closure*/) { Log(Severity::kInfo, "connected to NATS"); }

void SetBehaviour(natsOptions* settings) {
  natsOptions_SetIgnoreDiscoveredServers(settings, true);
  natsOptions_SetTimeout(settings, 5000);
  natsOptions_SetMaxReconnect(settings, -1);
  natsOptions_SetReconnectWait(settings, 500);
  // A machine that is lost closes no socket.
  natsOptions_SetPingInterval(settings, 3000);
  natsOptions_SetMaxPingsOut(settings, 3);
  natsOptions_SetWriteDeadline(settings, 10'000);
  natsOptions_SetReconnectedCB(settings, LogConnected, nullptr);
  const auto lost = [](natsConnection* connection, void*) {
    if (!natsConnection_IsClosed(connection)) Log(Severity::kWarning, "lost the connection to NATS; trying again");
  };
  natsOptions_SetDisconnectedCB(settings, lost, nullptr);
}

bool IsWriteConflict(jsErrCode code) {
  // Later servers also give these, while another write of the same id or subject is still being replicated.
  constexpr int kSameIdInProcess = 10158, kSubjectInProcess = 10164;
  const auto number = static_cast<int>(code);
  return code == JSStreamWrongLastSequenceErr || number == kSameIdInProcess || number == kSubjectInProcess;
}

absl::StatusOr<uint64_t> StoreWith(jsCtx* jetstream, const std::string& subject, std::string_view data,
                                   jsPubOptions options) {
  options.MaxWait = kStoreWaitMs;
  jsPubAck* ack = nullptr;
  jsErrCode code{};
  const natsStatus status =
      js_Publish(&ack, jetstream, subject.c_str(), data.data(), static_cast<int>(data.size()), &options, &code);
  const Owned<jsPubAck, jsPubAck_Destroy> owned(ack);
  if (status == NATS_OK ? ack->Duplicate : IsWriteConflict(code)) {
    return absl::AbortedError(subject + " was changed meanwhile");
  }
  TIDEMILL_RETURN_IF_ERROR(Checked(status, "store " + subject));
  return ack->Sequence;
}

}  // namespace

absl::Status Checked(natsStatus status, const std::string& doing) {
  if (status == NATS_OK) return absl::OkStatus();
  return {status == NATS_NOT_FOUND ? absl::StatusCode::kNotFound : absl::StatusCode::kUnavailable,
          absl::StrCat("cannot ", doing, ": ", LastError(status))};
}

std::string_view NatsMessage::data() const {
  return {natsMsg_GetData(get()), static_cast<size_t>(natsMsg_GetDataLength(get()))};
}

std::string NatsMessage::reply() const {
  const char* const reply = natsMsg_GetReply(get());
  return reply == nullptr ? "" : reply;
}

std::string_view NatsMessage::header(const char* key) const {
  const char* value = nullptr;
  return natsMsgHeader_Get(get(), key, &value) == NATS_OK ? value : "";
}

absl::StatusOr<std::unique_ptr<Nats>> Nats::Connect(const ClusterOptions& options, const std::string& client) {
  natsOptions* settings = nullptr;
  TIDEMILL_RETURN_IF_ERROR(Checked(natsOptions_Create(&settings), "start the NATS client"));
  const Owned<natsOptions, natsOptions_Destroy> owned(settings);
  std::vector<const char*> urls;
  std::ranges::transform(options.urls, std::back_inserter(urls), &std::string::c_str);
  natsOptions_SetServers(settings, urls.data(), static_cast<int>(urls.size()));
  natsOptions_SetName(settings, client.c_str());
  SetBehaviour(settings);
  natsOptions_SetErrorHandler(settings, OnError, nullptr);
  TIDEMILL_RETURN_IF_ERROR(SetCredentials(options, settings));

  // The first try is waited for, since the library does not say why later ones fail.
  natsConnection* connection = nullptr;
  natsStatus status = natsConnection_Connect(&connection, settings);
  if (status == NATS_CONNECTION_AUTH_FAILED || status == NATS_SSL_ERROR || status == NATS_SECURE_CONNECTION_WANTED ||
      status == NATS_SECURE_CONNECTION_REQUIRED) {
    return absl::PermissionDeniedError(absl::StrCat("cannot connect to NATS: ", LastError(status),
                                                    "; check the credentials and the TLS settings under [cluster]"));
  }
  if (status != NATS_OK) {
    Log(Severity::kWarning, absl::StrCat("waiting for NATS: ", LastError(status)));
    natsOptions_SetRetryOnFailedConnect(settings, true, LogConnected, nullptr);
    status = natsConnection_Connect(&connection, settings);
  }
  std::unique_ptr<Nats> nats(new Nats);
  nats->connection_.reset(connection);
  if (status != NATS_NOT_YET_CONNECTED) TIDEMILL_RETURN_IF_ERROR(Checked(status, "connect to NATS"));
  jsOptions api{.Wait = kApiWaitMs};
  jsCtx* jetstream = nullptr;
  TIDEMILL_RETURN_IF_ERROR(Checked(natsConnection_JetStream(&jetstream, connection, &api), "use JetStream"));
  nats->jetstream_.reset(jetstream);
  return nats;
}

bool Nats::connected() const { return natsConnection_Status(connection()) == NATS_CONN_STATUS_CONNECTED; }

absl::Status Nats::failure() const {
  if (!natsConnection_IsClosed(connection())) return absl::OkStatus();
  const char* detail = nullptr;
  const natsStatus status = natsConnection_GetLastError(connection(), &detail);
  return absl::PermissionDeniedError(
      absl::StrCat("NATS has ended the connection for good: ", natsStatus_GetText(status), " ", detail));
}

size_t Nats::room() const {
  return std::clamp(natsConnection_GetMaxPayload(connection()), kHeaderBytes, kMostPayload) - kHeaderBytes;
}

void Nats::OnError(natsConnection* connection, natsSubscription* /*subscription*/, natsStatus status,
                   void* /*closure*/) {
  static LimitedLog log;
  const char* said = nullptr;
  natsConnection_GetLastError(connection, &said);
  const std::string detail = said == nullptr ? "" : said;
  // Confirmations counts those for kMqttStream.
  if (absl::StrContains(detail, "Violation for Publish") && !absl::StrContains(detail, kMqttPrefix)) ++failures_;
  log(Severity::kError, [&] { return absl::StrCat("NATS: ", natsStatus_GetText(status), " ", detail); });
}

void Nats::CountFailures(uint64_t count, const std::string& why) const {
  static LimitedLog log;
  failures_ += count;
  log(Severity::kWarning, [&] { return why; });
}

bool Nats::Counted(natsStatus status, const std::string& subject) const {
  if (status != NATS_OK) CountFailures(1, Message(Checked(status, "publish on " + Quoted(subject))));
  return status == NATS_OK;
}

bool Nats::Publish(const std::string& subject, std::string_view data, const std::string& reply) const {
  const auto size = static_cast<int>(data.size());
  return Counted(reply.empty()
                     ? natsConnection_Publish(connection(), subject.c_str(), data.data(), size)
                     : natsConnection_PublishRequest(connection(), subject.c_str(), reply.c_str(), data.data(), size),
                 subject);
}

bool Nats::Publish(const std::string& subject, std::string_view data, const std::string& reply,
                   const Header& header) const {
  natsMsg* made = nullptr;
  natsStatus status =
      natsMsg_Create(&made, subject.c_str(), TextOrNull(reply), data.data(), static_cast<int>(data.size()));
  const NatsMessage message(made);
  if (status == NATS_OK) status = natsMsgHeader_Set(made, header.key, header.value.c_str());
  if (status == NATS_OK) status = natsConnection_PublishMsg(connection(), made);
  return Counted(status, subject);
}

void Nats::Flush() const {
  if (connected()) natsConnection_FlushTimeout(connection(), kApiWaitMs);
}

absl::StatusOr<NatsMessage> Nats::Request(const std::string& subject, std::string_view data, Nanos patience) const {
  natsMsg* reply = nullptr;
  const natsStatus status = natsConnection_Request(&reply, connection(), subject.c_str(), data.data(),
                                                   static_cast<int>(data.size()), patience / kMillisecond);
  TIDEMILL_RETURN_IF_ERROR(Checked(status, "ask " + subject));
  return NatsMessage(reply);
}

absl::StatusOr<uint64_t> Nats::Store(const std::string& subject, std::string_view data) const {
  return StoreWith(jetstream(), subject, data, {});
}

// nats-server 2.9 checks the expected number before it replicates a message, so two that race both pass. It checks ids
// afterwards, so all who would replace one revision use the same id.
absl::StatusOr<uint64_t> Nats::Replace(const std::string& subject, std::string_view data, uint64_t revision) const {
  const std::string id = absl::StrCat("after-", revision);
  return StoreWith(jetstream(), subject, data,
                   {.MsgId = id.c_str(), .ExpectLastSubjectSeq = revision, .ExpectNoMessage = revision == 0});
}

absl::StatusOr<NatsMessage> Nats::Last(const std::string& stream, const std::string& subject) const {
  natsMsg* message = nullptr;
  jsErrCode code{};
  const natsStatus status = js_GetLastMsg(&message, jetstream(), stream.c_str(), subject.c_str(), nullptr, &code);
  const bool absent = code == JSStreamNotFoundErr || code == JSNoMessageFoundErr;
  TIDEMILL_RETURN_IF_ERROR(Checked(absent ? NATS_NOT_FOUND : status, "read the stream " + stream));
  return NatsMessage(message);
}

absl::StatusOr<StreamExtent> Nats::Extent(const std::string& stream) const {
  jsStreamInfo* info = nullptr;
  const natsStatus status = js_GetStreamInfo(&info, jetstream(), stream.c_str(), nullptr, nullptr);
  const Owned<jsStreamInfo, jsStreamInfo_Destroy> owned(info);
  TIDEMILL_RETURN_IF_ERROR(Checked(status, "look at the stream " + stream));
  // While there is no leader any replica may answer, and be behind.
  if (info->Cluster != nullptr && info->Cluster->ReplicasLen > 0 &&
      (info->Cluster->Leader == nullptr || *info->Cluster->Leader == '\0')) {
    return absl::UnavailableError(absl::StrCat("the stream ", stream, " has no leader"));
  }
  return StreamExtent{info->State.FirstSeq, info->State.LastSeq, info->State.NumDeleted > 0};
}

Inbox::Inbox(const Nats& nats, std::string subject) : subject_(std::move(subject)) {
  if (natsInbox* made = nullptr; subject_.empty() && natsInbox_Create(&made) == NATS_OK) {
    subject_ = made;
    natsInbox_Destroy(made);
  }
  // This fails only on a connection that has ended for good, and then so does every Take.
  natsSubscription* subscription = nullptr;
  natsConnection_SubscribeSync(&subscription, nats.connection(), subject_.c_str());
  subscription_.reset(subscription);
}

absl::StatusOr<NatsMessage> Inbox::Take(Nanos patience) const {
  natsMsg* message = nullptr;
  const int64_t milliseconds = (std::max<Nanos>(patience, 0) + kMillisecond - 1) / kMillisecond;
  const natsStatus status = natsSubscription_NextMsg(&message, subscription_.get(), milliseconds);
  if (status == NATS_OK) return NatsMessage(message);
  return status == NATS_TIMEOUT ? absl::DeadlineExceededError("") : Checked(status, "receive from NATS");
}

void Inbox::Close() const { natsSubscription_Unsubscribe(subscription_.get()); }

Listener::Listener(const Nats& nats, std::string subject, std::function<void(const NatsMessage&)> handle)
    : inbox_(nats, std::move(subject)), thread_([this, handle = std::move(handle)] {
        pthread_setname_np(pthread_self(), "nats");
        while (!stopping_) {
          const absl::StatusOr<NatsMessage> message = inbox_.Take(kSecond);
          if (message.ok()) handle(*message);
          if (absl::IsUnavailable(message.status())) Rest(kMillisecond);
        }
      }) {}

Listener::~Listener() {
  stopping_ = true;
  inbox_.Close();
  thread_.join();
}

}  // namespace tidemill::cluster
