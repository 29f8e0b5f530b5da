#include "learn/devices/rows/meter.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace tidemill {
namespace {

// In reaches: what is ordinary, what is believed at once, and what is believed if it lasts.
constexpr double kOrdinaryRise = 2, kBelievedRise = 10, kLastingRise = 1000;
// The same for one that is most of the total.
constexpr double kLastingLeap = 100;
// A lasting rise of up to this share of the total is use, whatever the pace has been.
constexpr double kNearlyTheSameTotal = 0.001;
// Until a meter has moved, a rise is believed by its share of the total.
constexpr double kFirstRise = 0.05;
// A level from which the readings have leapt up is forgotten once they count on, this many rows later.
constexpr int kLeapRows = 8;
// A new level that stands still is followed after this many readings, and unless it rose by use, this many rows.
constexpr int kLastingReadings = 3, kLastingRows = 4;
// One that rises faster than can be believed is followed after this many, whose rises lie within this factor. Fewer
// will do until a row has had any use, since no pace is known that they could contradict.
constexpr int kRacingReadings = 5, kFirstRacingReadings = 3;
constexpr double kSamePace = 3;
constexpr double kBusiestFades = 1 - 1.0 / 1024;  // in each row with any use

double RowsBetween(Nanos from, Nanos to, Nanos row) {
  return from == kNoTime || to == kNoTime ? 0 : static_cast<double>(Between(from, to)) / static_cast<double>(row);
}

// The least value above `total` at which a counter may wrap: that of decimal digits, or of a binary register that
// counts ones, tenths, hundredths or thousandths.
double NextWrap(double total) {
  double wrap = std::pow(10, std::floor(std::log10(total)) + 1);
  for (const int bits : {8, 15, 16, 24, 31, 32}) {
    for (const double parts : {1, 10, 100, 1000}) {
      const double binary = std::ldexp(1, bits) / parts;
      if (binary > total) wrap = std::min(wrap, binary);
    }
  }
  return wrap;
}

}  // namespace

double Meter::Reach(const Reading& from, const Reading& to, Nanos row) const {
  // The first row has only its own use so far to go by.
  return (busiest_ > 0 ? busiest_ : std::max(used(), 0.0)) * std::max(RowsBetween(from.time, to.time, row), 1.0);
}

bool Meter::Follows(const Reading& from, const Reading& to, Nanos row, double share_of_total) const {
  const double rise = to.value - from.value, reach = Reach(from, to, row);
  return rise >= 0 && rise <= (reach > 0 ? kBelievedRise * reach : share_of_total * std::abs(from.value));
}

// Whether it goes on from the former level, and not from the present one.
bool Meter::ComesBack(const Reading& reading, Nanos row) const {
  if (std::isnan(former_.value) || !Follows(former_, reading, row, kFirstRise)) return false;
  const double step = reading.value - level_.value;
  // That the meter once stood at 0 says nothing: a fall towards it is a dip or a reset.
  if (step < 0 && former_.value <= 0) return false;
  return (step < 0 || step > kOrdinaryRise * Reach(level_, reading, row)) &&
         reading.value - former_.value < std::abs(step);
}

void Meter::Add(double value, Nanos time, Nanos row) {
  const Reading reading{value, time};
  if (std::isnan(level_.value)) {
    base_ = value;
  } else if (ComesBack(reading, row)) {
    const double counted = level_.value - origin_;
    if (counted == 0 && previous_row_ != kNoTime)
      previous_row_ = std::min(previous_row_, Later(former_.time, -row / 2));
    Rebase(value, value - former_.value - counted);
    former_ = {};
  } else if (Follows(level_, reading, row, kFirstRise)) {
    const bool outgrown = level_.value < former_.value
                              ? value >= former_.value
                              : value > level_.value && RowsBetween(former_.time, time, row) > kLeapRows;
    if (outgrown) former_ = {};
    if (value > level_.value) below_ = level_.value;
  } else if (const bool takes_back_rise = value >= below_ && value < level_.value && value > level_.value / 2;
             !takes_back_rise) {
    return Doubt(reading, row);
  }
  Believe(reading);
}

void Meter::Believe(const Reading& reading) {
  level_ = reading;
  doubts_ = 0;
  racing_ = false;
  believed_ = true;
}

// Doubted readings agree if they rise as a meter may, or else if several keep one pace, however fast.
void Meter::AddToDoubted(const Reading& reading, Nanos row) {
  const double rise = reading.value - last_doubted_.value;
  const double pace = racing_ ? (last_doubted_.value - first_doubted_.value) / (doubts_ - 1) : 0;
  const bool keeps_pace = racing_ && rise >= pace / kSamePace && rise <= pace * kSamePace;
  if (racing_ && !keeps_pace) {
    first_doubted_ = last_doubted_;
    doubts_ = 1;
    racing_ = false;
  }
  // Low readings are often garbage, so less is taken for use between them.
  const double reach = Reach(last_doubted_, reading, row);
  const bool leaps = last_doubted_.value < level_.value && reach > 0 && rise > kOrdinaryRise * reach;
  if (keeps_pace) {
    racing_ = doubts_ + 1 < (busiest_ > 0 ? kRacingReadings : kFirstRacingReadings);
    if (!racing_) busiest_ = std::max(busiest_, pace);
  } else if (doubts_ == 0 || leaps || !Follows(last_doubted_, reading, row, 1)) {
    racing_ = doubts_ > 0 && rise > 0;
    first_doubted_ = racing_ ? last_doubted_ : reading;
    doubts_ = racing_ ? 1 : 0;
  }
  last_doubted_ = reading;
  if (doubts_ < kRacingReadings) ++doubts_;
}

void Meter::Doubt(const Reading& reading, Nanos row) {
  AddToDoubted(reading, row);
  if (racing_) return;
  const bool fell = first_doubted_.value < level_.value, lasts = doubts_ >= kLastingReadings;
  const bool moves = reading.value > first_doubted_.value;
  double credit = 0;
  if (!fell && (PaceExplainsRise(row) || (lasts && RiseIsUse(row)))) {
    credit = first_doubted_.value - level_.value;
    // It comes late but whole: the rows that waited for it are no gap to be shared with.
    if (previous_row_ != kNoTime) previous_row_ = Later(previous_row_, Between(first_doubted_.time, reading.time));
  } else if (!(moves && (fell || lasts)) &&
             !(lasts && RowsBetween(first_doubted_.time, reading.time, row) >= kLastingRows)) {
    return;
  } else if (fell) {
    credit = UsedInFall(row);
  }
  former_ = level_;
  origin_ = first_doubted_.value - credit;
  Rebase(first_doubted_.value, credit);
  Believe(reading);
}

// A meter that starts again from 0 has used what it shows, and one that rolls over what was left as well.
double Meter::UsedInFall(Nanos row) const {
  const double ordinary = kOrdinaryRise * Reach(level_, first_doubted_, row), shown = first_doubted_.value;
  if (shown < 0 || shown > ordinary || shown > level_.value / 2) return 0;
  const double wrapped = NextWrap(level_.value) - level_.value + shown;
  // A small total is never far from some power.
  return wrapped <= ordinary && level_.value > kBelievedRise * ordinary ? wrapped : shown;
}

bool Meter::RiseIsUse(Nanos row) const {
  const double rise = first_doubted_.value - level_.value, reach = Reach(level_, first_doubted_, row);
  const double total = std::abs(first_doubted_.value);
  // Another meter is unlikely to show nearly the same total, however little this one has used on standby.
  if (rise <= kNearlyTheSameTotal * total) return true;
  // On a counter that is often reset, one rise may well be most of the total.
  if (rise > total / 2) return rise <= kLastingLeap * reach;
  return reach == 0 || rise <= kLastingRise * reach;
}

// Whether the doubted readings go on as fast as they began, as when a large load has been switched on.
bool Meter::PaceExplainsRise(Nanos row) const {
  const double since = RowsBetween(first_doubted_.time, last_doubted_.time, row);
  const double times = since > 0 ? std::max(RowsBetween(level_.time, first_doubted_.time, row), since) / since : 1;
  return first_doubted_.value - level_.value <= kOrdinaryRise * times * (last_doubted_.value - first_doubted_.value);
}

void Meter::Rebase(double value, double credit) {
  banked_ = used() + credit;
  base_ = level_.value = value;
  below_ = kMissing;
}

double Meter::Close(Nanos start, Nanos row) {
  if (!std::exchange(believed_, false)) return kMissing;
  const Nanos previous = std::exchange(previous_row_, start);
  const double total = used(),
               share = std::max(total, 0.0) / std::max(std::round(RowsBetween(previous, start, row)), 1.0);
  // What a wavering last digit took back is owed. A spike that an earlier row was given is not made up for with zeros.
  banked_ = total < 0 && -total < busiest_ / kBelievedRise ? total : 0;
  base_ = level_.value;
  if (share > 0) busiest_ = std::max(busiest_ * kBusiestFades, share);
  return previous == kNoTime ? kMissing : share;
}

void Meter::Resume(double value, Nanos start) {
  level_ = {value, start};
  base_ = value;
  previous_row_ = start;
}

void Meter::Transfer(Archive& archive) {
  archive(level_, below_, base_, banked_, busiest_, first_doubted_, last_doubted_, former_, origin_, previous_row_);
  archive(doubts_, racing_, believed_);
  archive.Require((doubts_ == 0 || first_doubted_.time != kNoTime) && (!racing_ || doubts_ > 1));
}

}  // namespace tidemill
