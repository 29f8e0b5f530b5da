#pragma once

#include <cstdio>
#include <cstdlib>
#include <functional>
#include <source_location>
#include <string>
#include <string_view>
#include <vector>

namespace tidemill::fuzz {

struct Target {
  std::string name;
  std::function<void(std::string_view input)> run;
  std::vector<std::string> seeds;
};

std::vector<Target> ApiTargets();
std::vector<Target> FormatTargets();
std::vector<Target> InitTargets();
std::vector<Target> SparkplugTargets();
std::vector<Target> StorageTargets();
std::vector<Target> TfRecordTargets();
std::vector<Target> WeightsTargets();
std::vector<Target> WireTargets();

// The path of a file in memory that holds `bytes`, until the next call.
std::string AsFile(std::string_view bytes);

inline void Expect(bool condition, std::source_location where = std::source_location::current()) {
  if (condition) return;
  std::fprintf(stderr, "%s:%u does not hold\n", where.file_name(), where.line());
  std::abort();
}

}  // namespace tidemill::fuzz
