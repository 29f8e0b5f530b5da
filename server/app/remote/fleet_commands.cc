#include "app/remote/fleet_commands.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <fmt/format.h>

#include <algorithm>

#include "app/remote/fleet_tables.h"
#include "app/remote/remote.h"
#include "base/log.h"
#include "base/status.h"
#include "formats/proto/fleet_messages.h"
#include "formats/proto/protobuf.h"
#include "formats/results/fleet_json.h"
#include "formats/results/result_file.h"
#include "formats/text/early_number.h"
#include "formats/text/time_text.h"

namespace tidemill {
namespace {

absl::StatusOr<Nanos> SeenTime(const char* flag, const std::string& text, const Remote& remote) {
  TIDEMILL_ASSIGN_OR_RETURN(const Nanos time, TimeOrAgo(flag, text, remote.source));
  if (!IsEarlyNumber(text, time)) return time;
  return absl::InvalidArgumentError(
      fmt::format("{} {} needs a unit, as in 2h; or give a time in ISO 8601", flag, Quoted(text)));
}

absl::Status WriteSelection(const FleetArgs& args, const Remote& remote, v1::DeviceSelection& out) {
  out.mutable_names()->Add(args.names.begin(), args.names.end());
  out.set_pattern(args.pattern);
  out.set_search(args.search);
  out.set_with_incidents(args.with_incidents);
  if (!args.seen_since.empty()) {
    TIDEMILL_ASSIGN_OR_RETURN(const Nanos time, SeenTime("--seen-since", args.seen_since, remote));
    out.set_seen_since_unix_nano(time);
  }
  if (!args.not_seen_since.empty()) {
    TIDEMILL_ASSIGN_OR_RETURN(const Nanos time, SeenTime("--not-seen-since", args.not_seen_since, remote));
    out.set_not_seen_since_unix_nano(time);
  }
  return absl::OkStatus();
}

// Adds as many pages to `pages` as --count takes, and returns the last.
template <typename Request, typename Response>
absl::StatusOr<Response> FetchPages(const FleetArgs& args, const Remote& remote,
                                    absl::StatusOr<Response> (client::Client::*call)(const Request&) const,
                                    DevicePage& pages) {
  Request request;
  request.set_model(remote.model);
  TIDEMILL_RETURN_IF_ERROR(WriteSelection(args, remote, *request.mutable_selection()));
  request.set_order(
      static_cast<v1::DeviceOrder>(1 + (std::ranges::find(kDeviceOrderNames, args.order) - kDeviceOrderNames.begin())));
  request.set_reverse(args.reverse);
  request.set_page_token(args.page_token);
  const uint64_t most = args.count == 0 ? UINT64_MAX : args.count;
  const auto fetched = [&] { return pages.devices.size() + pages.results.size(); };
  for (;;) {
    request.set_page_size(std::min<uint64_t>(most - fetched(), DeviceQuery::kLargestPage));
    TIDEMILL_ASSIGN_OR_RETURN(Response response, (*remote.client.*call)(request));
    AddPage(response, pages);
    if (fetched() >= most || pages.next_page_token.empty()) return response;
    request.set_page_token(pages.next_page_token);
  }
}

// What there is has been printed, and a script must not take it for the whole.
absl::Status CheckNobodyAbsent(const std::vector<int32_t>& workers) {
  if (workers.empty()) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat("this leaves out the devices of ",
                                             workers.size() == 1 ? "worker " : "workers ", absl::StrJoin(workers, ", "),
                                             ", which may be away or catching up"));
}

absl::Status PrintPages(const FleetArgs& args, const DevicePage& pages, const std::string& text) {
  TIDEMILL_RETURN_IF_ERROR(Print(text));
  if (!args.json && !pages.next_page_token.empty()) {
    fmt::print(stderr, "{} of {} devices; --count 0 gives them all, and --page-token {} the next\n",
               Grouped(pages.devices.size() + pages.results.size()), Grouped(pages.total), pages.next_page_token);
  }
  TIDEMILL_RETURN_IF_ERROR(CheckNobodyAbsent(pages.absent_workers));
  if (pages.unknown.empty()) return absl::OkStatus();
  const auto quote = [](std::string* out, const std::string& name) { *out += Quoted(name); };
  return absl::NotFoundError("the model has nothing of " + absl::StrJoin(pages.unknown, ", ", quote));
}

std::string SumNotes(const ForecastSum& sum) {
  std::string text = fmt::format("devices in the sum: {}; stale: {}; left out: {}\n", Grouped(sum.devices),
                                 Grouped(sum.stale), Grouped(sum.left_out_count));
  for (const auto& [device, reason] : sum.left_out) text += fmt::format("  {}: {}\n", Shown(device), Shown(reason));
  if (std::ranges::any_of(sum.counts, [&](uint64_t count) { return count < sum.devices; }))
    text += "not every device counts at every time; --step and --seen-since line them up\n";
  return text;
}

}  // namespace

absl::Status RunDevices(const FleetArgs& args) {
  TIDEMILL_ASSIGN_OR_RETURN(const Remote remote, Remote::Open(args));
  DevicePage pages;
  TIDEMILL_ASSIGN_OR_RETURN(const auto last, FetchPages(args, remote, &client::Client::ListDevices, pages));
  std::string text;
  if (args.json) {
    AppendDevicesJson({.model = last.model()}, pages, text);
    text += '\n';
  } else {
    text = pages.devices.empty() && !args.csv ? "no devices\n" : DevicesTable(pages.devices, args.csv);
  }
  return PrintPages(args, pages, text);
}

absl::Status RunForecasts(const FleetArgs& args) {
  TIDEMILL_ASSIGN_OR_RETURN(const Remote remote, Remote::Open(args));
  DevicePage pages;
  TIDEMILL_ASSIGN_OR_RETURN(const auto last, FetchPages(args, remote, &client::Client::GetForecasts, pages));
  const Schema schema = FromProto(last.batch().schema());
  std::string text;
  if (args.json) {
    AppendForecastsJson(schema, pages, text);
    text += '\n';
  } else if (args.csv) {
    const ResultFile file(schema, /*resampled=*/false, "", "csv");
    text = file.Header();
    for (const Result& result : pages.results) file.Append(result, text);
  } else {
    for (const Result& result : pages.results) text += ResultTable(schema, result);
    if (text.empty()) text = "no devices\n";
  }
  return PrintPages(args, pages, text);
}

absl::Status RunSum(const FleetArgs& args) {
  TIDEMILL_ASSIGN_OR_RETURN(const Remote remote, Remote::Open(args));
  v1::SumForecastsRequest request;
  request.set_model(remote.model);
  TIDEMILL_RETURN_IF_ERROR(WriteSelection(args, remote, *request.mutable_selection()));
  if (!args.step.empty()) {
    const absl::StatusOr<Nanos> step = ParseDuration(args.step);
    if (!step.ok()) return absl::InvalidArgumentError("--step: " + Message(step.status()));
    request.set_step_nanos(*step);
  }
  TIDEMILL_ASSIGN_OR_RETURN(const v1::SumForecastsResponse response, remote.client->SumForecasts(request));
  const Schema schema = FromProto(response.schema());
  const ForecastSum sum = FromProto(response);
  std::string text;
  if (args.json) AppendJson(schema, sum, text);
  TIDEMILL_RETURN_IF_ERROR(Print(args.json ? text + "\n" : SumTable(schema, sum, args.csv)));
  if (!args.json) fmt::print(stderr, "{}", SumNotes(sum));
  TIDEMILL_RETURN_IF_ERROR(CheckNobodyAbsent(sum.absent_workers));
  if (args.names.empty() || sum.left_out_count == 0) return absl::OkStatus();
  return absl::NotFoundError(absl::StrCat("the sum lacks ", sum.left_out_count, " of the devices that were named"));
}

absl::Status RunInspect(const OneDeviceArgs& args) {
  TIDEMILL_ASSIGN_OR_RETURN(const Remote remote, Remote::Open(args));
  v1::InspectDeviceRequest request;
  request.set_model(remote.model);
  request.set_device(args.device);
  TIDEMILL_ASSIGN_OR_RETURN(const v1::InspectDeviceResponse response, remote.client->InspectDevice(request));
  const Schema schema = FromProto(response.schema());
  const DeviceDetail detail = FromProto(response);
  if (!args.json) return Print(args.csv ? HistoryCsv(schema, detail.history) : DetailText(schema, detail));
  std::string text;
  AppendJson(schema, detail, text);
  return Print(text + "\n");
}

absl::Status RunDelete(const OneDeviceArgs& args) {
  TIDEMILL_ASSIGN_OR_RETURN(const Remote remote, Remote::Open(args));
  return remote.client->DeleteDevice(remote.model, args.device);
}

}  // namespace tidemill
