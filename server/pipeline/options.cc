#include "pipeline/options.h"

#include <algorithm>

#include "base/limits.h"
#include "learn/options.h"
#include "pipeline/log/sample_log.h"

namespace tidemill {

void VisitBatchKeys(BatchOptions& batch, const Schema& schema, keys::Visitor visit) {
  using keys::Range;
  const BatchOptions usual;
  visit({.name = "max_size",
         .field = &batch.max_size,
         .usual = static_cast<double>(SamplesThatFit(schema, usual.max_size)),
         .range = Range(1, 16384)});
  visit({.name = "max_grown_size",
         .field = &batch.max_grown_size,
         .usual = static_cast<double>(SamplesThatFit(schema, 4096)),
         .range = Range(0, 16384)});
  visit({.name = "max_delay", .field = keys::Duration{&batch.max_delay}, .range = Range(0, 60)});
  visit({.name = "max_queued",
         .field = &batch.max_queued,
         .usual = static_cast<double>(
             std::max(SamplesThatFit(schema, usual.max_queued), std::min(batch.max_size, usual.max_queued))),
         .range = Range(batch.max_size, 1 << 22)});
  visit({.name = "overload",
         .field = keys::OneOf<Overload>(batch.overload, {{"wait", Overload::kWait}, {"drop", Overload::kDrop}})});
  visit({.name = "max_backlog", .field = keys::Bytes{&batch.max_backlog}});
}

uint64_t SamplesToRemember(const BatchOptions& batch, int queues) {
  constexpr uint64_t kBesideTheQueue = 300'000;
  // The queue, and those that wait for it, can each pass their bound by one message.
  static_assert(kBesideTheQueue >= kMostWaitingSamples + 2 * kMaxBatchSamples);
  return kBesideTheQueue + uint64_t{1} * queues * batch.max_queued;
}

absl::Status Check(const BatchOptions& options) {
  BatchOptions visited = options;
  return keys::CheckLimits([&](keys::Visitor visit) { VisitBatchKeys(visited, Schema(), visit); });
}

}  // namespace tidemill
