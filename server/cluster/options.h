#pragma once

#include <string>
#include <vector>

#include "base/clock.h"
#include "transport/auth/credentials.h"

namespace tidemill {

inline constexpr int kMostPartitions = 256;

// [cluster]. Each member is the key of its name.
struct ClusterOptions {
  std::vector<std::string> urls = {"nats://127.0.0.1:4222"};  // or all tls://
  std::string name = "tidemill";
  int partitions = 24;
  int replicas = 3;
  int workers = 1;
  int worker = -1;                          // if negative, the number that ends the host name
  Nanos averaging_interval = 10 * kSecond;  // 0 for never
  Nanos retention = kDay;
  Nanos answer_timeout = 60 * kSecond;
  Nanos handover_timeout = 30 * kSecond;
  std::string username;
  Secret password, token;
  std::string credentials_file;
  TlsFiles tls;
};

}  // namespace tidemill
