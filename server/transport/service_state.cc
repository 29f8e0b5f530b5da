#include "transport/service_state.h"

#include <absl/strings/str_cat.h>

#include "base/status.h"

namespace tidemill {

absl::StatusOr<Model*> ServiceState::Find(const std::string& name) {
  if (name.empty() && models_.size() == 1) return models_[0].model;
  for (const ServedModel& served : models_) {
    if (served.model->schema().model == name) return served.model;
  }
  std::string known;
  for (const ServedModel& served : models_) {
    absl::StrAppend(&known, known.empty() ? "" : ", ", Quoted(served.model->schema().model));
  }
  return Refuse(RequestError::kUnknownModel,
                name.empty() ? absl::InvalidArgumentError(absl::StrCat("name a model; the service has ", known))
                             : absl::NotFoundError(
                                   absl::StrCat("there is no model ", Quoted(name), "; the service has ", known)));
}

absl::Status ServiceState::Authorize(std::string_view authorization, uint8_t roles) {
  absl::Status allowed = access_.Check(authorization, roles);
  return allowed.ok() ? allowed : Refuse(RequestError::kDenied, std::move(allowed));
}

std::optional<BrokerStatus> ServiceState::broker() const {
  if (!broker_) return std::nullopt;
  return broker_();
}

absl::Status ServiceState::Ready() const {
  if (stopping_) return absl::UnavailableError("the service is stopping");
  for (const ServedModel& served : models_) {
    const ModelStatus status = served.model->status();
    if (status.cluster && !status.cluster->connected) return absl::UnavailableError("not connected to NATS");
    if (status.cluster && !status.cluster->obstacle.empty()) return absl::UnavailableError(status.cluster->obstacle);
    const std::string why = !status.failure.empty()                      ? "failed: " + status.failure
                            : !status.storage.refusal.empty()            ? "takes no samples: " + status.storage.refusal
                            : status.storage.recovering                  ? "is recovering from its journal"
                            : broker_ && !served.model->open_to_broker() ? "has a backlog of `max_backlog`"
                                                                         : "";
    if (!why.empty())
      return absl::UnavailableError(absl::StrCat("model ", Quoted(served.model->schema().model), " ", why));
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
