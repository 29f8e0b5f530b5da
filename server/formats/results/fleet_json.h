// Answers about devices, as the command line and HTTP give them. Each appends one JSON object, with no line end.
// A figure that is not known is null.
#pragma once

#include <string>

#include "base/fleet.h"
#include "base/schema.h"

namespace tidemill {

// {"model", "devices": [{"device", "last_seen", "spacing_seconds", "error", "mae_ratio", "anomaly", "open_incidents"}],
//  "total", "next_page_token", "unknown": [], "absent_workers": []}
void AppendDevicesJson(const Schema& schema, const DevicePage& page, std::string& out);

// The same with "results", each as a result's JSON, in place of "devices".
void AppendForecastsJson(const Schema& schema, const DevicePage& page, std::string& out);

// {"model", the keys of one of "devices", "latest": a result or null,
//  "history": {"step_seconds", "times": [], "values": {TARGET: []}}}
void AppendJson(const Schema& schema, const DeviceDetail& detail, std::string& out);

// {"model", "forecast_times": [],
//  "sum": {TARGET: {"devices": [], "value": [], "lower": [], "upper": [], "independent_lower": [],
//                   "independent_upper": []}},
//  "devices", "stale", "left_out_count", "left_out": [{"device", "reason"}], "absent_workers": []}
void AppendJson(const Schema& schema, const ForecastSum& sum, std::string& out);

}  // namespace tidemill
