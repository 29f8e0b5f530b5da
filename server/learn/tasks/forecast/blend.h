#pragma once

#include <array>
#include <span>

#include "base/archive.h"
#include "base/forecast_parts.h"

namespace tidemill {

// How much of each part's forecast change to use. Each is from 0 to 1; with all 0 the forecast is the last value.
using BlendWeights = ByPart<float>;

inline float Blended(const BlendWeights& weights, const ByPart<float>& forecasts) {
  float sum = weights[0] * forecasts[0];
  for (size_t part = 1; part < kParts; ++part) sum += weights[part] * forecasts[part];
  return sum;
}

// Of the parts that the archive's version has.
inline void TransferParts(Archive& archive, ByPart<float>& values) {
  archive.Each(std::span(values).first(StoredParts(archive.version())));
}

// The weights from 0 to 1 that minimise w'Gw - 2w'c, where `gram` is G, [count, count], and `cross` is c. G must be
// symmetric, with a positive diagonal.
void FitWeights(std::span<const double> gram, std::span<const double> cross, std::span<double> weights);

// Moving averages of the products of the parts' forecasts with each other and with what then happened.
class BlendEvidence {
 public:
  // `memory` is in calls.
  void Add(const ByPart<float>& forecasts, float actual, float memory);

  // The least-squares weights, counting `prior` as up to `prior_count` of one's own calls.
  BlendWeights Fit(const BlendEvidence& prior, float prior_count) const;

  void Transfer(Archive& archive) {
    archive(count_);
    archive.Each(std::span(products_).first(Pairs(StoredParts(archive.version()))));
    TransferParts(archive, with_actual_);
  }

 private:
  static constexpr size_t Pairs(size_t parts) { return parts * (parts + 1) / 2; }

  float count_ = 0;
  // The lower triangle, by rows, so that a new part adds to its end.
  std::array<float, kParts*(kParts + 1) / 2> products_ = {};
  ByPart<float> with_actual_ = {};
};

}  // namespace tidemill
