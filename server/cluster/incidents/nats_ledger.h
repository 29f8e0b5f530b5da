// A cluster's incidents, in NATS.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "cluster/options.h"
#include "incidents/ledger.h"
#include "transport/sinks/result_sink.h"

namespace tidemill::cluster {

class Nats;

// One stream, which every worker appends to and reads. A snapshot goes into it in pieces, and only then is what it
// stands for purged, so a reader that finds a gap also finds a snapshot that spans it. `nats` must outlive the ledger.
std::unique_ptr<IncidentLedger> MakeNatsLedger(const Nats& nats, const ClusterOptions& options,
                                               const std::string& model);

// Publishes for the MQTT clients of NATS, and returns how many of the first it has stored.
size_t PublishAcknowledged(const Nats& nats, std::span<const SinkRecord> records);

}  // namespace tidemill::cluster
