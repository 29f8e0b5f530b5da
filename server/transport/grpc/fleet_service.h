#pragma once

#include <grpcpp/impl/service_type.h>

#include <memory>

#include "transport/grpc/request_reader.h"
#include "transport/service_state.h"

namespace tidemill {

inline constexpr const char* kFleetServiceName = "tidemill.v1.FleetService";

// Both must outlive it.
std::unique_ptr<grpc::Service> MakeFleetService(ServiceState& state, RequestReader& reader);

}  // namespace tidemill
