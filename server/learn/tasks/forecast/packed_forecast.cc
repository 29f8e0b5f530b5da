#include "learn/tasks/forecast/packed_forecast.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "base/random.h"
#include "learn/state/step_list.h"
#include "learn/tasks/forecast/first_step_rules.h"

namespace tidemill {

ForecastUnpacker::ForecastUnpacker(const LearnerOptions& options)
    : horizon_(options.schema.horizon),
      levels_(options.schema.quantiles.size()),
      grid_(options),
      ranges_(TargetRange::Of(options)) {
  for (size_t step = 1; step <= horizon_; ++step) roots_.push_back(std::sqrt(static_cast<float>(step)));
  for (const double level : options.schema.quantiles) levels_hash_ = Mix(levels_hash_ + std::bit_cast<uint64_t>(level));
}

void ForecastUnpacker::Shape(PackedForecast& packed) const {
  packed.origins.resize(ranges_.size());
  packed.numbers.resize(ranges_.size() * PackedForecast::kRows * horizon_);
  packed.quantiles.resize(ranges_.size() * levels_ * horizon_);
}

void ForecastUnpacker::FindTimes(Nanos time, Nanos spacing, std::vector<Nanos>& times) const {
  times.resize(time != kNoTime && (spacing > 0 || grid_.in_use()) ? horizon_ : 0);
  for (Nanos& next : times) next = time = grid_.in_use() ? grid_.After(time) : Later(time, spacing);
}

void ForecastUnpacker::Unpack(const PackedForecast& packed, Result& result) const {
  for (std::vector<double>* values : {&result.values, &result.lower, &result.upper})
    values->resize(ranges_.size() * horizon_);
  result.quantiles.resize(packed.quantiles.size());
  for (size_t target = 0; target < ranges_.size(); ++target) {
    const PackedForecast::Origin& origin = packed.origins[target];
    const TargetRange range = ranges_[target].With(origin.sign);
    const float* const first = &packed.numbers[target * PackedForecast::kRows * horizon_];
    if (!range.bounded() && range.turn == 0 && levels_ == 0) {
      for (size_t step = 0, output = target * horizon_; step < horizon_; ++step, ++output) {
        const double unit = origin.size * roots_[step];
        result.values[output] = origin.from + first[PackedForecast::kValue * horizon_ + step] * unit;
        result.lower[output] = origin.from + first[PackedForecast::kLower * horizon_ + step] * unit;
        result.upper[output] = origin.from + first[PackedForecast::kUpper * horizon_ + step] * unit;
      }
      continue;
    }
    const double half_turn = range.turn > 0 ? range.turn / 2 : INFINITY;
    for (size_t step = 0; step < horizon_; ++step) {
      const float* const numbers = first + step;
      const double unit = origin.size * roots_[step], change = numbers[PackedForecast::kValue] * unit;
      const double from = origin.from + range.Unwinding(origin.from + change, origin.sign);
      const auto unpacked = [&](float scaled) {
        const double plain = from + std::min(std::max(scaled * unit, change - half_turn), change + half_turn);
        const double slack = kBoundSlack * std::abs(scaled * unit);
        return plain - slack <= range.min ? range.min : plain + slack >= range.max ? range.max : plain;
      };
      const size_t output = target * horizon_ + step;
      result.values[output] = unpacked(numbers[PackedForecast::kValue * horizon_]);
      result.lower[output] = unpacked(numbers[PackedForecast::kLower * horizon_]);
      result.upper[output] = unpacked(numbers[PackedForecast::kUpper * horizon_]);
      for (size_t level = 0; level < levels_; ++level) {
        const size_t at = (target * levels_ + level) * horizon_ + step;
        result.quantiles[at] = unpacked(packed.quantiles[at]);
      }
    }
  }
}

template <typename Real>
void ForecastUnpacker::TransferQuantiles(Archive& archive, const Renamings& names, std::vector<Real>& quantiles) const {
  const size_t lists = ranges_.size() * levels_;
  uint64_t stored_hash = archive.reading() ? 0 : levels_hash_;
  quantiles.resize(lists * horizon_, NAN);
  if (archive.version() >= 2) archive(stored_hash, quantiles);
  if (!archive.reading()) return;
  const std::vector<Real> stored = std::exchange(quantiles, std::vector<Real>(lists * horizon_, NAN));
  if (stored_hash != levels_hash_ || !names.targets.same() || stored.size() != lists * names.stored_horizon) return;
  for (size_t list = 0; list < lists; ++list) {
    std::copy_n(&stored[list * names.stored_horizon], std::min(names.stored_horizon, horizon_),
                &quantiles[list * horizon_]);
  }
}

void ForecastUnpacker::Transfer(Archive& archive, const Renamings& names, PackedForecast& packed) const {
  packed.numbers.resize(ranges_.size() * PackedForecast::kRows * horizon_, NAN);
  Shape(packed);
  archive(packed.time, packed.spacing);
  names.targets.Transfer(archive, packed.origins);
  StepList::OfSteps(names)
      .InRows(PackedForecast::kRows)
      .LeavingNewEntries()
      .Transfer(archive, names.targets, packed.numbers);
  TransferQuantiles(archive, names, packed.quantiles);
}

void ForecastUnpacker::Transfer(Archive& archive, const Renamings& names, Nanos spacing, Result& result) const {
  for (std::vector<double>* values : {&result.values, &result.lower, &result.upper}) {
    values->resize(ranges_.size() * horizon_, kMissing);
    StepList::OfSteps(names).LeavingNewEntries().Transfer(archive, names.targets, *values);
  }
  std::vector<Nanos>& times = result.forecast_times;
  archive(times);
  archive.Require(times.empty() || times.size() == names.stored_horizon);
  if (!times.empty() && times.size() != horizon_) FindTimes(result.time, spacing, times);
  TransferQuantiles(archive, names, result.quantiles);
}

}  // namespace tidemill
