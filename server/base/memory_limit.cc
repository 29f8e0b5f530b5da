#include "base/memory_limit.h"

#include <absl/strings/str_format.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <optional>

#include "base/control_groups.h"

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
  for (const std::filesystem::path& folder : ControlGroupFolders(root, "memory")) {
    for (const char* file : {"memory.max", "memory.high", "memory.limit_in_bytes"})
      limit = std::min(limit, NumberIn(folder / file).value_or(UINT64_MAX));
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
