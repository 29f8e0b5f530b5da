#pragma once

#include <absl/status/statusor.h>

#include <chrono>
#include <future>
#include <memory>

#include "compute/backend.h"

namespace tidemill {

// Runs on `gpu`, which was made from `options`, until that fails; then for good on the CPU, from the last weights that
// it copied to the host. The outstanding plans run again there, so the caller sees no error and misses no output. It
// sees name() become "cpu", and the cause in description(). The state slots are lost and start again from zeros.
//
// The weights are copied at each Snapshot and Load, and at the first Submit after `snapshot_interval` of training.
// Of a sequence network's tables, which must still hold their first values, only the rows trained since go with them.
// A GpuBackend goes on with its plans during that last kind of copy, which `fetch` runs: on a thread, or for tests
// within the next call. Its mixer is used too, as MakeGuardedMixer says, and a failure there moves all.
absl::StatusOr<std::unique_ptr<Backend>> WithFailover(
    std::unique_ptr<Backend> gpu, const BackendOptions& options,
    std::chrono::steady_clock::duration snapshot_interval = std::chrono::seconds(10),
    std::launch fetch = std::launch::async);

}  // namespace tidemill
