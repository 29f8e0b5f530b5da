#pragma once

#include <grpcpp/impl/codegen/service_type.h>

#include <memory>

#include "transport/reloading.h"
#include "transport/service_state.h"

namespace tidemill {

// tidemill.v1.ConfigurationService. Both must outlive it.
std::unique_ptr<grpc::Service> MakeConfigurationService(ServiceState& state, Reloading& reloading);

}  // namespace tidemill
