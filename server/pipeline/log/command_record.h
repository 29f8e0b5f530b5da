// A command as the journal stores it, and as a learner takes it.
#pragma once

#include <absl/status/status.h>

#include <string>
#include <string_view>

#include "learn/learner.h"
#include "pipeline/command.h"

namespace tidemill {

void WriteRecord(Command& command, std::string& record);
void AppendRecord(Command& command, std::string& bytes);
// Sets all that a sender would. False if `record` makes no sense.
bool ReadRecord(std::string_view record, const Renamings& names, Command& command);

// Gives `learner` the part of `command` from `begin` to `end`, in units of its weight. Parts must come in order.
absl::Status Apply(Command& command, size_t begin, size_t end, Learner& learner);

}  // namespace tidemill
