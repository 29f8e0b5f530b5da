#pragma once

#include <span>
#include <vector>

#include "learn/devices/reception.h"
#include "learn/shards/shards.h"
#include "learn/tasks/task.h"

namespace tidemill {

// Does for a run of samples, on all threads, whatever need not wait until each is admitted.
class Arrivals {
 public:
  // The arguments must outlive it.
  Arrivals(const Reception& reception, const Task& task, const IncidentWatch& watch, Shards& shards)
      : reception_(reception), task_(task), watch_(watch), shards_(shards) {}

  // As Reception's.
  void Prepare(std::span<const Sample> samples, uint64_t first, std::span<Result> results);
  // For each of those in turn.
  const Reception::Arrived& Next();

 private:
  // The first stage for that sample, and later ones for those before it, within a range.
  void Prefetch(size_t at, size_t begin, size_t end) const;

  const Reception& reception_;
  const Task& task_;
  const IncidentWatch& watch_;
  Shards& shards_;
  std::vector<Reception::Arrived> arrived_;
  std::span<const Result> results_;
  size_t next_ = 0;
};

}  // namespace tidemill
