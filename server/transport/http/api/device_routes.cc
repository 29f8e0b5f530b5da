// The routes of the HTTP API that are about devices and their forecasts.
#include <utility>

#include "base/status.h"
#include "formats/results/fleet_json.h"
#include "formats/results/result_json.h"
#include "transport/fleet/fleet.h"
#include "transport/http/api/api_call.h"

namespace tidemill {
namespace {

constexpr auto kAppendAnswer = [](const Schema& schema, const auto& answer, std::string& out) {
  AppendJson(schema, answer, out);
};

DeviceSelection SelectionInQuery(ApiArguments& query) {
  return {.names = query.List("device"),
          .pattern = query.FilledText("pattern", "a pattern"),
          .search = query.Text("search"),
          .with_incidents = query.Flag("with_incidents"),
          .seen_since = query.Time("seen_since"),
          .not_seen_since = query.Time("not_seen_since")};
}

absl::StatusOr<DeviceQuery> PageInQuery(ApiArguments& query) {
  TIDEMILL_ASSIGN_OR_RETURN(const DeviceOrder order, ParseDeviceOrder(query.Text("order")));
  DeviceQuery page{.selection = SelectionInQuery(query),
                   .order = order,
                   .reverse = query.Flag("reverse"),
                   .page_size = query.Count("page_size"),
                   .page_token = query.Text("page_token")};
  TIDEMILL_RETURN_IF_ERROR(query.status());
  return page;
}

absl::Status GetDevices(const HttpRequest& /*request*/, ApiArguments& query, const ApiCall& call) {
  TIDEMILL_ASSIGN_OR_RETURN(DeviceQuery page, PageInQuery(query));
  ListDevices(call.model(), std::move(page), call.Answering<DevicePage>(AppendDevicesJson));
  return absl::OkStatus();
}

absl::Status GetForecasts(const HttpRequest& /*request*/, ApiArguments& query, const ApiCall& call) {
  TIDEMILL_ASSIGN_OR_RETURN(DeviceQuery page, PageInQuery(query));
  ReadForecasts(call.model(), std::move(page), call.Answering<DevicePage>(AppendForecastsJson));
  return absl::OkStatus();
}

absl::Status GetForecastSum(const HttpRequest& /*request*/, ApiArguments& query, const ApiCall& call) {
  SumQuery sum{.selection = SelectionInQuery(query), .step = query.Duration("step")};
  TIDEMILL_RETURN_IF_ERROR(query.status());
  SumForecasts(call.model(), std::move(sum), call.Answering<ForecastSum>(kAppendAnswer));
  return absl::OkStatus();
}

absl::Status GetDevice(const HttpRequest& request, ApiArguments& /*query*/, const ApiCall& call) {
  InspectDevice(call.model(), request.Level("device"), call.Answering<DeviceDetail>(kAppendAnswer));
  return absl::OkStatus();
}

absl::Status GetForecast(const HttpRequest& request, ApiArguments& /*query*/, const ApiCall& call) {
  call.model().Predict(request.Level("device"), {}, 0, {}, call.Answering<Result>(kAppendAnswer));
  return absl::OkStatus();
}

absl::Status DeleteOneDevice(const HttpRequest& request, ApiArguments& /*query*/, const ApiCall& call) {
  DeleteDevice(call.model(), request.Level("device"), [call](const absl::Status& deleted) {
    deleted.ok() ? call.reply({.status = 204}) : call.Fail(deleted);
  });
  return absl::OkStatus();
}

}  // namespace

std::vector<ApiRoute> DeviceRoutes() {
  const auto selection_and = [](std::vector<std::string> more) {
    more.insert(more.begin(), {"device", "pattern", "search", "with_incidents", "seen_since", "not_seen_since"});
    return more;
  };
  const std::vector<std::string> of_pages = selection_and({"order", "reverse", "page_size", "page_token"});
  return {{"GET", "/models/{model}/devices", kRead, GetDevices, of_pages},
          {"GET", "/models/{model}/devices/{device}", kRead, GetDevice},
          {"DELETE", "/models/{model}/devices/{device}", kAdmin, DeleteOneDevice},
          {"GET", "/models/{model}/devices/{device}/forecast", kRead, GetForecast},
          {"GET", "/models/{model}/forecasts", kRead, GetForecasts, of_pages},
          {"GET", "/models/{model}/forecasts/sum", kRead, GetForecastSum, selection_and({"step"})}};
}

}  // namespace tidemill
