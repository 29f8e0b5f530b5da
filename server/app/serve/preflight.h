// What is looked into before a configuration is used, by a start, a reload and `tidemill check` alike.
#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <string>

#include "app/config/config.h"
#include "app/serve/memory_plan.h"
#include "store/checkpoint.h"
#include "transport/auth/access.h"
#include "transport/http/http_certificate.h"

namespace tidemill {

// What the files and variables that a configuration names held at one moment.
struct Credentials {
  // InvalidArgument if one cannot be read or used.
  static absl::StatusOr<Credentials> Read(const Config& config);

  Access access;
  TlsText tls;
  HttpCertificate https;     // null without `https`
  std::string broker_login;  // only to tell whether it has changed
};

// A configuration that is ready for use.
struct Setup {
  std::string text;
  Config config;  // with the bounds of `memory`
  MemoryPlan memory;
  Credentials credentials;
};

// Gives each model the part of the devices that one worker of a cluster has. It must precede the plan of memory.
void ShareAmongWorkers(Config& config, const ClusterOptions& worker);

// The checkpoint that a model would start from, if it has one. It reads only headers, and takes no lock.
std::optional<Checkpoint> NewestCheckpoint(const StoreOptions& store, const std::string& model);

// InvalidArgument, with what to do, if a model of `options` cannot carry on from state that was `stored` so.
absl::Status CheckFit(const Compatibility& stored, const LearnerOptions& options);

}  // namespace tidemill
