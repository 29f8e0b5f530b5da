#include "transport/grpc/incident_service.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "incidents/desk.h"
#include "tidemill/v1/incident.grpc.pb.h"
#include "transport/grpc/unary_calls.h"

namespace tidemill {
namespace {

void Describe(const Remark& remark, v1::Remark& out) {
  out.set_time_unix_nano(remark.time);
  out.set_by(WireText(remark.by));
  out.set_note(WireText(remark.note));
}

}  // namespace

void Describe(const Silence& silence, v1::Silence& out) {
  out.set_id(silence.id);
  out.set_devices(WireText(silence.devices));
  out.set_ends_unix_nano(silence.ends);
  Describe(silence.added, *out.mutable_added());
}

void Describe(const StoredIncident& incident, v1::Incident& out) {
  const Incident& record = incident.opened;
  out.set_id(WireText(record.id));
  out.set_device(WireText(record.device));
  out.set_state(incident.open() ? v1::INCIDENT_STATE_OPEN : v1::INCIDENT_STATE_RESOLVED);
  out.set_kind(Name(record.kind));
  out.set_input(WireText(record.input));
  if (record.time != kNoTime) out.set_time_unix_nano(record.time);
  if (record.started != kNoTime) out.set_started_unix_nano(record.started);
  if (std::isfinite(record.value)) out.set_value(record.value);
  if (std::isfinite(record.expected)) out.set_expected(record.expected);
  if (std::isfinite(record.lower)) out.set_lower(record.lower);
  if (std::isfinite(record.upper)) out.set_upper(record.upper);
  if (std::isfinite(record.score)) out.set_score(record.score);
  if (record.forecast_time != kNoTime) out.set_forecast_time_unix_nano(record.forecast_time);
  if (std::isfinite(record.probability)) out.set_probability(record.probability);
  out.set_summary(WireText(record.summary));
  if (incident.resolved_time != kNoTime) out.set_resolved_unix_nano(incident.resolved_time);
  out.set_resolution(WireText(incident.resolution));
  out.set_silenced(incident.silenced());
  if (incident.acknowledged.made()) Describe(incident.acknowledged, *out.mutable_acknowledged());
  if (incident.marked_false.made()) Describe(incident.marked_false, *out.mutable_marked_false());
}

absl::StatusOr<IncidentDesk*> DeskOf(const ServedModel& served) {
  if (served.incidents != nullptr) return served.incidents;
  return absl::FailedPreconditionError("the model stores no incidents");
}

absl::Status RefuseAtDesk(ServiceState& state, const absl::Status& status) {
  return absl::IsNotFound(status) ? state.Refuse(RequestError::kInvalid, status) : state.Refuse(status);
}

namespace {

// Each of these writes an answer into the response that it is for.

void Respond(const IncidentPage& page, v1::ListIncidentsResponse& out) {
  for (const StoredIncident& incident : page.incidents) Describe(incident, *out.add_incidents());
  out.set_next_page_token(page.next_page_token);
}

void Respond(const std::vector<Silence>& silences, v1::ListSilencesResponse& out) {
  for (const Silence& silence : silences) Describe(silence, *out.add_silences());
}

void Respond(const StoredIncident& incident, auto& out) { Describe(incident, *out.mutable_incident()); }
void Respond(const Silence& silence, auto& out) { Describe(silence, *out.mutable_silence()); }

IncidentQuery QueryOf(const v1::ListIncidentsRequest& request) {
  IncidentQuery query{.id = request.id(),
                      .devices = request.devices(),
                      .kind = request.kind(),
                      .unacknowledged_only = request.unacknowledged_only(),
                      .page_size = request.page_size(),
                      .page_token = request.page_token()};
  if (request.state() != v1::INCIDENT_STATE_UNSPECIFIED) query.open = request.state() == v1::INCIDENT_STATE_OPEN;
  if (request.has_since_unix_nano()) query.since = request.since_unix_nano();
  if (request.has_until_unix_nano()) query.until = request.until_unix_nano();
  return query;
}

Remark RemarkOf(const auto& request) { return {.by = request.by(), .note = request.note()}; }

// No request has a list, so a stranger's takes no more memory than its bytes.
class IncidentService final : public v1::IncidentService::CallbackService {
 public:
  using Call = grpc::CallbackServerContext;
  using Ending = grpc::ServerUnaryReactor;

  explicit IncidentService(ServiceState& state) : state_(state) {}

  Ending* ListIncidents(Call* call, const v1::ListIncidentsRequest* in, v1::ListIncidentsResponse* out) override {
    return Serve<IncidentPage>(*call, kRead | kRespond, in->model(), *out, [in](IncidentDesk& desk, auto done) {
      if (!v1::IncidentState_IsValid(in->state())) return done(absl::InvalidArgumentError("there is no such state"));
      desk.List(QueryOf(*in), std::move(done));
    });
  }

  Ending* AcknowledgeIncident(Call* call, const v1::AcknowledgeIncidentRequest* in,
                              v1::AcknowledgeIncidentResponse* out) override {
    return Serve<StoredIncident>(*call, kRespond, in->model(), *out, [in](IncidentDesk& desk, auto done) {
      desk.Acknowledge(in->id(), RemarkOf(*in), std::move(done));
    });
  }

  Ending* MarkIncidentFalse(Call* call, const v1::MarkIncidentFalseRequest* in,
                            v1::MarkIncidentFalseResponse* out) override {
    return Serve<StoredIncident>(*call, kRespond, in->model(), *out, [in](IncidentDesk& desk, auto done) {
      desk.MarkFalse(in->id(), RemarkOf(*in), std::move(done));
    });
  }

  Ending* AddSilence(Call* call, const v1::AddSilenceRequest* in, v1::AddSilenceResponse* out) override {
    return Serve<Silence>(*call, kRespond, in->model(), *out, [in](IncidentDesk& desk, auto done) {
      desk.AddSilence(in->devices(), in->seconds(), RemarkOf(*in), std::move(done));
    });
  }

  Ending* ListSilences(Call* call, const v1::ListSilencesRequest* in, v1::ListSilencesResponse* out) override {
    return Serve<std::vector<Silence>>(*call, kRead | kRespond, in->model(), *out,
                                       [](IncidentDesk& desk, auto done) { desk.ListSilences(std::move(done)); });
  }

  Ending* EndSilence(Call* call, const v1::EndSilenceRequest* in, v1::EndSilenceResponse* out) override {
    return Serve<Silence>(*call, kRespond, in->model(), *out,
                          [in](IncidentDesk& desk, auto done) { desk.EndSilence(in->id(), std::move(done)); });
  }

 private:
  template <typename Answer, typename Response, typename Start>
  Ending* Serve(Call& call, uint8_t roles, const std::string& name, Response& out, Start start) {
    return CallModel(
        state_, call, roles, name, [this, &out, start](const HeldModel& held, Ending& ending) -> absl::Status {
          TIDEMILL_ASSIGN_OR_RETURN(IncidentDesk* const desk, DeskOf(*held));
          if constexpr (requires { out.model(); }) out.set_model(held->model->schema().model);
          start(*desk, IncidentDesk::Done<Answer>([this, held, &ending, &out](const absl::StatusOr<Answer>& answer) {
            if (answer.ok()) Respond(*answer, out);
            ending.Finish(answer.ok() ? grpc::Status::OK : ToGrpc(RefuseAtDesk(state_, answer.status())));
          }));
          return absl::OkStatus();
        });
  }

  ServiceState& state_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeIncidentService(ServiceState& state) {
  return std::make_unique<IncidentService>(state);
}

}  // namespace tidemill
