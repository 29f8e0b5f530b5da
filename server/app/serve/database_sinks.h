#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "transport/databases/database_sink.h"
#include "transport/served_model.h"

namespace tidemill {

// A service's databases, as a start and a reload change them. `status` is for any thread, and the rest for one at a
// time. The models that it follows must outlive it.
class DatabaseSinks {
 public:
  using Opened = std::vector<std::unique_ptr<DatabaseSink>>;

  // Opens the databases of `wanted` that it does not have. They get no results until they are adopted.
  absl::StatusOr<Opened> OpenNew(const std::vector<SinkOptions>& wanted, DataDir& data_dir) const;
  // Makes its sinks those of `wanted`, each following `models`. After an error, that sink goes on as it was.
  absl::Status Adopt(const std::vector<SinkOptions>& wanted, Opened opened, std::span<const ServedModel> models);

  // As DatabaseSink's.
  void Follow(const ServedModel& served);
  void Leave(const Model& model);
  std::vector<SinkStatus> status() const;

 private:
  mutable std::mutex mutex_;  // for `status`, and for changing the list
  Opened sinks_;
};

}  // namespace tidemill
