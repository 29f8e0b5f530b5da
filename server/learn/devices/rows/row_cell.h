#pragma once

#include <cstdint>

#include "learn/devices/rows/held_value.h"
#include "learn/devices/rows/meter.h"
#include "learn/devices/rows/weighted_sum.h"
#include "learn/incidents/optional_part.h"
#include "learn/options.h"

namespace tidemill {

// How one input's readings become a row's value.
struct Gathering {
  Aggregate how = Aggregate::kMean;
  double turn = 0;  // if it is cyclic
  Nanos row = 0;    // the length of one
};

// One input of a device's open row.
class RowCell {
 public:
  // What it can come to take beyond its own size.
  static size_t MostExtraBytes(Aggregate how);

  // `value` is not missing. A held input's readings go to Hold.
  void Add(double value, Nanos time, const Gathering& gathering);
  void Hold(HeldValue::Change change, bool guessed, Nanos start, const Gathering& gathering);
  double Close(Nanos start, Nanos end, const Gathering& gathering);
  // Null unless it is a held input that has had a reading.
  HeldValue* held() const { return carried_ && is_held() ? &carried_->held : nullptr; }

  void Transfer(Archive& archive);
  // After reading, since the configuration may have changed. Of readings that were gathered in another way, it keeps
  // the last.
  void Fit(Nanos start, const Gathering& gathering);

 private:
  // What goes on from row to row.
  struct Carried {
    HeldValue held;
    Meter meter;

    void Transfer(Archive& archive) { archive(held, meter); }
  };

  // Tells apart the ways of gathering whose state differs.
  static uint8_t FormOf(const Gathering& gathering);
  bool is_held() const { return form_ / 2 == static_cast<int>(Aggregate::kHold); }

  WeightedSum sum_;  // or in `along`, the least or the greatest
  double last_ = kMissing;
  Nanos last_time_ = kNoTime;
  uint32_t count_ = 0;
  uint8_t form_ = 0;
  bool signed_ = false;  // whether a cyclic input has ever been negative
  OptionalPart<Carried> carried_;
};

}  // namespace tidemill
