#pragma once

#include <span>
#include <vector>

#include "base/limits.h"
#include "learn/seasons/known_effect.h"
#include "learn/seasons/profiles.h"

namespace tidemill::seasons {

// From these on, the mixer's inputs mean something only to one fleet.
inline constexpr int kFleetOriginInputs = 72, kFleetStepInputs = 30;
// The step inputs that are 1 where the week, or the day, has no past.
inline constexpr int kWeekUnseenInput = 28, kDayUnseenInput = 29;

// Turns the mixer's numbers for one target into the device's own: zero + scale * number.
struct Frame {
  double zero = 0;
  float scale = 1;
};

// One step ahead, as all of a device's targets have it.
struct Outlook {
  Place place;
  float steps;  // ahead, from 1
  std::array<float, 4> time_of_day;
  std::array<float, KnownEffect::kBends * kMaxKnownAhead> terms;
  std::array<float, kMaxKnownAhead> levels;
};

// A device's profiles and the effect of what is known ahead, and what the mixer is told of them.
class Memory {
 public:
  Memory() = default;
  Memory(size_t targets, size_t known, Grid grid, double position);
  // The effect of known values starts again.
  Memory(const Memory& other, size_t known, Grid grid, double position);

  const Profiles& profiles() const { return profiles_; }
  // How many samples usually fall in one slot.
  float samples_in_slot() const { return 1 / (stride_ * static_cast<float>(profiles_.grid().slots)); }
  static size_t Bytes(size_t targets, size_t known, Grid grid);

  // As Profiles::Add. `known` has the values that were known for this time.
  void Add(double position, double stride, std::span<const double> values, std::span<const double> known);

  // Of the last sample. The target must be ready. `identity` tells it from the model's other targets.
  Frame Describe(size_t target, uint64_t identity, MixerOrigin& origin) const;
  void Look(double position, int steps, std::span<const double> known, Outlook& outlook) const;
  void Describe(size_t target, const Frame& frame, const Outlook& outlook, MixerStep& step) const;
  // Of the loss of an example for that step: errors just ahead are small, and would otherwise count for little.
  float WeightOf(size_t target, const Frame& frame, int steps) const;

  // `known` is of the columns known ahead, of which there are now `known_count`.
  void Transfer(Archive& archive, const Renaming& targets, size_t count, const Renaming& known, size_t known_count);

 private:
  Profiles profiles_;
  KnownEffect effect_;
  float stride_ = 1;
  bool rest_ = false;     // of the last sample
  int learnt_slot_ = -1;  // of the week, that `effect_` last learnt from
};

}  // namespace tidemill::seasons
