#include "base/control_groups.h"

#include <fstream>

namespace tidemill {

std::vector<std::filesystem::path> ControlGroupFolders(const std::filesystem::path& root,
                                                       const std::string& controller) {
  std::vector<std::filesystem::path> folders;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string number, controllers, path;
       std::getline(groups, number, ':') && std::getline(groups, controllers, ':') && std::getline(groups, path);) {
    const bool unified = controllers.empty();
    if (!unified && (',' + controllers + ',').find(',' + controller + ',') == std::string::npos) continue;
    const std::filesystem::path top = root / "sys/fs/cgroup" / (unified ? "" : controller);
    for (auto group = std::filesystem::path(path).relative_path();; group = group.parent_path()) {
      folders.push_back(top / group);
      if (group.empty()) break;
    }
  }
  return folders;
}

}  // namespace tidemill
