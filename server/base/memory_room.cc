#include "base/memory_room.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>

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

uint64_t Spare(uint64_t limit, uint64_t used) { return limit - limit / 4 - std::min(used, limit - limit / 4); }

// A limit may be on any group above the process's own. Cached files do not count, since they give way.
uint64_t SpareInControlGroups() {
  uint64_t spare = UINT64_MAX;
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const bool unified = line.starts_with("0::");
    if (!unified && line.find(":memory:") == std::string::npos) continue;
    const std::filesystem::path root = unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory";
    for (auto group = std::filesystem::path(line.substr(line.find(':', line.find(':') + 1) + 1)).relative_path();;
         group = group.parent_path()) {
      const auto limit = NumberIn(root / group / (unified ? "memory.max" : "memory.limit_in_bytes"));
      const auto used = NumberIn(root / group / "memory.stat", unified ? "anon" : "total_rss");
      if (limit && used) spare = std::min(spare, Spare(*limit, *used));
      if (group.empty()) break;
    }
  }
  return spare;
}

}  // namespace

uint64_t SpareMemory() {
  uint64_t spare = SpareInControlGroups();
  const auto total = NumberIn("/proc/meminfo", "MemTotal:"), available = NumberIn("/proc/meminfo", "MemAvailable:");
  if (total && available) spare = std::min(spare, 1024 * Spare(*total, *total - *available));
  if (rlimit space{}; getrlimit(RLIMIT_AS, &space) == 0 && space.rlim_cur != RLIM_INFINITY) {
    spare = std::min(spare, Spare(space.rlim_cur, NumberIn("/proc/self/statm").value_or(0) * getpagesize()));
  }
  return spare;
}

}  // namespace tidemill
