#include "app/remote/incident_commands.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "app/remote/remote.h"
#include "base/log.h"
#include "base/status.h"
#include "formats/text/json_text.h"
#include "formats/text/text.h"
#include "formats/text/time_text.h"
#include "incidents/query.h"

namespace tidemill {
namespace {

std::string ToTheSecond(Nanos time) {
  std::string text;
  AppendTime(time / kSecond * kSecond, text);
  return text;
}

std::string RemarkText(std::string_view what, const v1::Remark& remark) {
  return fmt::format("; {}{}{}", what, remark.by().empty() ? "" : " by " + Shown(remark.by()),
                     remark.note().empty() ? "" : ": " + Shown(remark.note()));
}

std::string IncidentLines(const std::string& model, const v1::Incident& in, bool json) {
  if (json) return IncidentJson(model, in) + "\n";
  // An id is shown whole, since it has to be typed again.
  std::string id;
  AppendJsonString(in.id(), id);
  if (id == '"' + in.id() + '"') id = in.id();
  std::string text = fmt::format("{}  {}  {} on {}  {}", ToTheSecond(in.time_unix_nano()), id, Shown(in.kind()),
                                 in.device().empty() ? "the fleet" : Shown(in.device()),
                                 in.state() == v1::INCIDENT_STATE_OPEN ? "OPEN" : "resolved");
  if (in.has_resolved_unix_nano()) text += " at " + ToTheSecond(in.resolved_unix_nano());
  if (in.silenced()) text += "; silenced";
  if (in.has_acknowledged()) text += RemarkText("acknowledged", in.acknowledged());
  if (in.has_marked_false()) text += RemarkText("marked false", in.marked_false());
  std::string summary = in.summary();
  std::ranges::replace_if(summary, [](unsigned char byte) { return byte < ' ' || byte == 0x7f; }, '?');
  return text + "\n    " + summary + "\n";
}

std::string SilenceLine(const v1::Silence& in, bool json, std::string_view ends = "until") {
  if (!json) {
    return fmt::format("{}  {}  {} {}{}\n", Shown(in.id()), Shown(in.devices()), ends, ToTheSecond(in.ends_unix_nano()),
                       RemarkText("added at " + ToTheSecond(in.added().time_unix_nano()), in.added()));
  }
  return SilenceJson(in) + "\n";
}

template <typename Request, typename Args>
Request WithRemark(const Remote& remote, const Args& args) {
  Request request;
  request.set_model(remote.model);
  const char* const user = std::getenv("USER");
  request.set_by(args.by.empty() && user != nullptr && IsUtf8(user) ? user : args.by);
  request.set_note(args.note);
  return request;
}

template <typename Request, typename Response>
absl::Status ActOn(const RemarkArgs& args, absl::StatusOr<Response> (client::Client::*call)(const Request&) const) {
  TIDEMILL_ASSIGN_OR_RETURN(const Remote remote, Remote::Open(args));
  auto request = WithRemark<Request>(remote, args);
  request.set_id(args.id);
  TIDEMILL_ASSIGN_OR_RETURN(const Response response, (*remote.client.*call)(request));
  return Print(IncidentLines(response.model(), response.incident(), args.json));
}

}  // namespace

absl::Status RunIncidents(const IncidentsArgs& args) {
  TIDEMILL_ASSIGN_OR_RETURN(const Remote remote, Remote::Open(args));
  v1::ListIncidentsRequest request;
  request.set_model(remote.model);
  request.set_id(args.id);
  request.set_devices(args.devices);
  request.set_kind(args.kind);
  request.set_unacknowledged_only(args.unacknowledged);
  if (!args.state.empty())
    request.set_state(args.state == "open" ? v1::INCIDENT_STATE_OPEN : v1::INCIDENT_STATE_RESOLVED);
  if (!args.since.empty()) {
    TIDEMILL_ASSIGN_OR_RETURN(const Nanos since, TimeOrAgo("--since", args.since, remote.source));
    request.set_since_unix_nano(since);
  }
  if (!args.until.empty()) {
    TIDEMILL_ASSIGN_OR_RETURN(const Nanos until, TimeOrAgo("--until", args.until, remote.source));
    request.set_until_unix_nano(until);
  }
  const uint64_t most = args.count == 0 ? UINT64_MAX : args.count;
  uint64_t listed = 0;
  do {
    request.set_page_size(std::min<uint64_t>(most - listed, IncidentQuery::kLargestPage));
    TIDEMILL_ASSIGN_OR_RETURN(const v1::ListIncidentsResponse page, remote.client->ListIncidents(request));
    std::string text;
    for (const v1::Incident& incident : page.incidents()) text += IncidentLines(page.model(), incident, args.json);
    TIDEMILL_RETURN_IF_ERROR(Print(text));
    listed += page.incidents_size();
    request.set_page_token(page.next_page_token());
  } while (listed < most && !request.page_token().empty());
  if (!request.page_token().empty()) fmt::print(stderr, "there are more; --count 0 lists them all\n");
  if (listed == 0 && !args.id.empty()) return absl::NotFoundError("there is no such incident " + Quoted(args.id));
  return listed > 0 || args.json ? absl::OkStatus() : Print("no incidents\n");
}

absl::Status RunAcknowledge(const RemarkArgs& args) { return ActOn(args, &client::Client::AcknowledgeIncident); }
absl::Status RunMarkFalse(const RemarkArgs& args) { return ActOn(args, &client::Client::MarkIncidentFalse); }

absl::Status RunSilence(const SilenceArgs& args) {
  TIDEMILL_ASSIGN_OR_RETURN(const Remote remote, Remote::Open(args));
  const absl::StatusOr<Nanos> length = ParseDuration(args.length);
  if (!length.ok()) return absl::InvalidArgumentError("--for: " + Message(length.status()));
  auto request = WithRemark<v1::AddSilenceRequest>(remote, args);
  request.set_devices(args.devices);
  request.set_seconds(ToSeconds(*length));
  TIDEMILL_ASSIGN_OR_RETURN(const v1::AddSilenceResponse response, remote.client->AddSilence(request));
  return Print(SilenceLine(response.silence(), args.json));
}

absl::Status RunSilences(const RemoteArgs& args) {
  TIDEMILL_ASSIGN_OR_RETURN(const Remote remote, Remote::Open(args));
  v1::ListSilencesRequest request;
  request.set_model(remote.model);
  TIDEMILL_ASSIGN_OR_RETURN(const v1::ListSilencesResponse response, remote.client->ListSilences(request));
  std::string text;
  for (const v1::Silence& silence : response.silences()) text += SilenceLine(silence, args.json);
  return Print(text.empty() && !args.json ? "no silences\n" : text);
}

absl::Status RunUnsilence(const UnsilenceArgs& args) {
  TIDEMILL_ASSIGN_OR_RETURN(const Remote remote, Remote::Open(args));
  v1::EndSilenceRequest request;
  request.set_model(remote.model);
  request.set_id(args.id);
  TIDEMILL_ASSIGN_OR_RETURN(const v1::EndSilenceResponse response, remote.client->EndSilence(request));
  return Print(SilenceLine(response.silence(), args.json, "ended at"));
}

}  // namespace tidemill
