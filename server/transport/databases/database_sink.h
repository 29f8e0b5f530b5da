#pragma once

#include <absl/status/statusor.h>

#include <memory>

#include "transport/databases/sink_status.h"
#include "transport/sinks/options.h"

namespace tidemill {

class DataDir;
class Model;
struct ServedModel;

// Takes models' results to one database, through a backlog on disk that goes by the sink's name. Incidents take another
// way, through an IncidentReceiver of the same name. `status` is for any thread, and the rest for one at a time.
class DatabaseSink {
 public:
  // What Open and Change would refuse in `options`, such as a missing file or library. It changes nothing.
  static absl::Status Check(const SinkOptions& options);
  // Starts to send what was left in the backlog, and does not wait for the database. `data_dir` must outlive it, and
  // no other sink of this name may be open there.
  static absl::StatusOr<std::unique_ptr<DatabaseSink>> Open(const SinkOptions& options, DataDir& data_dir);
  // Leaves the models, and gives the database about a second. What it has not taken by then stays in the backlog.
  virtual ~DatabaseSink() = default;

  virtual const SinkOptions& options() const = 0;
  // Takes other options of the same name, and misses no result meanwhile. An error changes nothing.
  virtual absl::Status Change(const SinkOptions& options) = 0;

  // For every model, since the sink itself goes by `models`, and before the model recovers. In a cluster it gets the
  // results that this worker computes. A second call for one model does nothing.
  virtual void Follow(const ServedModel& served) = 0;
  // Once the model has stopped, and before it is destroyed.
  virtual void Leave(const Model& model) = 0;

  virtual SinkStatus status() const = 0;
};

}  // namespace tidemill
