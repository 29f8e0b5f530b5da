#include "transport/databases/postgres_session.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <poll.h>
#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <future>
#include <thread>
#include <utility>

#include "base/status.h"

namespace tidemill {
namespace {

constexpr int kLookForCancellationMs = 100;
constexpr size_t kCopyPieceBytes = size_t{64} << 10;

std::vector<const char*> EndedList(const std::vector<std::string>& texts) {
  std::vector<const char*> list(texts.size() + 1);
  std::ranges::transform(texts, list.begin(), [](const std::string& text) { return text.c_str(); });
  return list;
}

std::string OnOneLine(const char* text) {
  std::string line = text == nullptr ? "" : text;
  std::ranges::replace_if(line, absl::ascii_iscntrl, ' ');
  absl::RemoveExtraAsciiWhitespace(&line);
  return line;
}

// Whether an error with this SQLSTATE lies with a row: bad data, a constraint, a key that is too long, or a trigger's
// RAISE. Those that a table of the wrong shape gives for every row are left out, since its owner can mend that.
bool BlamesRow(std::string_view code) {
  if (code == "22P03" || code == "22P04" || code == "23502") return false;
  return code.starts_with("22") || code.starts_with("23") || code == "54000" || code == "P0001";
}

}  // namespace

PostgresSession::PostgresSession(const Libpq& pq, SinkOptions options)
    : pq_(pq), options_(std::move(options)), connection_(nullptr, pq.PQfinish) {}

absl::StatusOr<PostgresSession> PostgresSession::Create(const SinkOptions& options) {
  TIDEMILL_ASSIGN_OR_RETURN(const Libpq* const pq, Libpq::Load());
  TIDEMILL_RETURN_IF_ERROR(options.tls.Check());
  PostgresSession session(*pq, options);
  TIDEMILL_RETURN_IF_ERROR(session.ReadSettings().status());
  return session;
}

// Of two settings with one key the later counts. No message repeats the URL, which may hold a password.
absl::StatusOr<PostgresSession::Settings> PostgresSession::ReadSettings() const {
  TIDEMILL_ASSIGN_OR_RETURN(const std::string url,
                            options_.secret_url.given() ? options_.secret_url.Read() : options_.url);
  const std::unique_ptr<PQconninfoOption, void (*)(PQconninfoOption*)> parsed(pq_.PQconninfoParse(url.c_str(), nullptr),
                                                                              pq_.PQconninfoFree);
  if (!parsed || !(url.starts_with("postgresql://") || url.starts_with("postgres://"))) {
    return absl::InvalidArgumentError("its URL is not postgresql://[USER@]HOST[:PORT]/DATABASE[?KEY=VALUE]");
  }
  Settings settings;
  const auto set = [&](const char* key, const std::string& value) {
    if (value.empty()) return;
    settings.keys.emplace_back(key);
    settings.values.push_back(value);
  };
  set("fallback_application_name", "tidemill");
  set("connect_timeout", std::to_string(std::max<Nanos>(2, options_.timeout / kSecond)));
  for (const PQconninfoOption* option = parsed.get(); option->keyword != nullptr; ++option) {
    if (option->val != nullptr) set(option->keyword, option->val);
  }
  set("client_encoding", "UTF8");
  set("user", options_.username);
  if (options_.password.given()) {
    TIDEMILL_ASSIGN_OR_RETURN(const std::string password, options_.password.Read());
    set("password", password);
  }
  if (!options_.tls.ca.empty()) set("sslmode", "verify-full");
  set("sslrootcert", options_.tls.ca);
  set("sslcert", options_.tls.certificate);
  set("sslkey", options_.tls.key);
  return settings;
}

// Even libpq's nonblocking way waits for the name server, and has no timeout for each of several hosts. So the blocking
// one runs on a thread that a stop can leave behind.
absl::Status PostgresSession::Connect(const Cancelled& cancelled) {
  absl::StatusOr<Settings> read = ReadSettings();
  if (!read.ok()) return Broken(Message(read.status()));
  std::packaged_task<Connection()> attempt([&pq = pq_, settings = *std::move(read)] {
    pthread_setname_np(pthread_self(), "connect");
    return Connection(pq.PQconnectdbParams(EndedList(settings.keys).data(), EndedList(settings.values).data(), 0),
                      pq.PQfinish);
  });
  std::future<Connection> made = attempt.get_future();
  std::thread thread(std::move(attempt));
  while (made.wait_for(std::chrono::milliseconds(kLookForCancellationMs)) != std::future_status::ready) {
    if (!cancelled()) continue;
    thread.detach();
    return Broken("it did not answer before the stop");
  }
  thread.join();
  connection_ = made.get();
  if (pq_.PQstatus(connection_.get()) != CONNECTION_OK || pq_.PQsetnonblocking(connection_.get(), 1) != 0) {
    return Broken();
  }
  pq_.PQsetNoticeProcessor(connection_.get(), [](void*, const char*) {}, nullptr);
  return absl::OkStatus();
}

absl::Status PostgresSession::Broken(std::string why) {
  if (why.empty()) why = OnOneLine(pq_.PQerrorMessage(connection_.get()));
  Disconnect();
  return absl::UnavailableError(why);
}

// It reads while it waits to write, or the server could be left waiting to write too.
absl::Status PostgresSession::AwaitSocket(bool writing, const Cancelled& cancelled) {
  pollfd socket{pq_.PQsocket(connection_.get()), static_cast<int16_t>(writing ? POLLIN | POLLOUT : POLLIN)};
  if (socket.fd < 0) return Broken();
  do {
    if (cancelled()) return Broken("it did not answer before the stop");
    if (SteadyTime() >= deadline_) return Broken("it did not answer within `timeout`");
  } while (poll(&socket, 1, kLookForCancellationMs) <= 0);
  return pq_.PQconsumeInput(connection_.get()) == 1 ? absl::OkStatus() : Broken();
}

absl::Status PostgresSession::Flush(const Cancelled& cancelled) {
  while (const int left = pq_.PQflush(connection_.get())) {
    if (left < 0) return Broken();
    TIDEMILL_RETURN_IF_ERROR(AwaitSocket(/*writing=*/true, cancelled));
  }
  return absl::OkStatus();
}

absl::StatusOr<PostgresSession::Answer> PostgresSession::Finish(const Cancelled& cancelled) {
  TIDEMILL_RETURN_IF_ERROR(Flush(cancelled));
  Answer last(nullptr, pq_.PQclear);
  while (true) {
    while (pq_.PQisBusy(connection_.get()) == 1) TIDEMILL_RETURN_IF_ERROR(AwaitSocket(/*writing=*/false, cancelled));
    Answer next(pq_.PQgetResult(connection_.get()), pq_.PQclear);
    if (!next) break;
    last = std::move(next);
    if (pq_.PQresultStatus(last.get()) == PGRES_COPY_IN) break;
  }
  if (!last) return Broken();
  if (pq_.PQresultStatus(last.get()) == PGRES_FATAL_ERROR) return StatusOf(*last);
  return last;
}

absl::Status PostgresSession::StatusOf(const PGresult& failed) {
  const std::string code = OnOneLine(pq_.PQresultErrorField(&failed, PG_DIAG_SQLSTATE));
  if (code.empty()) return Broken();
  std::string why =
      absl::StrCat(OnOneLine(pq_.PQresultErrorField(&failed, PG_DIAG_MESSAGE_PRIMARY)), " (SQLSTATE ", code, ")");
  if (code == "23505") return absl::AlreadyExistsError(why);
  return BlamesRow(code) ? absl::InvalidArgumentError(why) : Broken(std::move(why));
}

absl::Status PostgresSession::Run(const std::string& statements, const Cancelled& cancelled) {
  deadline_ = SteadyTime() + options_.timeout;
  if (pq_.PQsendQuery(connection_.get(), statements.c_str()) != 1) return Broken();
  return Finish(cancelled).status();
}

absl::StatusOr<std::vector<std::string>> PostgresSession::Ask(const std::string& query, const std::string& parameter,
                                                              const Cancelled& cancelled) {
  deadline_ = SteadyTime() + options_.timeout;
  const char* const value = parameter.c_str();
  if (pq_.PQsendQueryParams(connection_.get(), query.c_str(), 1, nullptr, &value, nullptr, nullptr, 0) != 1) {
    return Broken();
  }
  TIDEMILL_ASSIGN_OR_RETURN(const Answer answer, Finish(cancelled));
  std::vector<std::string> column(pq_.PQntuples(answer.get()));
  for (int row = 0; row < std::ssize(column); ++row) column[row] = pq_.PQgetvalue(answer.get(), row, 0);
  return column;
}

absl::Status PostgresSession::Copy(const std::string& statement, std::string_view data, const Cancelled& cancelled) {
  TIDEMILL_RETURN_IF_ERROR(Run(statement, cancelled));
  // With nothing left to flush, these two fail only for lack of memory or of a connection.
  while (!data.empty()) {
    const size_t size = std::min(data.size(), kCopyPieceBytes);
    if (pq_.PQputCopyData(connection_.get(), &data.front(), static_cast<int>(size)) != 1) return Broken();
    TIDEMILL_RETURN_IF_ERROR(Flush(cancelled));
    data.remove_prefix(size);
  }
  if (pq_.PQputCopyEnd(connection_.get(), nullptr) != 1) return Broken();
  return Finish(cancelled).status();
}

}  // namespace tidemill
