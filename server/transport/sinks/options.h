#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "transport/auth/credentials.h"

namespace tidemill {

// What `incident_topic` is called among the places that incidents go to. No sink may have this name.
inline constexpr const char* kTopicReceiver = "mqtt";

// [sinks.NAME]
struct SinkOptions {
  enum class Type { kWebhook, kAlertmanager, kPostgres, kInflux };
  // The key `write`.
  struct Contents {
    bool operator==(const Contents&) const = default;
    bool forecasts = true, actuals = true, predictions = true, incidents = true;
  };

  bool operator==(const SinkOptions&) const = default;
  // Whether it takes results as well as incidents, through a DatabaseSink.
  bool is_database() const { return type == Type::kPostgres || type == Type::kInflux; }
  bool covers(const std::string& model) const { return models.empty() || std::ranges::count(models, model) > 0; }

  std::string name;
  Type type = Type::kWebhook;
  std::vector<std::string> models;  // none means all
  std::string url;
  Secret secret_url;  // in place of `url`, for one that has a key in it
  std::string proxy;
  std::string username;
  Secret password, token;
  TlsFiles tls;
  Nanos timeout = 10 * kSecond;  // of one request

  // Only for Alertmanager.
  Nanos resend_interval = 60 * kSecond;
  std::vector<std::pair<std::string, std::string>> labels;

  // Only for databases.
  Contents write;
  Nanos forecast_every = 0;                  // 0 writes each forecast
  uint64_t max_backlog = uint64_t{4} << 30;  // bytes on disk
  std::string schema = "tidemill";           // PostgreSQL
  std::string database, bucket, org;         // InfluxDB: the first for 1.x, the others for 2.x and 3
};

}  // namespace tidemill
