#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <memory>

#include "cluster/options.h"
#include "formats/source_options.h"
#include "pipeline/model.h"

namespace tidemill::cluster {

class Nats;

// A model that a cluster shares, as one worker's transports see it. Commands go through their devices' partitions,
// whoever owns them, and may be done in another order than they were submitted in. Its status is this worker's own.
//
// It joins the cluster after Recover. If it cannot go on it calls `on_failure`, on any thread, and Stop then says why.
// `nats` and `data_dir` must outlive it.
absl::StatusOr<std::unique_ptr<Model>> OpenModel(const Nats& nats, const ClusterOptions& cluster,
                                                 const LearnerOptions& options, const BatchOptions& batch,
                                                 const SourceOptions& source, DataDir& data_dir,
                                                 std::function<void()> on_failure);

}  // namespace tidemill::cluster
