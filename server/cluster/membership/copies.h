// Checkpoints in JetStream, cut into chunks. Each of these rides out an election, and then gives up.
#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <vector>

#include "cluster/membership/roster.h"
#include "store/checkpoint.h"

namespace tidemill::cluster {

absl::StatusOr<Copy> Upload(const Member& member, const Checkpoint& checkpoint);
absl::Status Download(const Member& member, const Copy& copy, const Path& path, const std::atomic<bool>& cancelled);
// With those that were never finished. Only their `id` and `worker` are known.
std::vector<Copy> ListCopies(const Member& member);
// What cannot be removed is left for the next time.
void Remove(const Member& member, const Copy& copy);

}  // namespace tidemill::cluster
