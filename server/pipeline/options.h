#pragma once

#include <absl/status/status.h>

#include <cstdint>

#include "base/clock.h"
#include "base/schema.h"
#include "learn/keys/key.h"

namespace tidemill {

// What becomes of samples for which there is no room.
enum class Overload { kWait, kDrop };

// [models.NAME.batch]
struct BatchOptions {
  int max_size = 256;
  int max_grown_size = 0;          // of a batch for which more than `max_size` samples are waiting already
  Nanos max_delay = kMillisecond;  // of the oldest sample
  int max_queued = 16384;          // samples taken and not yet answered, before senders have to wait
  Overload overload = Overload::kWait;
  uint64_t max_backlog = uint64_t{1} << 30;  // bytes of MQTT messages that may wait in the journal

  // No key: a service plans it from `max_memory`. Past this, samples wait for a checkpoint to reach the disk.
  uint64_t max_unwritten_bytes = uint64_t{256} << 20;
};

// The entry of each member. The defaults depend on how large the samples of `schema` can be.
void VisitBatchKeys(BatchOptions& batch, const Schema& schema, keys::Visitor visit);

// How many samples a model must know again, so that all that can be unanswered at a crash may be sent twice. `queues`
// is how many may each hold `max_queued`: one, or in a cluster one for each partition.
uint64_t SamplesToRemember(const BatchOptions& batch, int queues = 1);

// An error carries the key that is out of range: see BlamedKeys.
absl::Status Check(const BatchOptions& options);

}  // namespace tidemill
