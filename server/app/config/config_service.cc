#include "app/config/config_service.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <optional>

#include "base/status.h"

namespace tidemill {
namespace {

// A name, an IPv4 address, or an IPv6 address in brackets.
bool IsHost(std::string_view host) {
  if (host.starts_with('[') && host.ends_with(']')) return IsMadeOf(host.substr(1, host.size() - 2), ":.%");
  return IsMadeOf(host, ".-_");
}

bool IsHostAndPort(std::string_view address) {
  const size_t colon = address.rfind(':');
  if (colon == std::string_view::npos) return false;
  const std::string_view digits = address.substr(colon + 1);
  int port = 0;
  return IsHost(address.substr(0, colon)) && IsMadeOf(digits, "") && absl::SimpleAtoi(ToAbsl(digits), &port) &&
         port <= 65535;
}

void ReadToken(ConfigTable table, TokenOptions& token) {
  ReadSecret(table, "", token.secret);
  if (!token.secret.given()) table.Refuse("file", "is required, or else `env`, to say where the token is");
  std::vector<std::string> names;
  table.Read("roles", names);
  bool known = !names.empty();
  for (const std::string& name : names) {
    const int role = name == "ingest"    ? kIngest
                     : name == "read"    ? kRead
                     : name == "respond" ? kRespond
                     : name == "admin"   ? kAdmin
                                         : 0;
    known &= role != 0;
    token.roles |= role;
  }
  if (!known) table.Refuse("roles", R"(must be one or more of "ingest", "read", "respond" and "admin")");
}

void ReadServer(ConfigTable& table, ServerOptions& server) {
  for (const auto& [key, address] : {std::pair{"grpc", &server.grpc}, {"http", &server.http}}) {
    if (table.Read(key, *address) && !IsHostAndPort(*address)) {
      table.Refuse(key, "must be HOST:PORT, such as \"127.0.0.1:50051\" or \"[::1]:50051\"");
    }
  }
  // Port 0 is whichever is free.
  if (server.grpc == server.http && !server.grpc.ends_with(":0")) table.Refuse("http", "must differ from `grpc`");
  if (table.Read("max_streams", server.max_streams) && server.max_streams < 1) {
    table.Refuse("max_streams", "must be 1 or more");
  }
  if (table.ReadBytes("max_memory", server.max_memory) && server.max_memory == 0) {
    table.Refuse("max_memory", "must be more than 0; leave it out to take most of what the system allows");
  }
  table.Read("allow_anonymous", server.allow_anonymous);
  table.ReadChoice<HttpApi>("http_api", server.http_api,
                            {{"off", HttpApi::kOff}, {"read", HttpApi::kRead}, {"write", HttpApi::kWrite}});
  ConfigTable tls = table.Table("tls");
  ReadCertificate(tls, server.tls);
  tls.Read("client_ca", server.tls.ca);
  tls.Read("https", server.https);
  if (table.Has("tls") && server.tls.certificate.empty() && server.tls.key.empty()) {
    tls.Refuse("certificate", "is required, and so is `key`");
  }
}

void ReadStore(ConfigTable& table, StoreOptions& store) {
  if (table.Read("data_dir", store.data_dir) && store.data_dir.empty()) table.Refuse("data_dir", "must not be empty");
  if (table.ReadDuration("checkpoint_interval", store.checkpoint_interval) &&
      store.checkpoint_interval < 10 * kMillisecond) {
    table.Refuse("checkpoint_interval", "must be \"10ms\" or more");
  }
  if (table.Read("keep_checkpoints", store.keep_checkpoints) && store.keep_checkpoints < 2) {
    table.Refuse("keep_checkpoints", "must be 2 or more, so that there is one to fall back on");
  }
  table.Read("keep_days", store.keep_days);
  table.Read("journal", store.journal);
  if (table.ReadDuration("sync_interval", store.sync_interval) && store.sync_interval > 0 &&
      store.sync_interval < kMillisecond) {
    table.Refuse("sync_interval", "must be \"0ms\", or \"1ms\" or more");
  }
  table.ReadBytes("min_free", store.min_free);
}

// `url` with its port and the usual name of its scheme; or nothing if it is not that of a broker.
std::optional<std::string> BrokerUrl(const std::string& url) {
  struct Scheme {
    std::string given, meant, port;
  };
  const std::array<Scheme, 6> schemes = {{{"tcp://", "tcp://", ":1883"},
                                          {"mqtt://", "tcp://", ":1883"},
                                          {"ssl://", "ssl://", ":8883"},
                                          {"mqtts://", "ssl://", ":8883"},
                                          {"ws://", "ws://", ":80"},
                                          {"wss://", "wss://", ":443"}}};
  for (const auto& [given, meant, port] : schemes) {
    if (!url.starts_with(given)) continue;
    const size_t slash = std::min(url.find('/', given.size()), url.size());
    const std::string address = url.substr(given.size(), slash - given.size()), path = url.substr(slash);
    if (!path.empty() && !(given.starts_with("ws") && IsMadeOf(path, "/-_.~"))) break;
    if (IsHost(address) || IsHostAndPort(address))
      return absl::StrCat(meant, address, IsHost(address) ? port : "", path);
  }
  return std::nullopt;
}

// What brokers other than one's own may demand.
void ReadMqttLimits(ConfigTable& table, MqttOptions& mqtt) {
  if (table.Read("connections", mqtt.connections) && (mqtt.connections < 1 || mqtt.connections > 2)) {
    table.Refuse("connections", "must be 1 or 2");
  }
  if (table.Read("max_publish_rate", mqtt.max_publish_rate) && mqtt.max_publish_rate < 1) {
    table.Refuse("max_publish_rate", "must be 1 or more messages a second; leave it out for no limit");
  }
  if (table.ReadBytes("max_packet_size", mqtt.max_packet_size) && mqtt.max_packet_size < 128) {
    table.Refuse("max_packet_size", "must be 128 bytes or more; leave it out for no limit");
  }
  if (const std::string_view scheme = "http://"; table.Read("proxy", mqtt.proxy)) {
    const bool http = mqtt.proxy.starts_with(scheme);
    mqtt.proxy.erase(0, scheme.size());
    if (!http || !IsHostAndPort(mqtt.proxy)) table.Refuse("proxy", "must be http://HOST:PORT");
  }
}

void ReadMqtt(ConfigTable table, MqttOptions& mqtt) {
  if (table.Read("url", mqtt.url)) {
    // The message does not repeat the URL, which may hold a password.
    if (std::optional<std::string> url = BrokerUrl(mqtt.url)) {
      mqtt.url = *std::move(url);
    } else {
      table.Refuse("url",
                   "must be tcp://HOST:PORT, such as \"tcp://127.0.0.1:1883\", or for TLS ssl://HOST:PORT, or for "
                   "WebSocket ws://HOST:PORT/PATH or wss://HOST:PORT/PATH");
    }
  }
  ReadMqttLimits(table, mqtt);
  table.Read("username", mqtt.username);
  ReadSecret(table, "password_", mqtt.password);
  if (mqtt.password.given() && mqtt.username.empty()) table.Refuse("username", "is required with a password");
  ConfigTable tls = table.Table("tls");
  ReadCertificate(tls, mqtt.tls);
  tls.Read("ca", mqtt.tls.ca);
  const auto unfit = [](const std::string& name) { return name.empty() || name.size() > 255; };
  if (tls.Read("alpn", mqtt.alpn) && std::ranges::any_of(mqtt.alpn, unfit)) {
    tls.Refuse("alpn", "must be names of 1 to 255 bytes");
  }
  if (table.Has("tls") && !mqtt.encrypted()) table.Refuse("url", "must be ssl:// or wss:// to use [mqtt.tls]");
  if (table.ReadDuration("session_expiry", mqtt.session_expiry) &&
      (mqtt.session_expiry % kSecond != 0 || mqtt.session_expiry > 3650 * kDay)) {
    table.Refuse("session_expiry", "must be whole seconds, up to \"3650d\"");
  }
  using Version = MqttOptions::Version;
  table.ReadChoice<Version>("version", mqtt.version, {{"3.1.1", Version::k311}, {"5", Version::k5}});
  if (table.Read("client_id", mqtt.client_id) && (mqtt.client_id.size() > 128 || !IsMadeOf(mqtt.client_id, "-_.:@"))) {
    table.Refuse("client_id", "must be 1 to 128 letters, digits and - _ . : @");
  }
  if (table.ReadDuration("keep_alive", mqtt.keep_alive) &&
      (mqtt.keep_alive < kSecond || mqtt.keep_alive > 18 * 3600 * kSecond)) {
    table.Refuse("keep_alive", "must be from \"1s\" to \"18h\"");
  }
  if (table.Read("max_outbox", mqtt.max_outbox) && mqtt.max_outbox < 1) table.Refuse("max_outbox", "must be 1 or more");
}

void ReadNatsAccess(ConfigTable& table, ClusterOptions& cluster) {
  table.Read("urls", cluster.urls);
  const bool secure = !cluster.urls.empty() && cluster.urls.front().starts_with("tls://");
  const std::string scheme = secure ? "tls://" : "nats://";
  bool right = !cluster.urls.empty();
  for (std::string& url : cluster.urls) {
    if (url.starts_with(scheme) && IsHost(url.substr(scheme.size()))) url += ":4222";
    right &= url.starts_with(scheme) && IsHostAndPort(url.substr(scheme.size()));
  }
  // The message does not repeat a URL, which may hold a password.
  if (!right) table.Refuse("urls", "must be one or more of nats://HOST:PORT, or for TLS all tls://HOST:PORT");
  table.Read("username", cluster.username);
  ReadSecret(table, "password_", cluster.password);
  ReadSecret(table, "token_", cluster.token);
  table.Read("credentials_file", cluster.credentials_file);
  if (cluster.password.given() && cluster.username.empty()) table.Refuse("username", "is required with a password");
  if (!cluster.username.empty() + cluster.token.given() + !cluster.credentials_file.empty() > 1) {
    table.Refuse(cluster.username.empty() ? "credentials_file" : "username",
                 "only one of a user name, a token and a `credentials_file` can be used");
  }
  ConfigTable tls = table.Table("tls");
  ReadCertificate(tls, cluster.tls);
  tls.Read("ca", cluster.tls.ca);
  if (table.Has("tls") && !secure) table.Refuse("urls", "must be tls://HOST:PORT to use [cluster.tls]");
}

void ReadCluster(ConfigTable table, ClusterOptions& cluster) {
  ReadNatsAccess(table, cluster);
  if (table.Read("name", cluster.name) && (cluster.name.size() > 32 || !IsMadeOf(cluster.name, "-"))) {
    table.Refuse("name", "must be 1 to 32 ASCII letters, digits and -");
  }
  const auto count = [&](const char* key, int& value, int most) {
    if (table.Read(key, value) && (value < 1 || value > most)) table.Refuse(key, absl::StrCat("must be 1 to ", most));
  };
  count("partitions", cluster.partitions, kMostPartitions);
  count("replicas", cluster.replicas, 5);
  count("workers", cluster.workers, cluster.partitions);
  table.Read("worker", cluster.worker);
  if (table.ReadDuration("averaging_interval", cluster.averaging_interval) && cluster.averaging_interval != 0 &&
      (cluster.averaging_interval < 100 * kMillisecond || cluster.averaging_interval > 3600 * kSecond)) {
    table.Refuse("averaging_interval", R"(must be from "100ms" to "1h", or "0s" for never)");
  }
  if (table.ReadDuration("retention", cluster.retention) && cluster.retention < kSecond) {
    table.Refuse("retention", R"(must be "1s" or more)");
  }
  for (const auto& [key, length] :
       {std::pair{"answer_timeout", &cluster.answer_timeout}, {"handover_timeout", &cluster.handover_timeout}}) {
    if (table.ReadDuration(key, *length) && (*length < 2 * kSecond || *length > 600 * kSecond)) {
      table.Refuse(key, R"(must be from "2s" to "10m")");
    }
  }
}

}  // namespace

void ReadSecret(ConfigTable& table, const std::string& prefix, Secret& secret) {
  table.Read(prefix + "file", secret.file);
  if (table.Read(prefix + "env", secret.env) && !secret.file.empty()) {
    table.Refuse(prefix + "env", "cannot go with `" + prefix + "file`");
  }
}

void ReadCertificate(ConfigTable& table, TlsFiles& files) {
  table.Read("certificate", files.certificate);
  table.Read("key", files.key);
  if (files.certificate.empty() && !files.key.empty()) table.Refuse("certificate", "is required with a `key`");
  if (files.key.empty() && !files.certificate.empty()) table.Refuse("key", "is required with a `certificate`");
}

bool IsMadeOf(std::string_view text, std::string_view punctuation) {
  return !text.empty() && std::ranges::all_of(text, [&](char c) {
    return absl::ascii_isalnum(c) || punctuation.find(c) != std::string_view::npos;
  });
}

void ReadService(ConfigTable& root, Config& config) {
  ConfigTable server = root.Table("server"), tokens = root.Table("tokens");
  ReadServer(server, config.server);
  ReadStore(server, config.store);
  for (const std::string& name : tokens.keys()) {
    ReadToken(tokens.Table(name), config.server.tokens.emplace_back(TokenOptions{.name = name}));
  }
  MqttOptions mqtt;
  ReadMqtt(root.Table("mqtt"), mqtt);
  if (root.Has("mqtt")) config.mqtt = mqtt;

  ConfigTable table = root.Table("cluster");
  if (!root.Has("cluster")) return;
  ReadCluster(table, config.cluster.emplace());
  if (config.mqtt) root.Refuse("mqtt", "cannot go with [cluster], whose devices publish to the MQTT listener of NATS");
  if (config.cluster->retention / 2 < config.store.checkpoint_interval) {
    table.Refuse("retention", "must be at least twice `checkpoint_interval`, since a restart reads the stream again");
  }
}

}  // namespace tidemill
