#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "transport/databases/libpq.h"
#include "transport/sinks/options.h"

namespace tidemill {

// A connection to PostgreSQL, on which no call outlasts the sink's `timeout` or a cancellation. Secrets are read for
// each new connection, so their files can be replaced. For one thread.
//
// An error is AlreadyExists for a row whose key is taken, InvalidArgument for a row that the server will never take,
// and otherwise Unavailable. The first two leave the connection open, in a transaction that has failed.
class PostgresSession {
 public:
  using Cancelled = std::function<bool()>;

  // It does not yet connect.
  static absl::StatusOr<PostgresSession> Create(const SinkOptions& options);

  bool connected() const { return connection_ != nullptr; }
  absl::Status Connect(const Cancelled& cancelled);
  void Disconnect() { connection_.reset(); }

  // These three need a connection.
  absl::Status Run(const std::string& statements, const Cancelled& cancelled);
  // The first column of the answer, with NULL as empty. `parameter` is $1.
  absl::StatusOr<std::vector<std::string>> Ask(const std::string& query, const std::string& parameter,
                                               const Cancelled& cancelled);
  // `statement` is a COPY FROM STDIN.
  absl::Status Copy(const std::string& statement, std::string_view data, const Cancelled& cancelled);

 private:
  using Connection = std::unique_ptr<PGconn, void (*)(PGconn*)>;
  using Answer = std::unique_ptr<PGresult, void (*)(PGresult*)>;
  struct Settings {
    std::vector<std::string> keys, values;
  };

  PostgresSession(const Libpq& pq, SinkOptions options);
  absl::StatusOr<Settings> ReadSettings() const;
  absl::Status Broken(std::string why = "");
  absl::Status AwaitSocket(bool writing, const Cancelled& cancelled);
  absl::Status Flush(const Cancelled& cancelled);
  // The last answer to what was sent, or the one that asks for COPY's data.
  absl::StatusOr<Answer> Finish(const Cancelled& cancelled);
  absl::Status StatusOf(const PGresult& failed);

  const Libpq& pq_;
  SinkOptions options_;
  Connection connection_;
  Nanos deadline_ = 0;  // of the call that is under way
};

}  // namespace tidemill
