#include "learn/shards/shards.h"

#include <algorithm>

#include "compute/cpu/cpu_mixer.h"

namespace tidemill {

Shards::Shards(const BackendOptions& options, Backend& backend)
    : backend_(backend), own_team_(options.threads, options.beside_transports), mixers_(size()) {}

size_t Shards::Run(size_t count, Nanos each, absl::FunctionRef<void(size_t, size_t)> job) {
  if (count == 0) return 0;
  cpu::ThreadTeam& threads = team();
  const size_t shards = std::min<size_t>({count, size(), static_cast<size_t>(threads.ThreadsFor(each * count))});
  threads.Run(static_cast<int>(shards), /*more_follows=*/true, [&](int shard) { job(shard, shards); });
  return shards;
}

size_t Shards::Split(size_t count, Nanos each, absl::FunctionRef<void(size_t, size_t, size_t)> job) {
  return Run(count, each,
             [&](size_t shard, size_t shards) { job(shard, count * shard / shards, count * (shard + 1) / shards); });
}

Mixer& Shards::mixer(size_t shard) {
  std::unique_ptr<Mixer>& mixer = mixers_[shard];
  if (mixer != nullptr) return *mixer;
  const std::lock_guard lock(making_mixer_);
  mixer = backend_.MakeMixer();
  if (mixer == nullptr) mixer = MakeCpuMixer();
  return *mixer;
}

Nanos Shards::time() const { return own_team_.time() + (backend_.team() != nullptr ? backend_.team()->time() : 0); }

}  // namespace tidemill
