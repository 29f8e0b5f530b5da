#pragma once

#include <absl/status/statusor.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/log.h"
#include "transport/auth/access.h"
#include "transport/databases/sink_status.h"
#include "transport/model_set.h"
#include "transport/request_room.h"
#include "transport/served_model.h"
#include "transport/traffic_limits.h"

namespace tidemill {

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

  // Of a model whose format has sessions.
  struct Decoding {
    std::string model;
    uint64_t gaps = 0, requests = 0;
  };
  std::vector<Decoding> decoding;
};

// Why a request failed as a whole.
enum class RequestError { kMalformed, kUnknownModel, kUnknownDevice, kInvalid, kOverloaded, kUnavailable, kDenied };
inline constexpr std::array kRequestErrorNames = {"malformed",  "unknown_model", "unknown_device", "invalid",
                                                  "overloaded", "unavailable",   "denied"};

// What the transports share. Thread-safe once the broker, if there is one, is set.
class ServiceState {
 public:
  explicit ServiceState(const std::vector<ServedModel>& models, Access access = {}, const TrafficLimits& limits = {})
      : models_(models), access_(std::move(access)), limits_(limits) {}

  void SetBroker(std::function<BrokerStatus()> broker) { broker_ = std::move(broker); }
  // Before the transports start. It is called on any thread.
  void SetSinks(std::function<std::vector<SinkStatus>()> sinks) { sinks_ = std::move(sinks); }
  void SetStopping() { stopping_ = true; }

  // A reload changes the set of models at any time, so keep no pointer to one without its HeldModel. This leaves out
  // those that a reload is changing just now.
  std::vector<HeldModel> models() const { return models_.All(); }
  // Calls `use` with an absl::StatusOr<HeldModel>: the model called `name`, or with an empty name the only one. That is
  // at once, unless a reload is changing the model: then it is afterwards, on the reload's thread. So `use` must own
  // what it captures, and should not block. A failure is counted.
  template <typename Use>
  void WithModel(const std::string& name, Use use) {
    absl::StatusOr<HeldModel> found = Find(name);
    if (!absl::IsUnavailable(found.status())) return use(std::move(found));
    WhenSettled([this, name, use = std::move(use)]() mutable { WithModel(name, std::move(use)); });
  }
  // The two steps of that. Find is Unavailable, which is not counted, just where WithModel would wait.
  absl::StatusOr<HeldModel> Find(const std::string& name);
  void WhenSettled(std::function<void()> then) { models_.WhenSettled(std::move(then)); }
  // For whoever changes it.
  ModelSet& model_set() { return models_; }

  // As Access::Check. A failure is counted.
  absl::Status Authorize(std::string_view authorization, uint8_t roles);

  // A reload replaces the tokens, so ask anew for each request, also whether there are any.
  Access access() const;
  void SetAccess(Access access);
  const TrafficLimits& limits() const { return limits_; }
  RequestRoom& room() { return room_; }

  std::optional<BrokerStatus> broker() const;
  std::vector<SinkStatus> sinks() const { return sinks_ ? sinks_() : std::vector<SinkStatus>(); }
  // Otherwise, why no work should be sent here now.
  absl::Status Ready() const;
  double uptime_seconds() const { return ToSeconds(SteadyTime() - started_); }

  // Count and log a failed request, and give `status` back. The first tells the cause from the code.
  absl::Status Refuse(absl::Status status);
  absl::Status Refuse(RequestError cause, absl::Status status);

  std::array<std::atomic<uint64_t>, kRequestErrorNames.size()> request_errors = {};  // by RequestError
  std::atomic<uint64_t> watch_skipped = 0;  // results that Watch clients were too slow for
  std::atomic<uint64_t> reloads_applied = 0, reloads_refused = 0;
  std::atomic<bool> last_reload_applied = true;
  std::atomic<Nanos> configured_at = WallTime();  // by the start, or by the last reload that was applied

 private:
  ModelSet models_;
  mutable std::mutex access_mutex_;
  Access access_;
  const TrafficLimits limits_;
  RequestRoom room_{limits_.unanswered_bytes};
  const Nanos started_ = SteadyTime();
  std::function<BrokerStatus()> broker_;
  std::function<std::vector<SinkStatus>()> sinks_;
  std::atomic<bool> stopping_ = false;
  LimitedLog log_;
};

}  // namespace tidemill
