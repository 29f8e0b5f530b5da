#pragma once

#include <grpcpp/impl/service_type.h>

#include <memory>

#include "incidents/stored.h"
#include "tidemill/v1/incident.pb.h"
#include "transport/service_state.h"

namespace tidemill {

inline constexpr const char* kIncidentServiceName = "tidemill.v1.IncidentService";

// Its calls end when the models' desks answer, which those do at the latest when they stop.
std::unique_ptr<grpc::Service> MakeIncidentService(ServiceState& state);

// The rest is shared with the HTTP API.

void Describe(const StoredIncident& incident, v1::Incident& out);
void Describe(const Silence& silence, v1::Silence& out);
// FailedPrecondition for a model that has none.
absl::StatusOr<IncidentDesk*> DeskOf(const ServedModel& served);
// As ServiceState::Refuse, but what is not found here is no device.
absl::Status RefuseAtDesk(ServiceState& state, const absl::Status& status);

}  // namespace tidemill
