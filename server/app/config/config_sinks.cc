#include "app/config/config_sinks.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <array>

#include "app/config/config_service.h"
#include "base/log.h"

namespace tidemill {
namespace {

// Those that the Alertmanager sink sets for each incident.
constexpr std::array<std::string_view, 5> kOwnLabels = {"model", "device", "incident", "kind", "input"};

// No message repeats a URL, which may hold a key.
void ReadWebAddress(ConfigTable& table, const std::string& key, std::string& url) {
  if (!table.Read(key, url)) return;
  const size_t host = url.find("://") + 3;
  if (!url.starts_with("http://") && !url.starts_with("https://")) {
    table.Refuse(key, "must begin with http:// or https://");
  } else if (url.substr(host, url.find_first_of("/?#", host) - host).find('@') != std::string::npos) {
    table.Refuse(key, "must not hold a user name or a password");
  }
}

void ReadWebAccess(ConfigTable& table, SinkOptions& sink) {
  ReadWebAddress(table, "url", sink.url);
  ReadSecret(table, "url_", sink.secret_url);
  if (table.Has("url") == sink.secret_url.given()) {
    table.Refuse("url", "is required, or else one of `url_file` and `url_env` in its place");
  }
  ReadWebAddress(table, "proxy", sink.proxy);
  table.Read("username", sink.username);
  ReadSecret(table, "password_", sink.password);
  ReadSecret(table, "token_", sink.token);
  if (sink.password.given() && sink.username.empty()) table.Refuse("username", "is required with a password");
  if (sink.token.given() && !sink.username.empty()) table.Refuse("username", "cannot go with a token");
  ConfigTable tls = table.Table("tls");
  ReadCertificate(tls, sink.tls);
  tls.Read("ca", sink.tls.ca);
  if (table.Has("tls") && sink.url.starts_with("http:")) table.Refuse("url", "must begin with https:// to use `tls`");
  if (table.ReadDuration("timeout", sink.timeout) &&
      (sink.timeout < 100 * kMillisecond || sink.timeout > 300 * kSecond)) {
    table.Refuse("timeout", R"(must be from "100ms" to "5m")");
  }
}

void ReadAlertmanagerKeys(ConfigTable& table, SinkOptions& sink) {
  if (table.ReadDuration("resend_interval", sink.resend_interval) &&
      (sink.resend_interval < 100 * kMillisecond || sink.resend_interval > 900 * kSecond)) {
    table.Refuse("resend_interval", R"(must be from "100ms" to "15m")");
  }
  ConfigTable labels = table.Table("labels");
  for (const std::string& name : labels.keys()) {
    labels.Read(name, sink.labels.emplace_back(name, "").second);
    if (!IsMadeOf(name, "_") || absl::ascii_isdigit(name.front())) {
      labels.Refuse(name, "a label's name must be ASCII letters, digits and _, and not start with a digit");
    } else if (std::ranges::count(kOwnLabels, name) > 0) {
      labels.Refuse(name, "is a label that each incident sets for itself");
    }
  }
  for (const char* key : {"resend_interval", "labels"}) {
    if (table.Has(key) && sink.type != SinkOptions::Type::kAlertmanager) {
      table.Refuse(key, R"(is only for type = "alertmanager")");
    }
  }
}

void ReadSink(ConfigTable table, const std::vector<ModelConfig>& models, SinkOptions& sink) {
  using Type = SinkOptions::Type;
  table.ReadChoice<Type>("type", sink.type, {{"alertmanager", Type::kAlertmanager}, {"webhook", Type::kWebhook}});
  if (!table.Has("type")) table.Refuse("type", R"(is required: "alertmanager" or "webhook")");
  if (table.Read("models", sink.models) && sink.models.empty()) {
    table.Refuse("models", "must name a model; leave it out for all of them");
  }
  for (const std::string& name : sink.models) {
    const auto named = [&](const ModelConfig& model) { return model.learner.schema.model == name; };
    if (std::ranges::none_of(models, named)) table.Refuse("models", "there is no model " + Quoted(name));
  }
  ReadWebAccess(table, sink);
  ReadAlertmanagerKeys(table, sink);
}

}  // namespace

void ReadSinks(ConfigTable& root, Config& config) {
  ConfigTable incidents = root.Table("incidents"), sinks = root.Table("sinks");
  IncidentOptions& store = config.incidents;
  if (incidents.ReadDuration("keep", store.keep) && store.keep < kSecond) {
    incidents.Refuse("keep", R"(must be "1s" or more)");
  }
  if (incidents.Read("max_stored", store.max_stored) && (store.max_stored < 1 || store.max_stored > 1'000'000)) {
    incidents.Refuse("max_stored", "must be 1 to 1000000");
  }
  for (const std::string& name : sinks.keys()) {
    // The name goes into metric labels as it is.
    if (name.size() > 64 || !IsMadeOf(name, "-_") || name == kTopicReceiver) {
      sinks.Refuse(name, R"(a sink's name must be 1 to 64 ASCII letters, digits, _ and -, and not "mqtt")");
    }
    ReadSink(sinks.Table(name), config.models, config.sinks.emplace_back(SinkOptions{.name = name}));
  }
}

}  // namespace tidemill
