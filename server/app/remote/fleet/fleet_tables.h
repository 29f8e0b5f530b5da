// Answers about devices, for a terminal or as CSV.
#pragma once

#include <span>
#include <string>

#include "base/fleet.h"
#include "base/schema.h"

namespace tidemill {

std::string DevicesTable(std::span<const DeviceSummary> devices, bool csv);
std::string SumTable(const Schema& schema, const ForecastSum& sum, bool csv);
std::string HistoryCsv(const Schema& schema, const DeviceHistory& history);
// Its summary, its latest result, and its history day by day.
std::string DetailText(const Schema& schema, const DeviceDetail& detail);

}  // namespace tidemill
