#pragma once

#include <grpcpp/impl/service_type.h>

#include <memory>

#include "transport/service_state.h"

namespace tidemill {

inline constexpr const char* kIncidentServiceName = "tidemill.v1.IncidentService";

// Its calls end when the models' desks answer, which those do at the latest when they stop.
std::unique_ptr<grpc::Service> MakeIncidentService(ServiceState& state);

}  // namespace tidemill
