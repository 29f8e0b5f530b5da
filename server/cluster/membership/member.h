#pragma once

#include <absl/status/status.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <random>
#include <string>

#include "base/log.h"
#include "cluster/nats/layout.h"
#include "cluster/nats/nats.h"
#include "cluster/options.h"
#include "learn/options.h"

namespace tidemill::cluster {

// Never 0.
inline uint64_t RandomId() {
  std::random_device random;
  return uint64_t{random()} << 32 | random() | 1;
}

// What the parts of one model on one worker share.
struct Member {
  void Say(Severity severity, const std::string& text) const {
    Log(severity, "model " + learner.schema.model + " " + text);
  }
  // Whether the roster has lately shown this process in its seat. One that was paused may have lost its partitions.
  bool seated() const { return SteadyTime() < seated_until; }
  // The number of the fleet's stream, as Placement::OfKnown gives it.
  int fleet() const { return options.partitions; }
  Placement placement() const { return {options.partitions, dots_as_nats, JoinsLevels(source)}; }

  const Nats& nats;
  const ClusterOptions options;
  const LearnerOptions learner;
  const SourceOptions source;
  // Ends the service with this error. For any thread.
  const std::function<void(const absl::Status&)> fail;
  const Names names{options.name, learner.schema.model, options.partitions};
  const uint64_t session = RandomId();  // tells this process from others of the same number

  std::atomic<Nanos> seated_until = kNoTime;
  std::atomic<bool> dots_as_nats = true;  // as the roster has it
  std::atomic<bool> has_model = false;    // its learner is no longer the blank one that a restored one may replace
  std::atomic<bool> adopting = false;     // devices are on their way in, ahead of their partitions' backlog
  std::atomic<uint64_t> generation = 0;   // rounds of averaging behind its weights
};

}  // namespace tidemill::cluster
