#include "learn/devices/rows/row_cell.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace tidemill {

size_t RowCell::MostExtraBytes(Aggregate how) {
  constexpr size_t kAllocation = 16;
  if (how == Aggregate::kDelta) return sizeof(Carried) + kAllocation;
  if (how != Aggregate::kHold) return 0;
  return sizeof(Carried) + HeldValue::kMostChanges * sizeof(HeldValue::Change) + 2 * kAllocation;
}

// It is stored. The mean, the sum and the last are gathered alike.
uint8_t RowCell::FormOf(const Gathering& gathering) {
  const Aggregate how = gathering.how < Aggregate::kDelta ? Aggregate::kMean : gathering.how;
  return 2 * static_cast<int>(how) + (gathering.turn > 0 ? 1 : 0);
}

void RowCell::Add(double value, Nanos time, const Gathering& gathering) {
  form_ = FormOf(gathering);
  const bool first = count_++ == 0;
  if (gathering.how == Aggregate::kMin) {
    sum_.along = first ? value : std::min(sum_.along, value);
  } else if (gathering.how == Aggregate::kMax) {
    sum_.along = first ? value : std::max(sum_.along, value);
  } else {
    sum_.Add(value, 1, gathering.turn);
  }
  if (gathering.turn > 0 && value < 0) signed_ = true;
  if (!first && time < last_time_) return;
  last_ = value;
  last_time_ = time;
  if (gathering.how == Aggregate::kDelta) carried_.Made().meter.Add(value, time, gathering.row);
}

void RowCell::Hold(HeldValue::Change change, bool guessed, Nanos start, const Gathering& gathering) {
  form_ = FormOf(gathering);
  if (gathering.turn > 0 && change.value < 0) signed_ = true;
  carried_.Made().held.Add(change, guessed, start, gathering.turn);
}

double RowCell::Close(Nanos start, Nanos end, const Gathering& gathering) {
  const WeightedSum sum = std::exchange(sum_, {});
  const uint32_t count = std::exchange(count_, 0);
  if (gathering.how == Aggregate::kHold)
    return carried_ ? carried_->held.Close(start, end, gathering.turn, signed_) : kMissing;
  if (gathering.how == Aggregate::kDelta) return carried_ ? carried_->meter.Close(start, gathering.row) : kMissing;
  if (count == 0) return kMissing;
  if (gathering.how == Aggregate::kLast) return last_;
  if (gathering.how != Aggregate::kMean) return sum.along;
  return gathering.turn > 0 ? sum.Mean(count, gathering.turn, last_, signed_) : sum.along / count;
}

void RowCell::Transfer(Archive& archive) {
  archive(sum_.along, last_, last_time_, count_);
  if (archive.version() >= 3) {
    archive(sum_.across, form_, signed_, carried_);
    return;
  }
  // Every input had the last value of an earlier row, in case it was a meter.
  double previous = kMissing;
  Nanos previous_row = kNoTime;
  archive(previous, previous_row);
  if (previous_row != kNoTime) carried_.Made().meter.Resume(previous, previous_row);
}

void RowCell::Fit(Nanos start, const Gathering& gathering) {
  const bool plain = form_ == 0, carries = gathering.how == Aggregate::kHold || gathering.how == Aggregate::kDelta;
  if (!carries) carried_.Drop();
  if (std::exchange(form_, FormOf(gathering)) == FormOf(gathering)) return;
  // Only the meter of an older version is of use to another form.
  if (!plain || gathering.how != Aggregate::kDelta) carried_.Drop();
  sum_ = {};
  if (std::exchange(count_, 0) == 0 || last_time_ == kNoTime || !std::isfinite(last_)) return;
  if (gathering.how == Aggregate::kHold) {
    Hold({last_time_, last_}, /*guessed=*/false, start, gathering);
  } else {
    Add(last_, last_time_, gathering);
  }
}

}  // namespace tidemill
