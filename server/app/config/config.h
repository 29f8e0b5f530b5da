#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cluster/options.h"
#include "formats/source_options.h"
#include "incidents/options.h"
#include "learn/options.h"
#include "pipeline/options.h"
#include "store/options.h"
#include "transport/options.h"
#include "transport/sinks/options.h"

namespace tidemill {

struct ModelConfig {
  LearnerOptions learner;
  BatchOptions batch;
  SourceOptions source;
  SourceOptions files;  // [history], or without that table the same as `source`
  OutputOptions output;
};

struct Config {
  ServerOptions server;
  StoreOptions store;
  std::optional<MqttOptions> mqtt;
  std::optional<ClusterOptions> cluster;
  IncidentOptions incidents;
  std::vector<SinkOptions> sinks;
  std::vector<ModelConfig> models;  // in the file's order; at least one
};

// Every mistake in the file, or a file that cannot be read, is InvalidArgument, with the line and the key.
absl::StatusOr<Config> LoadConfig(const std::string& path);
// The two steps of that. To the second, `path` is only for messages.
absl::StatusOr<std::string> ReadConfigText(const std::string& path);
absl::StatusOr<Config> ParseConfig(std::string_view text, const std::string& path);

// Every key that a file may have, such as "models.NAME.training.window". NAME stands for a name of the user's.
std::vector<std::string> ConfigKeys();

// The model called `name`, or with an empty name the only one.
absl::StatusOr<ModelConfig> ChooseModel(const Config& config, const std::string& name);

}  // namespace tidemill
