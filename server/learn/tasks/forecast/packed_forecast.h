#pragma once

#include <span>
#include <vector>

#include "base/result.h"
#include "learn/devices/resampler.h"
#include "learn/tasks/forecast/target_range.h"

namespace tidemill {

// A whole forecast in less than half the room that a result takes for it.
struct PackedForecast {
  static constexpr size_t kValue = 0, kLower = 1, kUpper = 2, kRows = 3;

  struct Origin {
    double from = kMissing, size = 0;
    Sign sign = Sign::kUnknown;

    void Transfer(Archive& archive) {
      archive(from, size);
      TransferSign(archive, sign);
    }
  };

  Nanos time = kNoTime, spacing = 0;
  std::vector<Origin> origins;  // by target; none if there is no forecast
  // In the units of OpenStep.
  std::vector<float> numbers;    // [targets, kRows, horizon]
  std::vector<float> quantiles;  // [targets, Schema::quantiles, horizon]
};

// Turns one model's packed forecasts into results, and stores either. It has no state.
class ForecastUnpacker {
 public:
  explicit ForecastUnpacker(const LearnerOptions& options);

  void Shape(PackedForecast& packed) const;
  // Of the steps after a sample, or none if they are not known.
  void FindTimes(Nanos time, Nanos spacing, std::vector<Nanos>& times) const;
  // Sets all but the times.
  void Unpack(const PackedForecast& packed, Result& result) const;

  // Steps and quantiles that the model did not have when they were stored are missing until the device's next forecast.
  void Transfer(Archive& archive, const Renamings& names, PackedForecast& packed) const;
  void Transfer(Archive& archive, const Renamings& names, Nanos spacing, Result& result) const;

 private:
  template <typename Real>
  void TransferQuantiles(Archive& archive, const Renamings& names, std::vector<Real>& quantiles) const;

  size_t horizon_, levels_;
  uint64_t levels_hash_ = 0;
  RowGrid grid_;
  std::vector<TargetRange> ranges_;
  std::vector<float> roots_;  // of 1 to the horizon
};

}  // namespace tidemill
