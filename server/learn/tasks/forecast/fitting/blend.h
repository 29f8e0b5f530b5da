#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "base/archive.h"
#include "base/forecast_parts.h"

namespace tidemill {

constexpr size_t PartOfRecent(size_t recent) { return recent < kSeasonsPart ? recent : recent + 1; }
constexpr size_t StoredRecentParts(uint32_t version) {
  return StoredParts(version) - (StoredParts(version) > kSeasonsPart ? 1 : 0);
}

// How far each of them lies from the base.
using Corrections = std::array<float, kRecentParts>;
// How much of each correction to use, from 0 to 1.
using BlendWeights = std::array<float, kRecentParts>;

inline float Blended(const BlendWeights& weights, const Corrections& corrections) {
  float sum = weights[0] * corrections[0];
  for (size_t part = 1; part < kRecentParts; ++part) sum += weights[part] * corrections[part];
  return sum;
}

// Of the parts that the archive's version has.
inline void TransferParts(Archive& archive, ByPart<float>& values) {
  archive.Each(std::span(values).first(StoredParts(archive.version())));
}
inline void TransferParts(Archive& archive, Corrections& values) {
  archive.Each(std::span(values).first(StoredRecentParts(archive.version())));
}

// The weights from 0 to 1 that minimise w'Gw - 2w'c, where `gram` is G, [count, count], and `cross` is c. G must be
// symmetric, with a positive diagonal.
void FitWeights(std::span<const double> gram, std::span<const double> cross, std::span<double> weights);

// Moving averages of the products of the corrections with each other and with the one that would have been right.
class BlendEvidence {
 public:
  // It counts as `weight` outcomes, of which it remembers about `memory`.
  void Add(const Corrections& corrections, float actual, float weight, float memory) {
    count_ = std::min(count_ + weight, memory);
    const float rate = std::min(weight / count_, 1.0F);
    for (size_t a = 0, pair = 0; a < kRecentParts; ++a) {
      for (size_t b = 0; b <= a; ++b, ++pair)
        products_[pair] += rate * (corrections[a] * corrections[b] - products_[pair]);
      with_actual_[a] += rate * (corrections[a] * actual - with_actual_[a]);
    }
  }

  // The least-squares weights, counting `prior` as up to `prior_count` outcomes of one's own, and as if `doubt` more
  // had shown the corrections to be of no use.
  BlendWeights Fit(const BlendEvidence& prior, float prior_count, float doubt = 0) const;

  void Transfer(Archive& archive) {
    archive(count_);
    archive.Each(std::span(products_).first(Pairs(StoredRecentParts(archive.version()))));
    TransferParts(archive, with_actual_);
  }

 private:
  static constexpr size_t Pairs(size_t parts) { return parts * (parts + 1) / 2; }

  float count_ = 0;
  // The lower triangle, by rows, so that a new part adds to its end.
  std::array<float, kRecentParts*(kRecentParts + 1) / 2> products_ = {};
  Corrections with_actual_ = {};
};

}  // namespace tidemill
