// The commands that help to get a configuration right. They need no service.
#pragma once

#include <absl/status/status.h>

#include <string>
#include <vector>

namespace tidemill {

struct InitArgs {
  std::string file;
  std::string broker, topic, username, password_file, ca;
  double seconds = 10;
  std::string model = "sensors";
  std::string time_format, decimal, encoding;
  std::vector<std::string> device, field, ignore;  // columns or keys
  bool merge = false;
  std::string output;  // empty or "-" for standard output
};
absl::Status RunInit(const InitArgs& args);

struct DecodeArgs {
  std::string file;  // empty for messages on standard input
  std::string config;
  std::string model;
  bool sort = false;
};
absl::Status RunDecode(const DecodeArgs& args);

}  // namespace tidemill
