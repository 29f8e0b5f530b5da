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

void ReadPostgresAddress(ConfigTable& table, std::string& url) {
  if (!table.Read("url", url)) return;
  const size_t host = url.find("://") + 3, at = url.find_first_of("@/", host);
  if (!url.starts_with("postgresql://") && !url.starts_with("postgres://")) {
    table.Refuse("url", "must begin with postgresql://");
  } else if ((at != std::string::npos && url[at] == '@' && url.find(':', host) < at) ||
             url.find("password=") != std::string::npos) {
    table.Refuse("url", "must not hold a password: use `password_file` or `password_env`");
  }
}

void ReadAccess(ConfigTable& table, SinkOptions& sink) {
  const bool postgres = sink.type == SinkOptions::Type::kPostgres;
  postgres ? ReadPostgresAddress(table, sink.url) : ReadWebAddress(table, "url", sink.url);
  ReadSecret(table, "url_", sink.secret_url);
  if (table.Has("url") == sink.secret_url.given()) {
    table.Refuse("url", "is required, or else one of `url_file` and `url_env` in its place");
  }
  ReadWebAddress(table, "proxy", sink.proxy);
  table.Read("username", sink.username);
  ReadSecret(table, "password_", sink.password);
  ReadSecret(table, "token_", sink.token);
  if (sink.password.given() && sink.username.empty() && !postgres) {
    table.Refuse("username", "is required with a password");
  }
  if (sink.token.given() && !sink.username.empty()) table.Refuse("username", "cannot go with a token");
  ConfigTable tls = table.Table("tls");
  ReadCertificate(tls, sink.tls);
  tls.Read("ca", sink.tls.ca);
  if (postgres && table.Has("tls") && !tls.Has("ca")) {
    tls.Refuse("ca", R"(is required; the system's authorities are in "/etc/ssl/certs/ca-certificates.crt")");
  }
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
}

void ReadContents(ConfigTable& table, SinkOptions::Contents& write) {
  std::vector<std::string> names;
  if (!table.Read("write", names)) return;
  const bool none = names.empty();
  const auto take = [&](const char* name) { return std::erase(names, name) > 0; };
  write = {take("forecasts"), take("actuals"), take("predictions"), take("incidents")};
  if (none || !names.empty()) {
    table.Refuse("write", R"(must be some of "forecasts", "actuals", "predictions" and "incidents")");
  }
}

void ReadDatabaseKeys(ConfigTable& table, SinkOptions& sink) {
  ReadContents(table, sink.write);
  if (table.ReadDuration("forecast_every", sink.forecast_every) && !sink.write.forecasts) {
    table.Refuse("forecast_every", R"(needs "forecasts" in `write`)");
  }
  if (table.ReadBytes("max_backlog", sink.max_backlog) && sink.max_backlog < (1 << 20)) {
    table.Refuse("max_backlog", R"(must be "1MiB" or more)");
  }
  for (const auto& [key, name] : {std::pair{"schema", &sink.schema},
                                  {"database", &sink.database},
                                  {"bucket", &sink.bucket},
                                  {"org", &sink.org}}) {
    if (table.Read(key, *name) && (name->empty() || std::ranges::any_of(*name, absl::ascii_iscntrl))) {
      table.Refuse(key, "must be a name with no control character");
    }
  }
  if (sink.schema.size() > 63) table.Refuse("schema", "must have at most 63 bytes, or PostgreSQL would shorten it");
  if (table.Has("database") && table.Has("bucket")) {
    table.Refuse("bucket", "is for InfluxDB 2 and 3, and cannot go with `database`, which is for InfluxDB 1");
  }
  if (table.Has("org") && !table.Has("bucket")) table.Refuse("org", "needs a `bucket`");
  if (sink.type == SinkOptions::Type::kInflux && sink.url.find("precision=") != std::string::npos) {
    table.Refuse("url", "must not set `precision`, since times are in nanoseconds");
  }
}

void RefuseKeysOfOtherTypes(ConfigTable& table, const SinkOptions& sink) {
  using enum SinkOptions::Type;
  const auto allow = [&](bool allowed, std::initializer_list<const char*> keys, const char* otherwise) {
    for (const char* key : keys) {
      if (!allowed && table.Has(key)) table.Refuse(key, otherwise);
    }
  };
  allow(sink.type == kAlertmanager, {"resend_interval", "labels"}, R"(is only for type = "alertmanager")");
  allow(sink.is_database(), {"write", "forecast_every", "max_backlog"}, R"(is only for type = "postgres" or "influx")");
  allow(sink.type == kPostgres, {"schema"}, R"(is only for type = "postgres")");
  allow(sink.type == kInflux, {"database", "bucket", "org"}, R"(is only for type = "influx")");
  allow(sink.type != kPostgres, {"proxy", "token_file", "token_env"}, R"(is not for type = "postgres")");
}

void ReadSink(ConfigTable table, const std::vector<ModelConfig>& models, SinkOptions& sink) {
  using enum SinkOptions::Type;
  table.ReadChoice<SinkOptions::Type>(
      "type", sink.type,
      {{"alertmanager", kAlertmanager}, {"webhook", kWebhook}, {"postgres", kPostgres}, {"influx", kInflux}});
  if (!table.Has("type")) table.Refuse("type", R"(is required: "alertmanager", "webhook", "postgres" or "influx")");
  if (table.Read("models", sink.models) && sink.models.empty()) {
    table.Refuse("models", "must name a model; leave it out for all of them");
  }
  for (const std::string& name : sink.models) {
    const auto named = [&](const ModelConfig& model) { return model.learner.schema.model == name; };
    if (std::ranges::none_of(models, named)) table.Refuse("models", "there is no model " + Quoted(name));
  }
  ReadAccess(table, sink);
  ReadAlertmanagerKeys(table, sink);
  ReadDatabaseKeys(table, sink);
  RefuseKeysOfOtherTypes(table, sink);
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
