#pragma once

#include <absl/functional/function_ref.h>

#include <memory>
#include <mutex>

#include "compute/backend.h"
#include "compute/cpu/thread_team.h"
#include "learn/shards/per_shard.h"

namespace tidemill {

// The threads over which a learner spreads its work. They are the back end's, if that has any.
class Shards {
 public:
  // `backend` must outlive it.
  Shards(const BackendOptions& options, Backend& backend);

  size_t size() const { return own_team_.size(); }

  void Hurry(bool hurried) { team().Hurry(hurried); }

  // Runs `job` on as many shards as pay for `count` items that each take one core so long, and returns how many.
  size_t Run(size_t count, Nanos each, absl::FunctionRef<void(size_t shard, size_t shards)> job);
  // The same, with a stretch of the items for each shard.
  size_t Split(size_t count, Nanos each, absl::FunctionRef<void(size_t shard, size_t begin, size_t end)> job);

  // Only for the thread that runs that shard, or between jobs.
  Mixer& mixer(size_t shard);

  // Spent on work that they can share, the back end's included.
  Nanos time() const;

 private:
  cpu::ThreadTeam& team() { return backend_.team() != nullptr ? *backend_.team() : own_team_; }

  Backend& backend_;
  cpu::ThreadTeam own_team_;
  PerShard<std::unique_ptr<Mixer>> mixers_;
  std::mutex making_mixer_;
};

}  // namespace tidemill
