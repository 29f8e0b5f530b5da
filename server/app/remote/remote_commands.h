// The commands that talk to a running service.
#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <string>
#include <vector>

#include "transport/auth/credentials.h"

namespace tidemill {

struct RemoteArgs {
  std::string server;  // by default that of the configuration, or the service's default
  std::string model;   // may be empty if there is one
  std::string config;  // for the commands that read files
  bool json = false;
  std::string token_file;  // by default the token is in TIDEMILL_TOKEN, if anywhere
  bool tls = false;
  TlsFiles tls_files;
};

struct SendArgs : RemoteArgs {
  std::vector<std::string> files;
  std::string output;  // empty or "-" for standard output
  std::string output_format;
  double rate = 0;  // rows a second; 0 for as fast as they are answered
  bool sort = false;
};
absl::Status RunSend(const SendArgs& args);

struct AheadArgs : RemoteArgs {
  std::vector<std::string> files;
  std::string device;
};
absl::Status RunAhead(const AheadArgs& args);

struct PredictArgs : RemoteArgs {
  std::string device;
  std::string history, what_if;  // files
  int top_k = 0;
};
absl::Status RunPredict(const PredictArgs& args);

struct WatchArgs : RemoteArgs {
  std::vector<std::string> devices;
  bool alerts = false;
  uint64_t count = 0;  // results to stop after; 0 for none
};
absl::Status RunWatch(const WatchArgs& args);

struct StatusArgs : RemoteArgs {
  double every = 0;  // seconds between lines; 0 for one full report
};
absl::Status RunStatus(const StatusArgs& args);

struct ProfileArgs : RemoteArgs {
  double seconds = 3;
};
absl::Status RunProfile(const ProfileArgs& args);

struct LabelArgs : RemoteArgs {
  std::string file;
  std::string device, id, time, label_class;
  std::vector<std::string> values;  // NAME=NUMBER, or NUMBER for a model with one label
};
absl::Status RunLabel(const LabelArgs& args);

struct ResetArgs : RemoteArgs {
  std::string device;
};
absl::Status RunPause(const RemoteArgs& args);
absl::Status RunResume(const RemoteArgs& args);
absl::Status RunReset(const ResetArgs& args);

struct RollbackArgs : RemoteArgs {
  uint64_t checkpoint = 0;
};
struct LoadArgs : RemoteArgs {
  std::string file;
};
absl::Status RunCheckpoint(const RemoteArgs& args);
absl::Status RunCheckpoints(const RemoteArgs& args);
absl::Status RunRollback(const RollbackArgs& args);
absl::Status RunLoad(const LoadArgs& args);

struct SimulateArgs : RemoteArgs {
  std::string via = "grpc";
  int devices = 100;
  double seconds = 10;
  double warm_up = 0;
  double rate = 0;
  std::string prefix = "sim";
  uint64_t seed = 0;
  int batch = 256;
  int in_flight = 0;                        // 0 for the transport's default
  std::string broker, topic, result_topic;  // by default the configuration's, or else the service's
  int qos = 0;
};
absl::Status RunSimulate(const SimulateArgs& args);

}  // namespace tidemill
