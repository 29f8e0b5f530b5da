#include "learn/keys/alert_keys.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>

#include "base/key_error.h"
#include "base/log.h"
#include "base/status.h"

namespace tidemill::keys {
namespace {

// `name` is an entry of the table or list at `key`.
absl::Status RequireOfEntry(const char* key, const std::string& name, bool holds, const std::string& otherwise) {
  return Blame({absl::StrCat("alerts.", key, ".", name), absl::StrCat("alerts.", key)},
               Require(holds, absl::StrCat(key, " has ", Quoted(name), otherwise)));
}

bool IsStepInput(const Schema& schema, const std::string& name) {
  return !schema.kind().sequence_network() && std::ranges::count(schema.inputs, name) > 0;
}

absl::Status CheckAlertLimits(const LearnerOptions& options) {
  const Schema& schema = options.schema;
  for (const auto& [name, limit] : options.alerts.limits) {
    const auto rule = [&, &name = name](bool holds, const char* otherwise) {
      return RequireOfEntry("limits", name, holds, otherwise);
    };
    const bool predicted = schema.kind().answer == AnswerForm::kNumbers && std::ranges::count(schema.labels, name) > 0;
    TIDEMILL_RETURN_IF_ERROR(rule(predicted || IsStepInput(schema, name),
                                  ", which is neither an input with one value in a sample nor a label of `regress`"));
    TIDEMILL_RETURN_IF_ERROR(rule(limit.min || limit.max, " with neither min nor max"));
    TIDEMILL_RETURN_IF_ERROR(
        rule(limit.min.value_or(-INFINITY) < limit.max.value_or(INFINITY), ", whose min must be below its max"));
  }
  return absl::OkStatus();
}

absl::Status CheckAlertClasses(const LearnerOptions& options) {
  for (const auto& [name, probability] : options.alerts.classes) {
    TIDEMILL_RETURN_IF_ERROR(RequireOfEntry("classes", name, std::ranges::count(options.schema.classes, name) > 0,
                                            ", which is not one of the model's classes"));
    TIDEMILL_RETURN_IF_ERROR(RequireOfEntry("classes", name, probability > 0 && probability < 1,
                                            ", whose probability must be between 0 and 1, such as 0.8"));
  }
  return absl::OkStatus();
}

absl::Status CheckHysteresis(const AlertOptions& alerts) {
  for (const auto& [name, margin] : alerts.hysteresis) {
    const auto limit = alerts.limits.find(name);
    const bool limited = limit != alerts.limits.end();
    TIDEMILL_RETURN_IF_ERROR(RequireOfEntry("hysteresis", name, limited || alerts.classes.contains(name),
                                            ", which is in neither limits nor classes"));
    const double room = limited ? (limit->second.max.value_or(INFINITY) - limit->second.min.value_or(-INFINITY)) / 2
                                : alerts.classes.at(name);
    TIDEMILL_RETURN_IF_ERROR(
        RequireOfEntry("hysteresis", name, margin >= 0 && margin < room,
                       ", which must be 0 or more, and leave a value at which the incident is resolved"));
  }
  return absl::OkStatus();
}

absl::Status CheckKinds(const AlertOptions& alerts) {
  for (const std::string& kind : alerts.kinds) {
    TIDEMILL_RETURN_IF_ERROR(RequireOfEntry("kinds", kind, std::ranges::count(kIncidentKindNames, kind) > 0,
                                            ", which is none of " + absl::StrJoin(kIncidentKindNames, ", ")));
  }
  return absl::OkStatus();
}

absl::Status CheckIgnored(const LearnerOptions& options) {
  for (const std::string& name : options.alerts.ignore)
    TIDEMILL_RETURN_IF_ERROR(
        RequireOfEntry("ignore", name, IsStepInput(options.schema, name), ", which is not in inputs"));
  return absl::OkStatus();
}

}  // namespace

void VisitAlertKeys(LearnerOptions& options, Visitor visit) {
  AlertOptions& alerts = options.alerts;
  const ModelKind kind = options.schema.kind();
  visit({.name = "alerts.anomalies_per_month",
         .field = &alerts.per_month,
         .scope = ForStepNetworks(kind),
         .range = Range(0.01, 100)});
  visit({.name = "alerts.kinds", .field = &alerts.kinds, .check = [&] { return CheckKinds(alerts); }});
  visit({.name = "alerts.ignore", .field = &alerts.ignore, .scope = ForStepNetworks(kind), .check = [&] {
           return CheckIgnored(options);
         }});
  visit({.name = "alerts.limits",
         .field = RangeTable{[&](const std::string& name, auto min, auto max) { alerts.limits[name] = {min, max}; }},
         .check = [&] { return CheckAlertLimits(options); }});
  visit({.name = "alerts.classes",
         .field = &alerts.classes,
         .scope = ForTask(kind, kind.answer == AnswerForm::kClass),
         .check = [&] { return CheckAlertClasses(options); }});
  visit({.name = "alerts.hysteresis", .field = &alerts.hysteresis, .check = [&] { return CheckHysteresis(alerts); }});
  visit({.name = "alerts.min_duration", .field = Duration{&alerts.min_duration}});
  visit({.name = "alerts.forecast_probability",
         .field = &alerts.forecast_probability,
         .scope = ForTask(kind, kind.forecasts()),
         .range = Range(0.05, 0.99)});
}

}  // namespace tidemill::keys
