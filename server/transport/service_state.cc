#include "transport/service_state.h"

#include <absl/strings/str_cat.h>

#include "base/status.h"

namespace tidemill {

absl::StatusOr<HeldModel> ServiceState::Find(const std::string& name) {
  absl::StatusOr<HeldModel> found = models_.Find(name);
  if (found.ok() || absl::IsUnavailable(found.status())) return found;
  return Refuse(RequestError::kUnknownModel, found.status());
}

Access ServiceState::access() const {
  const std::lock_guard lock(access_mutex_);
  return access_;
}

void ServiceState::SetAccess(Access access) {
  const std::lock_guard lock(access_mutex_);
  access_ = std::move(access);
}

absl::Status ServiceState::Authorize(std::string_view authorization, uint8_t roles) {
  absl::Status allowed = access().Check(authorization, roles);
  return allowed.ok() ? allowed : Refuse(RequestError::kDenied, std::move(allowed));
}

std::optional<BrokerStatus> ServiceState::broker() const {
  if (!broker_) return std::nullopt;
  return broker_();
}

absl::Status ServiceState::Ready() const {
  if (stopping_) return absl::UnavailableError("the service is stopping");
  for (const HeldModel& served : models()) {
    const ModelStatus status = served->model->status();
    if (status.cluster && !status.cluster->connected) return absl::UnavailableError("not connected to NATS");
    if (status.cluster && !status.cluster->obstacle.empty()) return absl::UnavailableError(status.cluster->obstacle);
    const std::string why = !status.failure.empty()           ? "failed: " + status.failure
                            : !status.storage.refusal.empty() ? "takes no samples: " + status.storage.refusal
                            : status.storage.recovering       ? "is recovering from its journal"
                            : broker_ && !served->model->open_to_broker() ? "has a backlog of `max_backlog`"
                                                                          : "";
    if (!why.empty())
      return absl::UnavailableError(absl::StrCat("model ", Quoted(served->model->schema().model), " ", why));
  }
  if (broker_ && !broker_().connected) return absl::UnavailableError("not connected to the MQTT broker");
  return absl::OkStatus();
}

absl::Status ServiceState::Refuse(absl::Status status) {
  const RequestError cause = absl::IsNotFound(status)            ? RequestError::kUnknownDevice
                             : absl::IsInvalidArgument(status)   ? RequestError::kInvalid
                             : absl::IsResourceExhausted(status) ? RequestError::kOverloaded
                                                                 : RequestError::kUnavailable;
  return Refuse(cause, std::move(status));
}

absl::Status ServiceState::Refuse(RequestError cause, absl::Status status) {
  ++request_errors[static_cast<size_t>(cause)];
  log_(Severity::kWarning, [&] { return absl::StrCat("refused a request: ", status.message()); });
  return status;
}

}  // namespace tidemill
