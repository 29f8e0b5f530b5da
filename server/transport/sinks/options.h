#pragma once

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
  enum class Type { kWebhook, kAlertmanager };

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
};

}  // namespace tidemill
