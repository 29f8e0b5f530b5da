// The routes of the HTTP API that are about incidents and silences.
#include <absl/strings/str_replace.h>

#include <utility>

#include "base/status.h"
#include "formats/proto/message_json.h"
#include "formats/text/json_text.h"
#include "incidents/desk.h"
#include "transport/grpc/incident_service.h"
#include "transport/http/api/api_call.h"

namespace tidemill {
namespace {

// Each of these appends one of a desk's answers.

void AppendFromDesk(const std::string& model, const StoredIncident& incident, std::string& out) {
  v1::Incident message;
  Describe(incident, message);
  out += IncidentJson(model, message);
}

void AppendFromDesk(const std::string& /*model*/, const Silence& silence, std::string& out) {
  v1::Silence message;
  Describe(silence, message);
  out += SilenceJson(message);
}

void AppendFromDesk(const std::string& model, const IncidentPage& page, std::string& out) {
  out += '{';
  AppendJsonList("incidents", page.incidents.size(), out,
                 [&](size_t i) { AppendFromDesk(model, page.incidents[i], out); });
  AppendJsonKey("next_page_token", out);
  AppendJsonString(page.next_page_token, out);
  out += '}';
}

void AppendFromDesk(const std::string& model, const std::vector<Silence>& silences, std::string& out) {
  AppendObjectOfList("silences", silences.size(), out, [&](size_t i) { AppendFromDesk(model, silences[i], out); });
}

// Calls `ask(desk, done)`.
template <typename Value, typename Ask>
absl::Status AskDesk(const ApiCall& call, Ask ask, int status = 200) {
  TIDEMILL_ASSIGN_OR_RETURN(IncidentDesk* const desk, DeskOf(*call.held));
  ask(*desk, IncidentDesk::Done<Value>([call, status](const absl::StatusOr<Value>& value) {
    if (!value.ok()) return call.reply(ApiError(RefuseAtDesk(*call.state, value.status())));
    std::string json;
    AppendFromDesk(call.schema().model, *value, json);
    call.Answer(std::move(json), status);
  }));
  return absl::OkStatus();
}

// The pattern that only `device` fits.
std::string LiteralPattern(const std::string& device) {
  return absl::StrReplaceAll(device, {{"\\", "\\\\"}, {"*", "\\*"}, {"?", "\\?"}, {"[", "\\["}});
}

absl::Status GetIncidents(const HttpRequest& /*request*/, ApiArguments& query, const ApiCall& call) {
  IncidentQuery wanted{.id = query.FilledText("incident", "an id"),
                       .devices = query.FilledText("pattern", "a pattern"),
                       .kind = query.Text("kind"),
                       .unacknowledged_only = query.Flag("unacknowledged"),
                       .since = query.Time("since"),
                       .until = query.Time("until", kNever),
                       .page_size = query.Count("page_size"),
                       .page_token = query.Text("page_token")};
  if (!query.List("device").empty()) {
    if (!wanted.devices.empty()) query.Refuse("pattern", "left out where there is a `device`");
    wanted.devices = LiteralPattern(DeviceOrFleet(query.Text("device")));
  }
  if (const std::string state = query.Text("state"); !state.empty()) {
    if (state != "open" && state != "resolved") query.Refuse("state", "open or resolved");
    wanted.open = state == "open";
  }
  TIDEMILL_RETURN_IF_ERROR(query.status());
  return AskDesk<IncidentPage>(call, [&](IncidentDesk& desk, auto done) { desk.List(wanted, std::move(done)); });
}

Remark RemarkInBody(ApiArguments& body) { return {.by = body.Text("by"), .note = body.Text("note")}; }

template <auto Act>
absl::Status PostRemark(const HttpRequest& request, ApiArguments& /*query*/, const ApiCall& call) {
  TIDEMILL_ASSIGN_OR_RETURN(ApiArguments body, ApiArguments::OfBody(request.body, {"by", "note"}));
  return AskDesk<StoredIncident>(call, [&](IncidentDesk& desk, auto done) {
    (desk.*Act)(request.Level("incident"), RemarkInBody(body), std::move(done));
  });
}

absl::Status GetSilences(const HttpRequest& /*request*/, ApiArguments& /*query*/, const ApiCall& call) {
  return AskDesk<std::vector<Silence>>(call, [](IncidentDesk& desk, auto done) { desk.ListSilences(std::move(done)); });
}

absl::Status PostSilence(const HttpRequest& request, ApiArguments& /*query*/, const ApiCall& call) {
  TIDEMILL_ASSIGN_OR_RETURN(ApiArguments body,
                            ApiArguments::OfBody(request.body, {"devices", "seconds", "by", "note"}));
  const double seconds = body.Number("seconds");
  TIDEMILL_RETURN_IF_ERROR(body.status());
  const auto add = [&](IncidentDesk& desk, auto done) {
    desk.AddSilence(body.Text("devices"), seconds, RemarkInBody(body), std::move(done));
  };
  return AskDesk<Silence>(call, add, 201);
}

absl::Status DeleteSilence(const HttpRequest& request, ApiArguments& /*query*/, const ApiCall& call) {
  return AskDesk<Silence>(
      call, [&](IncidentDesk& desk, auto done) { desk.EndSilence(request.Level("silence"), std::move(done)); });
}

}  // namespace

std::vector<ApiRoute> IncidentRoutes() {
  const std::vector<std::string> filters = {"incident",       "device", "pattern", "state",     "kind",
                                            "unacknowledged", "since",  "until",   "page_size", "page_token"};
  return {
      {"GET", "/models/{model}/incidents", kRead | kRespond, GetIncidents, filters},
      {"POST", "/models/{model}/incidents/{incident}/acknowledge", kRespond, PostRemark<&IncidentDesk::Acknowledge>},
      {"POST", "/models/{model}/incidents/{incident}/mark-false", kRespond, PostRemark<&IncidentDesk::MarkFalse>},
      {"GET", "/models/{model}/silences", kRead | kRespond, GetSilences},
      {"POST", "/models/{model}/silences", kRespond, PostSilence},
      {"DELETE", "/models/{model}/silences/{silence}", kRespond, DeleteSilence}};
}

}  // namespace tidemill
