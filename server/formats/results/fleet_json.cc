#include "formats/results/fleet_json.h"

#include <span>
#include <string_view>

#include "formats/results/result_json.h"
#include "formats/text/json_text.h"

namespace tidemill {
namespace {

void PutValue(std::string_view key, auto append, const auto& value, std::string& out) {
  AppendJsonKey(key, out);
  append(value, out);
}

void PutList(std::string_view key, auto append, const auto& items, std::string& out) {
  AppendJsonKey(key, out);
  out += '[';
  for (const auto& item : items) {
    if (out.back() != '[') out += ',';
    append(item, out);
  }
  out += ']';
}

// Unlike a double, it is never written with an exponent.
void AppendWhole(uint64_t number, std::string& out) { out += std::to_string(number); }

void AppendLength(Nanos length, std::string& out) { AppendJsonNumber(length > 0 ? ToSeconds(length) : kMissing, out); }

void OpenAnswer(const Schema& schema, std::string& out) {
  out += '{';
  PutValue("model", AppendJsonString, schema.model, out);
}

void PutSummary(const DeviceSummary& summary, std::string& out) {
  PutValue("device", AppendJsonString, summary.device, out);
  PutValue("last_seen", AppendJsonTime, summary.last_seen, out);
  PutValue("spacing_seconds", AppendLength, summary.spacing, out);
  PutValue("error", AppendJsonNumber, summary.error, out);
  PutValue("mae_ratio", AppendJsonNumber, summary.mae_ratio, out);
  PutValue("anomaly", AppendJsonNumber, summary.anomaly, out);
  PutValue("open_incidents", AppendWhole, summary.open_incidents, out);
}

void AppendSummary(const DeviceSummary& summary, std::string& out) {
  out += '{';
  PutSummary(summary, out);
  out += '}';
}

void AppendLeftOut(const ForecastSum::LeftOut& left_out, std::string& out) {
  out += '{';
  PutValue("device", AppendJsonString, left_out.device, out);
  PutValue("reason", AppendJsonString, left_out.reason, out);
  out += '}';
}

void ClosePage(const DevicePage& page, std::string& out) {
  PutValue("total", AppendWhole, page.total, out);
  PutValue("next_page_token", AppendJsonString, page.next_page_token, out);
  PutList("unknown", AppendJsonString, page.unknown, out);
  PutList("absent_workers", AppendWhole, page.absent_workers, out);
  out += '}';
}

}  // namespace

void AppendDevicesJson(const Schema& schema, const DevicePage& page, std::string& out) {
  OpenAnswer(schema, out);
  PutList("devices", AppendSummary, page.devices, out);
  ClosePage(page, out);
}

void AppendForecastsJson(const Schema& schema, const DevicePage& page, std::string& out) {
  OpenAnswer(schema, out);
  PutList(
      "results", [&](const Result& result, std::string& text) { AppendJson(schema, result, text); }, page.results, out);
  ClosePage(page, out);
}

void AppendJson(const Schema& schema, const DeviceDetail& detail, std::string& out) {
  OpenAnswer(schema, out);
  PutSummary(detail.summary, out);
  AppendJsonKey("latest", out);
  if (detail.latest) {
    AppendJson(schema, *detail.latest, out);
  } else {
    out += "null";
  }
  const auto& [step, times, values] = detail.history;
  out += ",\"history\":{";
  PutValue("step_seconds", AppendLength, step, out);
  PutList("times", AppendJsonTime, times, out);
  out += ",\"values\":{";
  for (size_t target = 0; target < schema.targets.size(); ++target)
    PutList(schema.targets[target], AppendJsonNumber, std::span(values).subspan(target * times.size(), times.size()),
            out);
  out += "}}}";
}

void AppendJson(const Schema& schema, const ForecastSum& sum, std::string& out) {
  OpenAnswer(schema, out);
  PutList("forecast_times", AppendJsonTime, sum.times, out);
  out += ",\"sum\":{";
  for (size_t target = 0; target < schema.targets.size(); ++target) {
    const auto own = [&](const auto& all) {
      return std::span(all).subspan(target * sum.times.size(), sum.times.size());
    };
    AppendJsonKey(schema.targets[target], out);
    out += '{';
    PutList("devices", AppendWhole, own(sum.counts), out);
    PutList("value", AppendJsonNumber, own(sum.values), out);
    PutList("lower", AppendJsonNumber, own(sum.lower), out);
    PutList("upper", AppendJsonNumber, own(sum.upper), out);
    PutList("independent_lower", AppendJsonNumber, own(sum.independent_lower), out);
    PutList("independent_upper", AppendJsonNumber, own(sum.independent_upper), out);
    out += '}';
  }
  out += '}';
  PutValue("devices", AppendWhole, sum.devices, out);
  PutValue("stale", AppendWhole, sum.stale, out);
  PutValue("left_out_count", AppendWhole, sum.left_out_count, out);
  PutList("left_out", AppendLeftOut, sum.left_out, out);
  PutList("absent_workers", AppendWhole, sum.absent_workers, out);
  out += '}';
}

}  // namespace tidemill
