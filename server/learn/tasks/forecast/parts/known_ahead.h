#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "learn/memory/assured.h"
#include "learn/seasons/known_series.h"
#include "learn/tasks/forecast/parts/forecast_part.h"

namespace tidemill {

// A model's values known ahead. A what-if's come first, then a device's own, and then the fleet's.
class KnownAhead {
 public:
  // A device's own; null until it has been given any.
  using Own = std::unique_ptr<KnownSeries>;

  KnownAhead(const LearnerOptions& options, size_t shards)
      : columns_(options.schema.known_ahead.size()),
        assured_(AssuredKnownForDevice(options)),
        fleet_(columns_),
        what_if_(columns_),
        passed_(shards) {}

  // Once the values take this much, a series grows only as far as is assured.
  void SetSpareBytes(uint64_t bytes) { spare_values_ = bytes / kKnownValueBytes; }

  bool in_use() const { return columns_ > 0; }
  size_t columns() const { return columns_; }
  uint64_t bytes() const { return (fleet_.size() + own_values_) * (sizeof(Nanos) + sizeof(double)); }

  // These return why the values were rejected, or else nothing. The device's samples have reached `now`.
  std::string SetForFleet(const KnownValues& known);
  std::string SetForDevice(const KnownValues& known, Nanos now, Own& own);
  // Notes that a device's samples have reached `now`. Shards call it at once, and Merge follows.
  void Pass(Seat seat, Nanos now, Own& own);
  void Merge(size_t shards);
  void Forget(const Own& own) { own_values_ -= own != nullptr ? own->size() : 0; }

  // Until the next call, queries take these in place of their own. `own` must last that long.
  void Suppose(const KnownSeries* own, std::span<const KnownValues> what_if);
  // Sets `basis.known` from its times.
  void Fill(const Own& own, ForecastBasis& basis) const;

  void Transfer(Archive& archive, const Renaming& columns);
  void Transfer(Archive& archive, const Renaming& columns, Own& own);

 private:
  struct Passed {
    Nanos now;
    size_t dropped;  // values
  };

  // Into a series of `most` values a column, or of `assured` if memory is short.
  std::string Set(const KnownValues& known, Nanos now, const char* whose, size_t most, size_t assured,
                  KnownSeries& series) const;

  size_t columns_, assured_;
  uint64_t spare_values_ = kUnlimited;
  KnownSeries fleet_, what_if_;
  const KnownSeries* supposed_ = nullptr;
  Nanos now_ = kNoTime;  // of the device that sent last
  uint64_t own_values_ = 0;
  Inbox<Passed> passed_;
};

}  // namespace tidemill
