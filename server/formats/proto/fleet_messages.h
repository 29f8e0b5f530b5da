// Between the messages of FleetService and the service's own types.
#pragma once

#include "base/fleet.h"
#include "base/schema.h"
#include "tidemill/v1/fleet.pb.h"

namespace tidemill {

// What the service does. `out` must be clear.
DeviceSelection FromProto(const v1::DeviceSelection& selection);
void ToProto(const Schema& schema, const DevicePage& page, v1::ListDevicesResponse& out);
void ToProto(const Schema& schema, const DevicePage& page, v1::GetForecastsResponse& out);
void ToProto(const Schema& schema, const ForecastSum& sum, v1::SumForecastsResponse& out);
void ToProto(const Schema& schema, const DeviceDetail& detail, v1::InspectDeviceResponse& out);

// What a client does.
// These two add a page to those before it.
void AddPage(const v1::ListDevicesResponse& response, DevicePage& pages);
void AddPage(const v1::GetForecastsResponse& response, DevicePage& pages);
ForecastSum FromProto(const v1::SumForecastsResponse& response);
DeviceDetail FromProto(const v1::InspectDeviceResponse& response);

}  // namespace tidemill
