#include "transport/databases/database.h"

#include <utility>

#include "base/status.h"

namespace tidemill {
namespace {

class DatabaseReceiver final : public IncidentReceiver {
 public:
  DatabaseReceiver(SinkOptions options, std::string model) : options_(std::move(options)), model_(std::move(model)) {}

  Traits traits() const override { return {.longest_pause = 5 * kSecond, .records_all = true}; }

  // Incidents are few and models may be many, so it keeps no connection.
  Receipt Send(std::span<const Notice> notices, const std::function<bool()>& cancelled) override {
    using Failure = Receipt::Failure;
    const absl::StatusOr<std::unique_ptr<Database>> database = Database::Create(options_);
    if (!database.ok()) return {.failure = Failure::kAway, .why = Message(database.status())};
    for (const Notice& notice : notices) (*database)->Add(model_, notice.record);
    const Written written = (*database)->Send(cancelled);
    if (written.outcome == Written::Outcome::kDone && written.dropped == 0) return {.taken = notices.size()};
    return {.failure = written.outcome == Written::Outcome::kAway ? Failure::kAway : Failure::kRefused,
            .why = written.why,
            .detail = written.detail,
            .retry_after = written.retry_after};
  }

 private:
  const SinkOptions options_;
  const std::string model_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Database>> Database::Create(const SinkOptions& options) {
  return options.type == SinkOptions::Type::kPostgres ? MakePostgres(options) : MakeInflux(options);
}

absl::StatusOr<std::unique_ptr<IncidentReceiver>> MakeDatabaseReceiver(const SinkOptions& options, std::string model) {
  TIDEMILL_RETURN_IF_ERROR(Database::Create(options).status());
  return std::make_unique<DatabaseReceiver>(options, std::move(model));
}

}  // namespace tidemill
