#pragma once

#include <string>

namespace tidemill::cpu {

// How many whole cores this process can keep busy: those that it may run on, or fewer if a control group's quota would
// throttle it. At least 1. `root` stands in for "/".
int AvailableCores(const std::string& root = "/");

}  // namespace tidemill::cpu
