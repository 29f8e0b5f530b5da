#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <string>

namespace tidemill {

struct ClusterOptions;
struct Config;

struct NatsConfigArgs {
  std::string config;
  std::optional<int> node;
};

struct NatsSetupArgs {
  std::string config;
  double wait = 60;  // seconds
};

// Prints what NATS's servers need to be told.
absl::Status RunNatsConfig(const NatsConfigArgs& args);
// Makes the streams, or brings their settings up to date.
absl::Status RunNatsSetup(const NatsSetupArgs& args);

// [cluster] with the flags of `serve` applied and the worker's number known, once the models are found to suit it.
absl::StatusOr<ClusterOptions> WorkerOptions(const Config& config, std::optional<int> worker,
                                             std::optional<int> workers);

}  // namespace tidemill
