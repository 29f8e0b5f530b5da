#include "learn/shards/arrivals.h"

#include "learn/devices/prefetch.h"

namespace tidemill {
namespace {

constexpr size_t kStageApart = 4, kFirstStageAhead = kStageApart * kPrefetchStages;  // in samples
constexpr Nanos kTimeToPrepare = 200;  // a sample, about, which decides only how many threads share that

}  // namespace

void Arrivals::Prefetch(size_t at, size_t begin, size_t end) const {
  for (int stage = 0; stage < kPrefetchStages; ++stage) {
    const size_t ahead = at - kStageApart * stage;
    if (ahead < begin || ahead >= end || arrived_[ahead].device == nullptr) continue;
    reception_.Prefetch(arrived_[ahead], stage);
    if (stage == 0) continue;
    task_.Prefetch(*arrived_[ahead].device, stage - 1);
    watch_.PrefetchToHear(*arrived_[ahead].device->watch, stage - 1);
  }
}

void Arrivals::Prepare(std::span<const Sample> samples, uint64_t first, std::span<Result> results) {
  arrived_.resize(samples.size());
  results_ = results;
  next_ = 0;
  shards_.Split(samples.size(), kTimeToPrepare, [&](size_t /*shard*/, size_t begin, size_t end) {
    reception_.Prepare(samples.subspan(begin, end - begin), first + begin, results.subspan(begin),
                       std::span(arrived_).subspan(begin));
    // The threads share the wait for memory, and the worker then has only to fetch from a cache.
    for (size_t at = begin; at < end + kFirstStageAhead; ++at) Prefetch(at, begin, end);
  });
}

const Reception::Arrived& Arrivals::Next() {
  Prefetch(next_ + kFirstStageAhead, 0, arrived_.size());
  if (next_ + 2 * kStageApart < arrived_.size()) {
    PrefetchOne(&results_[next_ + 2 * kStageApart]);
    tidemill::Prefetch(results_[next_ + kStageApart].inputs);
  }
  return arrived_[next_++];
}

}  // namespace tidemill
