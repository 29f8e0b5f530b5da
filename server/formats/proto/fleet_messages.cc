#include "formats/proto/fleet_messages.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "formats/proto/protobuf.h"

namespace tidemill {
namespace {

template <typename Field>
auto ListOf(const Field& field) {
  return std::vector<typename Field::value_type>(field.begin(), field.end());
}

void FillList(const auto& list, auto* field) { field->Add(list.begin(), list.end()); }

void WriteSummary(const DeviceSummary& summary, v1::DeviceSummary& out) {
  out.set_device(WireText(summary.device));
  if (summary.last_seen != kNoTime) out.set_last_seen_unix_nano(summary.last_seen);
  out.set_spacing_nanos(summary.spacing);
  if (std::isfinite(summary.error)) out.set_error(summary.error);
  if (std::isfinite(summary.mae_ratio)) out.set_mae_ratio(summary.mae_ratio);
  if (std::isfinite(summary.anomaly)) out.set_anomaly(summary.anomaly);
  out.set_open_incidents(summary.open_incidents);
}

DeviceSummary ReadSummary(const v1::DeviceSummary& in) {
  return {.device = in.device(),
          .last_seen = in.has_last_seen_unix_nano() ? in.last_seen_unix_nano() : kNoTime,
          .spacing = in.spacing_nanos(),
          .error = in.has_error() ? in.error() : kMissing,
          .mae_ratio = in.has_mae_ratio() ? in.mae_ratio() : kMissing,
          .anomaly = in.has_anomaly() ? in.anomaly() : kMissing,
          .open_incidents = in.open_incidents()};
}

void WritePaging(const DevicePage& page, auto& out) {
  out.set_total(page.total);
  out.set_next_page_token(page.next_page_token);
  for (const std::string& name : page.unknown) out.add_unknown(WireText(name));
  FillList(page.absent_workers, out.mutable_absent_workers());
}

void ReadPaging(const auto& response, DevicePage& pages) {
  pages.total = response.total();
  pages.next_page_token = response.next_page_token();
  pages.unknown = ListOf(response.unknown());
  for (const int32_t worker : response.absent_workers()) {
    if (std::ranges::count(pages.absent_workers, worker) == 0) pages.absent_workers.push_back(worker);
  }
}

}  // namespace

DeviceSelection FromProto(const v1::DeviceSelection& selection) {
  DeviceSelection out{.names = ListOf(selection.names()),
                      .pattern = selection.pattern(),
                      .search = selection.search(),
                      .with_incidents = selection.with_incidents()};
  if (selection.has_seen_since_unix_nano()) out.seen_since = selection.seen_since_unix_nano();
  if (selection.has_not_seen_since_unix_nano()) out.not_seen_since = selection.not_seen_since_unix_nano();
  return out;
}

void ToProto(const Schema& schema, const DevicePage& page, v1::ListDevicesResponse& out) {
  out.set_model(schema.model);
  for (const DeviceSummary& summary : page.devices) WriteSummary(summary, *out.add_devices());
  WritePaging(page, out);
}

void ToProto(const Schema& schema, const DevicePage& page, v1::GetForecastsResponse& out) {
  ToProto(schema, *out.mutable_batch()->mutable_schema());
  for (const Result& result : page.results) ToProto(schema, result, *out.mutable_batch()->add_results());
  WritePaging(page, out);
}

void ToProto(const Schema& schema, const ForecastSum& sum, v1::SumForecastsResponse& out) {
  ToProto(schema, *out.mutable_schema());
  FillList(sum.times, out.mutable_forecast_times_unix_nano());
  FillList(sum.counts, out.mutable_counts());
  FillList(sum.values, out.mutable_forecast());
  FillList(sum.lower, out.mutable_lower());
  FillList(sum.upper, out.mutable_upper());
  FillList(sum.independent_lower, out.mutable_independent_lower());
  FillList(sum.independent_upper, out.mutable_independent_upper());
  out.set_devices(sum.devices);
  out.set_stale(sum.stale);
  out.set_left_out_count(sum.left_out_count);
  for (const auto& [device, reason] : sum.left_out) {
    v1::LeftOutDevice& left_out = *out.add_left_out();
    left_out.set_device(WireText(device));
    left_out.set_reason(WireText(reason));
  }
  FillList(sum.absent_workers, out.mutable_absent_workers());
}

void ToProto(const Schema& schema, const DeviceDetail& detail, v1::InspectDeviceResponse& out) {
  ToProto(schema, *out.mutable_schema());
  WriteSummary(detail.summary, *out.mutable_summary());
  if (detail.latest) ToProto(schema, *detail.latest, *out.mutable_latest());
  v1::DeviceHistory& history = *out.mutable_history();
  history.set_step_nanos(detail.history.step);
  FillList(detail.history.times, history.mutable_times_unix_nano());
  FillList(detail.history.values, history.mutable_values());
}

void AddPage(const v1::ListDevicesResponse& response, DevicePage& pages) {
  for (const v1::DeviceSummary& summary : response.devices()) pages.devices.push_back(ReadSummary(summary));
  ReadPaging(response, pages);
}

void AddPage(const v1::GetForecastsResponse& response, DevicePage& pages) {
  const Schema schema = FromProto(response.batch().schema());
  for (const v1::Result& result : response.batch().results()) FromProto(schema, result, pages.results.emplace_back());
  ReadPaging(response, pages);
}

ForecastSum FromProto(const v1::SumForecastsResponse& response) {
  ForecastSum sum{.times = ListOf(response.forecast_times_unix_nano()),
                  .counts = ListOf(response.counts()),
                  .values = ListOf(response.forecast()),
                  .lower = ListOf(response.lower()),
                  .upper = ListOf(response.upper()),
                  .independent_lower = ListOf(response.independent_lower()),
                  .independent_upper = ListOf(response.independent_upper()),
                  .devices = response.devices(),
                  .stale = response.stale(),
                  .left_out_count = response.left_out_count(),
                  .absent_workers = ListOf(response.absent_workers())};
  const size_t size = sum.times.size() * response.schema().targets_size();
  sum.counts.resize(size);
  for (auto* list : {&sum.values, &sum.lower, &sum.upper, &sum.independent_lower, &sum.independent_upper})
    list->resize(size, kMissing);
  for (const v1::LeftOutDevice& each : response.left_out()) sum.left_out.push_back({each.device(), each.reason()});
  return sum;
}

DeviceDetail FromProto(const v1::InspectDeviceResponse& response) {
  const v1::DeviceHistory& history = response.history();
  DeviceDetail detail{.summary = ReadSummary(response.summary()),
                      .history = {history.step_nanos(), ListOf(history.times_unix_nano()), ListOf(history.values())}};
  detail.history.values.resize(detail.history.times.size() * response.schema().targets_size(), kMissing);
  if (response.has_latest()) FromProto(FromProto(response.schema()), response.latest(), detail.latest.emplace());
  return detail;
}

}  // namespace tidemill
