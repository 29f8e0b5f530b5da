#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "base/incident.h"
#include "incidents/receiver.h"
#include "transport/databases/recorded.h"
#include "transport/sinks/options.h"

namespace tidemill {

// What came of sending rows.
struct Written {
  enum class Outcome {
    kDone,
    kAway,     // it may take the same rows later
    kRefused,  // it will never take at least one of them, and may have taken none
  };

  Outcome outcome = Outcome::kDone;
  std::string why, detail;  // as in Receipt
  uint64_t dropped = 0;     // with kDone: rows that it left out for good
  Nanos retry_after = 0;
};

// One kind of database: how rows are encoded and sent. Writing a row twice must do no harm, and the later one counts.
// For one thread.
class Database : public RowWriter {
 public:
  // It does not yet connect. InvalidArgument if a file, the URL or a library is of no use.
  static absl::StatusOr<std::unique_ptr<Database>> Create(const SinkOptions& options);

  using RowWriter::Add;
  virtual void Add(std::string_view model, const Incident& record) = 0;
  // Sends the rows that have been added, and forgets them whatever comes of it. With none it only makes ready for
  // them. It returns within about a second once `cancelled` says so.
  virtual Written Send(const std::function<bool()>& cancelled) = 0;
};

absl::StatusOr<std::unique_ptr<Database>> MakePostgres(const SinkOptions& options);
absl::StatusOr<std::unique_ptr<Database>> MakeInflux(const SinkOptions& options);

// Writes one model's incidents to the sink's database, silenced ones too.
absl::StatusOr<std::unique_ptr<IncidentReceiver>> MakeDatabaseReceiver(const SinkOptions& options, std::string model);

}  // namespace tidemill
