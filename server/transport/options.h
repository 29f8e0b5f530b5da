#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/clock.h"
#include "transport/auth/credentials.h"

namespace tidemill {

// Sets of roles, as bits.
enum Roles : uint8_t {
  kIngest = 1,
  kRead = 2,
  kAdmin = 4,
  kRespond = 8,
  kAnyRole = kIngest | kRead | kAdmin | kRespond
};

// [tokens.NAME]
struct TokenOptions {
  std::string name;
  Secret secret;
  uint8_t roles = 0;
};

// How much of the HTTP API is served. By default it is as much as opens no way round what guards gRPC.
enum class HttpApi { kDefault, kOff, kRead, kWrite };

// [server], but for what concerns the disk
struct ServerOptions {
  std::string grpc = "127.0.0.1:50051";
  std::string http = "127.0.0.1:9464";
  int max_streams = 1024;        // open at once: of IngestStream, and as many of Watch
  uint64_t max_memory = 0;       // 0 for most of what the system allows
  bool allow_anonymous = false;  // beyond loopback
  TlsFiles tls;                  // with a `ca`, gRPC clients must show a certificate
  bool https = false;            // whether HTTP uses the certificate too
  std::vector<TokenOptions> tokens;
  HttpApi http_api = HttpApi::kDefault;
};

// [mqtt]
struct MqttOptions {
  enum class Version { k311, k5 };

  bool encrypted() const { return url.starts_with("ssl:") || url.starts_with("wss:"); }

  std::string url = "tcp://127.0.0.1:1883";  // or ssl://, ws:// or wss://
  Version version = Version::k311;           // "3.1.1" or "5"
  std::string client_id;                     // by default one that is kept in the data_dir
  Nanos keep_alive = 30 * kSecond;
  // For how long the broker keeps messages while the service is away, which only MQTT 5 can tell it. 0 keeps none.
  Nanos session_expiry = 7 * kDay;
  int max_outbox = 65536;  // messages waiting to be published
  std::string username;
  Secret password;
  TlsFiles tls;
  std::vector<std::string> alpn;          // under [mqtt.tls]
  std::string proxy;                      // HOST:PORT of an HTTP proxy
  int connections = 2;                    // at most
  int max_publish_rate = 0;               // messages a second; 0 is no limit
  uint64_t max_packet_size = UINT32_MAX;  // of those that are published
  // Not a key. Where to note that the broker keeps a session, so that its loss is noticed after a restart too.
  std::string session_file;
};

}  // namespace tidemill
