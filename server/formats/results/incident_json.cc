#include "formats/results/incident_json.h"

#include "formats/text/json_text.h"

namespace tidemill {

void AppendJson(std::string_view model, const Incident& incident, std::string& out) {
  const auto field = [&](std::string_view key, auto append, const auto& value) {
    AppendJsonKey(key, out);
    append(value, out);
  };
  out += '{';
  field("model", AppendJsonString, model);
  field("device", AppendJsonString, incident.device);
  field("incident", AppendJsonString, incident.id);
  field("state", AppendJsonString, incident.open ? "open" : "resolved");
  field("kind", AppendJsonString, Name(incident.kind));
  field("input", AppendJsonString, incident.input);
  field("time", AppendJsonTime, incident.time);
  field("started", AppendJsonTime, incident.started);
  field("value", AppendJsonNumber, incident.value);
  field("expected", AppendJsonNumber, incident.expected);
  field("lower", AppendJsonNumber, incident.lower);
  field("upper", AppendJsonNumber, incident.upper);
  field("score", AppendJsonNumber, incident.score);
  if (incident.kind == IncidentKind::kForecastLimit) {
    field("forecast_time", AppendJsonTime, incident.forecast_time);
    field("probability", AppendJsonNumber, incident.probability);
  }
  field("summary", AppendJsonString, incident.summary);
  out += '}';
}

}  // namespace tidemill
