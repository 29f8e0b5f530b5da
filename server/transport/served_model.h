#pragma once

#include <memory>
#include <string>

#include "formats/source_options.h"
#include "pipeline/model.h"
#include "transport/traffic_limits.h"

namespace tidemill {

class IncidentDesk;
class LiveFeed;
class UnsentAlerts;

// A running model, with what the transports need beside it. It owns nothing that it points to.
struct ServedModel {
  Model* model;
  SourceOptions source;
  OutputOptions output;
  bool resampled = false;
  std::string folder;  // for a transport's own files; empty if nothing is stored
  ModelTraffic traffic;
  // Either may be null.
  IncidentDesk* incidents = nullptr;
  UnsentAlerts* unsent_alerts = nullptr;
  LiveFeed* feed = nullptr;  // null only where there is no HTTP server
};

// While a copy exists, the model runs and all that it points to stays. A reload waits for the copies of a model that it
// changes, so keep one until the model has answered a request, but not while waiting for a client. Any thread may drop
// one. A model or a desk also outlives the callbacks of the requests that it has taken.
using HeldModel = std::shared_ptr<const ServedModel>;

}  // namespace tidemill
