#include "transport/databases/database_sink.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <atomic>
#include <list>
#include <utility>

#include "base/status.h"
#include "store/data_dir.h"
#include "transport/databases/backlog_sender.h"
#include "transport/databases/result_recorder.h"

namespace tidemill {
namespace {

class OpenDatabaseSink final : public DatabaseSink {
 public:
  OpenDatabaseSink(const SinkOptions& options, std::unique_ptr<RowBacklog> backlog, std::unique_ptr<Database> database)
      : name_(options.name),
        options_(options),
        max_backlog_(options.max_backlog),
        backlog_(std::move(backlog)),
        sender_(name_, *backlog_) {
    sender_.Start(std::move(database));
  }

  ~OpenDatabaseSink() override {
    recorders_.clear();
    sender_.Stop(kSecond);
    if (const uint64_t rows = backlog_->standing().rows; rows > 0) {
      Log(Severity::kWarning,
          absl::StrCat("the sink ", name_, " leaves ", rows, " rows in its backlog, for when it next starts"));
    }
  }

  const SinkOptions& options() const override { return options_; }

  absl::Status Change(const SinkOptions& options) override {
    TIDEMILL_ASSIGN_OR_RETURN(std::unique_ptr<Database> database, Database::Create(options));
    options_ = options;
    max_backlog_ = options.max_backlog;
    backlog_->SetLimit(options.max_backlog);
    for (ResultRecorder& recorder : recorders_) recorder.Change(options);
    sender_.Stop(0);
    sender_.Start(std::move(database));
    return absl::OkStatus();
  }

  void Follow(const ServedModel& served) override {
    const auto follows = [&](const ResultRecorder& recorder) { return &recorder.model() == served.model; };
    if (std::ranges::none_of(recorders_, follows)) recorders_.emplace_back(served, options_, *backlog_);
  }

  void Leave(const Model& model) override {
    recorders_.remove_if([&](const ResultRecorder& recorder) { return &recorder.model() == &model; });
  }

  SinkStatus status() const override {
    const RowBacklog::Standing standing = backlog_->standing();
    SinkStatus status{.name = name_,
                      .written = standing.total.written,
                      .waiting = standing.rows,
                      .lost = standing.total.lost,
                      .refused = standing.total.refused,
                      .backlog_bytes = standing.bytes,
                      .max_backlog_bytes = max_backlog_};
    if (standing.oldest != kNoTime) status.waited = std::max<Nanos>(0, Between(standing.oldest, WallTime()));
    sender_.ReadStatus(status);
    return status;
  }

 private:
  const std::string name_;
  SinkOptions options_;
  std::atomic<uint64_t> max_backlog_;
  const std::unique_ptr<RowBacklog> backlog_;
  BacklogSender sender_;
  std::list<ResultRecorder> recorders_;
};

}  // namespace

absl::Status DatabaseSink::Check(const SinkOptions& options) { return Database::Create(options).status(); }

absl::StatusOr<std::unique_ptr<DatabaseSink>> DatabaseSink::Open(const SinkOptions& options, DataDir& data_dir) {
  TIDEMILL_ASSIGN_OR_RETURN(std::unique_ptr<Database> database, Database::Create(options));
  const Path folder = Path(data_dir.options().data_dir) / "sinks";
  TIDEMILL_RETURN_IF_ERROR(MakeFolder(folder));
  TIDEMILL_ASSIGN_OR_RETURN(std::unique_ptr<RowBacklog> backlog,
                            RowBacklog::Open(folder / options.name, options.max_backlog,
                                             [&data_dir](uint64_t bytes) { return data_dir.CanSpare(bytes); }));
  return std::make_unique<OpenDatabaseSink>(options, std::move(backlog), std::move(database));
}

}  // namespace tidemill
