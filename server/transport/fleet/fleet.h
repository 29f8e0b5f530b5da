// A model's devices, as every transport asks about them. In a cluster these cover all workers.
//
// None waits. `done` is called once, perhaps before the call returns and on any thread, and must not block. The model
// must last until then. Bad queries are InvalidArgument, and with too many under way the error is ResourceExhausted.
// Deleting needs the role `admin` and the rest `read`, which is for the caller to check.
#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <string>
#include <string_view>

#include "base/fleet.h"

namespace tidemill {

class Model;

template <typename Answer>
using FleetCallback = std::function<void(absl::StatusOr<Answer>)>;

// From one of kDeviceOrderNames. An empty one is "name".
absl::StatusOr<DeviceOrder> ParseDeviceOrder(std::string_view name);

void ListDevices(Model& model, DeviceQuery query, FleetCallback<DevicePage> done);
// The same for the devices that have a result, with what Predict gives for each. Pages of large results are shorter.
void ReadForecasts(Model& model, DeviceQuery query, FleetCallback<DevicePage> done);
void SumForecasts(Model& model, SumQuery query, FleetCallback<ForecastSum> done);
// These two are NotFound for an unknown device.
void InspectDevice(Model& model, std::string device, FleetCallback<DeviceDetail> done);
void DeleteDevice(Model& model, std::string device, std::function<void(absl::Status)> done);

}  // namespace tidemill
