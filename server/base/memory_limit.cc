#include "base/memory_limit.h"

#include <absl/strings/str_format.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <optional>

namespace tidemill {
namespace {

// The number after `label` in a file of words and numbers, or with no label its first.
std::optional<uint64_t> NumberIn(const std::filesystem::path& path, const std::string& label = "") {
  std::ifstream file(path);
  for (std::string word; !label.empty() && word != label && file >> word;) {
  }
  uint64_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

// Past `memory.high` a process is not killed, but it is slowed to a crawl.
uint64_t LimitOfControlGroups(const std::filesystem::path& root) {
  uint64_t limit = UINT64_MAX;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const bool unified = line.starts_with("0::");
    if (!unified && line.find(":memory:") == std::string::npos) continue;
    const std::filesystem::path top = root / (unified ? "sys/fs/cgroup" : "sys/fs/cgroup/memory");
    for (auto group = std::filesystem::path(line.substr(line.find(':', line.find(':') + 1) + 1)).relative_path();;
         group = group.parent_path()) {
      for (const char* file : {"memory.max", "memory.high", "memory.limit_in_bytes"})
        limit = std::min(limit, NumberIn(top / group / file).value_or(UINT64_MAX));
      if (group.empty()) break;
    }
  }
  return limit;
}

}  // namespace

MemoryLimits ReadMemoryLimits(const std::string& root) {
  const std::optional<uint64_t> total = NumberIn(std::filesystem::path(root) / "proc/meminfo", "MemTotal:");
  // systemd's ProcSubset hides that file.
  return {.machine = total ? 1024 * *total : static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * getpagesize(),
          .control_group = LimitOfControlGroups(root)};
}

uint64_t ResidentBytes() { return 1024 * NumberIn("/proc/self/status", "VmRSS:").value_or(0); }

std::string SizeText(uint64_t bytes) {
  const auto size = static_cast<double>(bytes);
  return size < 1e6   ? absl::StrFormat("%.1f KB", size / 1e3)
         : size < 1e9 ? absl::StrFormat("%.1f MB", size / 1e6)
                      : absl::StrFormat("%.1f GB", size / 1e9);
}

}  // namespace tidemill
