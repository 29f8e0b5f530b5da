#include "learn/devices/rows/held_value.h"

#include <algorithm>
#include <utility>

namespace tidemill {
namespace {

constexpr Nanos kGuessError = 2 * kSecond;  // many devices state whole seconds

}  // namespace

void HeldValue::Add(Change change, bool guessed, Nanos start, double turn) {
  const bool ends = std::isnan(change.value);
  if (std::exchange(guessed_end_, guessed && ends) && !ends) RevokeGuessedEnd(change.time);
  if (change.time < first_.time) {
    if (change.time < start || ends) return;
    // Its neighbours have been summed, so it counts for as long as they did on average.
    const double share = 1.0 / (++summed_ + 1.0);
    sum_ = {sum_.along * (1 - share), sum_.across * (1 - share)};
    sum_.Add(change.value, share * seconds_, turn);
    return;
  }
  if (change.time < start) {
    first_ = change;
    lapsed_ = false;
    return;
  }
  auto place = std::ranges::upper_bound(changes_, change.time, {}, &Change::time) - changes_.begin();
  if (changes_.size() == kMostChanges) {
    MoveOnTo(place == 0 ? change : changes_.front(), start, turn);
    if (place-- == 0) return;
    changes_.erase(changes_.begin());
  }
  changes_.insert(changes_.begin() + place, change);
}

// A broker sends a device's last will when it connects again, so the reading that follows may seem a little older.
void HeldValue::RevokeGuessedEnd(Nanos time) {
  Change& end = changes_.empty() ? first_ : changes_.back();
  if (!std::isnan(end.value) || end.time <= time || end.time > Later(time, kGuessError)) return;
  if (changes_.empty()) {
    end.time = time;
  } else {
    changes_.pop_back();
  }
}

void HeldValue::WeighUntil(Nanos time, Nanos start, double turn) {
  if (!holds()) return;
  const double seconds = std::max(ToSeconds(Between(std::max(start, first_.time), time)), 0.0);
  sum_.Add(first_.value, seconds, turn);
  seconds_ += seconds;
}

void HeldValue::MoveOnTo(const Change& change, Nanos start, double turn) {
  WeighUntil(change.time, start, turn);
  first_ = change;
  lapsed_ = false;
  ++summed_;
}

double HeldValue::Close(Nanos start, Nanos end, double turn, bool about_zero) {
  for (const Change& change : changes_) MoveOnTo(change, start, turn);
  changes_.clear();
  WeighUntil(end, start, turn);
  const double mean = seconds_ > 0 ? sum_.Mean(seconds_, turn, first_.value, about_zero) : kMissing;
  sum_ = {};
  seconds_ = 0;
  summed_ = 0;
  return mean;
}

void HeldValue::Transfer(Archive& archive) {
  archive(first_, changes_, sum_, seconds_, summed_, lapsed_, guessed_end_);
  archive.Require(changes_.size() <= kMostChanges && std::ranges::is_sorted(changes_, {}, &Change::time));
}

}  // namespace tidemill
