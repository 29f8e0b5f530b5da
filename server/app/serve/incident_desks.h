#pragma once

#include <absl/status/status.h>

#include <vector>

#include "app/config/config.h"
#include "incidents/desk.h"
#include "incidents/receiver.h"
#include "transport/sinks/receivers.h"

namespace tidemill {

// Adds to `out` each receiver that `config` gives the desk of `model`. One that cannot be made is null there, and the
// first such error is returned. `publish` is null where there is no broker. Nothing is sent, nor any connection made.
absl::Status MakeReceivers(const Config& config, const ModelConfig& model, const AcknowledgedPublisher& publish,
                           std::vector<IncidentDesk::NamedReceiver>& out);

}  // namespace tidemill
