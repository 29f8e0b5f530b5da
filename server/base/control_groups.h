#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace tidemill {

// The folders of this process's control groups, and of all above them, that may hold limits of a `controller` such as
// "cpu". They are of either version of cgroups. `root` stands in for "/".
std::vector<std::filesystem::path> ControlGroupFolders(const std::filesystem::path& root,
                                                       const std::string& controller);

}  // namespace tidemill
