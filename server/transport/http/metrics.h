#pragma once

#include <string>

#include "transport/service_state.h"

namespace tidemill {

// Every metric, in Prometheus's text format. docs/reference/metrics.md lists them.
std::string MetricsText(const ServiceState& state);

}  // namespace tidemill
