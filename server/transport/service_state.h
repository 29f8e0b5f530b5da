#pragma once

#include <absl/status/statusor.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/log.h"
#include "formats/source_options.h"
#include "pipeline/model.h"
#include "transport/auth/access.h"
#include "transport/traffic_limits.h"

namespace tidemill {

class IncidentDesk;
class UnsentAlerts;

struct ServedModel {
  Model* model;  // outlives the transports
  SourceOptions source;
  OutputOptions output;
  bool resampled = false;
  std::string folder;  // for a transport's own files; empty if nothing is stored
  ModelTraffic traffic;
  // Either may be null. They outlive the transports.
  IncidentDesk* incidents = nullptr;
  UnsentAlerts* unsent_alerts = nullptr;
};

// Counts are since the service started.
struct BrokerStatus {
  std::string url;
  bool connected = false;  // subscribed and able to publish
  uint64_t disconnects = 0;
  uint64_t received = 0;
  uint64_t ignored = 0;  // of those received
  uint64_t published = 0;
  uint64_t outbox_depth = 0;
  uint64_t outbox_dropped = 0;
  uint64_t refused = 0;
  uint64_t sessions_lost = 0;
};

// Why a request failed as a whole.
enum class RequestError { kMalformed, kUnknownModel, kUnknownDevice, kInvalid, kOverloaded, kUnavailable, kDenied };
inline constexpr std::array kRequestErrorNames = {"malformed",  "unknown_model", "unknown_device", "invalid",
                                                  "overloaded", "unavailable",   "denied"};

// What the transports share. Thread-safe once the broker, if there is one, is set.
class ServiceState {
 public:
  explicit ServiceState(std::vector<ServedModel> models, Access access = {}, const TrafficLimits& limits = {})
      : models_(std::move(models)), access_(std::move(access)), limits_(limits) {}

  void SetBroker(std::function<BrokerStatus()> broker) { broker_ = std::move(broker); }
  void SetStopping() { stopping_ = true; }

  const std::vector<ServedModel>& models() const { return models_; }
  // The model called `name`, or with an empty name the only one. A failure is counted.
  absl::StatusOr<Model*> Find(const std::string& name);

  // As Access::Check. A failure is counted.
  absl::Status Authorize(std::string_view authorization, uint8_t roles);

  const Access& access() const { return access_; }
  const TrafficLimits& limits() const { return limits_; }

  std::optional<BrokerStatus> broker() const;
  // Otherwise, why no work should be sent here now.
  absl::Status Ready() const;
  double uptime_seconds() const { return ToSeconds(SteadyTime() - started_); }

  // Count and log a failed request, and give `status` back. The first tells the cause from the code.
  absl::Status Refuse(absl::Status status);
  absl::Status Refuse(RequestError cause, absl::Status status);

  std::array<std::atomic<uint64_t>, kRequestErrorNames.size()> request_errors = {};  // by RequestError
  std::atomic<uint64_t> watch_skipped = 0;  // results that Watch clients were too slow for

 private:
  const std::vector<ServedModel> models_;
  const Access access_;
  const TrafficLimits limits_;
  const Nanos started_ = SteadyTime();
  std::function<BrokerStatus()> broker_;
  std::atomic<bool> stopping_ = false;
  LimitedLog log_;
};

}  // namespace tidemill
