#include "learn/tasks/forecast/parts/known_ahead.h"

#include <absl/strings/str_cat.h>

#include <array>

#include "base/limits.h"

namespace tidemill {
namespace {

constexpr uint64_t kMostOwnValues = uint64_t{1} << 26;  // of all devices together

std::string NoRoomForKnown(const char* whose, size_t most) {
  return absl::StrCat(whose, " has ", most,
                      " values known ahead in a column already; send more once its samples have passed the earliest");
}

}  // namespace

std::string KnownAhead::SetForFleet(const KnownValues& known) {
  return fleet_.Set(known, kMaxKnownForFleet, now_) ? "" : NoRoomForKnown("the fleet", kMaxKnownForFleet);
}

std::string KnownAhead::SetForDevice(const KnownValues& known, Nanos now, Own& own) {
  if (own_values_ >= kMostOwnValues) {
    return absl::StrCat("the model's devices have ", kMostOwnValues,
                        " values known ahead already; send those that they share for the whole fleet");
  }
  if (own == nullptr) own = std::make_unique<KnownSeries>(columns_);
  Forget(own);
  const bool taken = own->Set(known, kMaxKnownForDevice, now);
  own_values_ += own->size();
  return taken ? "" : NoRoomForKnown("the device", kMaxKnownForDevice);
}

void KnownAhead::Pass(Nanos now, Own& own) {
  now_ = now;
  if (own == nullptr) return;
  Forget(own);
  own->DropBefore(now);
  own_values_ += own->size();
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
