#pragma once

#include <span>
#include <vector>

#include "learn/seasons/profiles.h"

namespace tidemill::seasons {

// How values that are known ahead move one device's targets away from their profiles. It is a ridge regression on how
// far each value is from its own usual one at that time of day: bent at a few points, and also in proportion to the
// target's level, and to the gap between its weekends and its working days, which is what a holiday opens.
class KnownEffect {
 public:
  static constexpr size_t kBends = 4;

  KnownEffect() = default;
  KnownEffect(size_t columns, size_t targets, int slots);
  // With what `stored` has learnt of the columns that are still there, of which there are now `columns`.
  KnownEffect(const KnownEffect& stored, const Renaming& known, size_t columns, size_t targets);

  size_t columns() const { return moments_.size(); }
  size_t terms() const { return kBends * columns(); }
  static size_t Bytes(size_t columns, size_t targets, int slots);

  // Sets `terms`, [columns, kBends], to the departures of `values`, and `levels` to the values in their own spreads.
  // One that is missing has 0 for all.
  void Describe(std::span<const double> values, const Place& place, std::span<float> terms,
                std::span<float> levels) const;
  // `reading` is of no effect.
  float EffectOn(size_t target, std::span<const float> terms, const Profiles::Track& track,
                 const Profiles::Reading& reading, bool rest) const;

  // Once for each slot, before the profiles take `actuals`.
  void Learn(std::span<const double> values, std::span<const double> actuals, const Place& place,
             const Profiles& profiles);

  // It must have been made with the numbers that it was stored with.
  void Transfer(Archive& archive, const Renaming& targets);

 private:
  struct Moments {
    double mean = 0, variance = 0, count = 0;

    void Transfer(Archive& archive) { archive(mean, variance, count); }
  };
  struct Usual {
    std::array<float, kBends> bent = {};
    float count = 0;

    void Transfer(Archive& archive) { archive(bent, count); }
  };

  size_t width() const { return 2 * terms() + columns(); }
  // The places of a column's terms in a row of the regression.
  std::array<size_t, 2 * kBends + 1> PlacesOf(size_t column) const;
  std::array<float, kBends> Bent(size_t column, double value) const;
  void Refit();

  int slots_ = 0, unfitted_ = 0;
  std::vector<Moments> moments_;
  std::vector<Usual> usual_;                   // [slots, columns]
  std::vector<float> gram_, cross_, weights_;  // [targets, width, width], and [targets, width] twice
};

}  // namespace tidemill::seasons
