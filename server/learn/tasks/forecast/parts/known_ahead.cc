#include "learn/tasks/forecast/parts/known_ahead.h"

#include <absl/strings/str_cat.h>

#include <array>

#include "base/limits.h"

namespace tidemill {
namespace {

constexpr uint64_t kMostOwnValues = uint64_t{1} << 26;  // of all devices together

}  // namespace

std::string KnownAhead::Set(const KnownValues& known, Nanos now, const char* whose, size_t most, size_t assured,
                            KnownSeries& series) const {
  const bool crowded = fleet_.size() + own_values_ >= spare_values_;
  if (series.Set(known, crowded ? assured : most, now)) return "";
  return absl::StrCat(whose, " has ", crowded ? assured : most,
                      " values known ahead in a column already; send more once its samples have passed the earliest",
                      crowded ? ", or raise max_memory" : "");
}

std::string KnownAhead::SetForFleet(const KnownValues& known) {
  return Set(known, now_, "the fleet", kMaxKnownForFleet, kAssuredKnownForFleet, fleet_);
}

std::string KnownAhead::SetForDevice(const KnownValues& known, Nanos now, Own& own) {
  if (own_values_ >= kMostOwnValues) {
    return absl::StrCat("the model's devices have ", kMostOwnValues,
                        " values known ahead already; send those that they share for the whole fleet");
  }
  if (own == nullptr) own = std::make_unique<KnownSeries>(columns_);
  const size_t before = own->size();
  std::string problem = Set(known, now, "the device", kMaxKnownForDevice, assured_, *own);
  own_values_ += own->size() - before;
  return problem;
}

void KnownAhead::Pass(Seat seat, Nanos now, Own& own) {
  const size_t before = own != nullptr ? own->size() : 0;
  if (own != nullptr) own->DropBefore(now);
  passed_.Post(seat, {now, own != nullptr ? before - own->size() : 0});
}

void KnownAhead::Merge(size_t shards) {
  passed_.Empty(shards, [this](const Passed& passed) {
    now_ = passed.now;
    own_values_ -= passed.dropped;
  });
}

void KnownAhead::Suppose(const KnownSeries* own, std::span<const KnownValues> what_if) {
  supposed_ = own;
  what_if_ = KnownSeries(columns_);
  for (const KnownValues& known : what_if) what_if_.Set(known, kMaxKnownForDevice, kNoTime);
}

void KnownAhead::Fill(const Own& own, ForecastBasis& basis) const {
  basis.known.assign((1 + basis.times.size()) * columns_, kMissing);
  if (basis.time == kNoTime) return;
  const std::span<double> known(basis.known);
  const std::array<const KnownSeries*, 3> sources = {basis.query ? &what_if_ : nullptr,
                                                     basis.query ? supposed_ : own.get(), &fleet_};
  for (const KnownSeries* series : sources) {
    if (series == nullptr) continue;
    series->Fill({&basis.time, 1}, known);
    if (!basis.times.empty()) series->Fill(basis.times, known.subspan(columns_));
  }
}

void KnownAhead::Transfer(Archive& archive, const Renaming& columns) {
  fleet_.Transfer(archive, columns);
  archive(now_);
}

void KnownAhead::Transfer(Archive& archive, const Renaming& columns, Own& own) {
  bool any = own != nullptr;
  archive(any);
  if (!any) return;
  if (archive.reading()) own = std::make_unique<KnownSeries>(columns_);
  own->Transfer(archive, columns);
  if (archive.reading()) own_values_ += own->size();
}

}  // namespace tidemill
