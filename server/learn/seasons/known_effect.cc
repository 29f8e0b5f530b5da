#include "learn/seasons/known_effect.h"

#include <Eigen/Cholesky>
#include <Eigen/Core>
#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/limits.h"

namespace tidemill::seasons {
namespace {

// In days.
constexpr double kMomentDays = 60;
constexpr float kUsualValueDays = 8, kRegressionDays = 100, kPenaltyDays = 0.25F;
constexpr float kFarthestSpreads = 5;

// What the terms are multiplied by.
struct Modulators {
  Modulators(const Profiles::Track& track, const Profiles::Reading& reading, bool rest) {
    const float height = std::max(track.day_level - track.lowest, track.deviation) + track.unit;
    level = std::clamp((reading.experts[kRegressed] - track.lowest) / height, 0.0F, kFarthestSpreads);
    gap = rest ? 0 : std::clamp(reading.rest_gap / (track.deviation + track.unit), -kFarthestSpreads, kFarthestSpreads);
  }

  float level, gap;
};

}  // namespace

KnownEffect::KnownEffect(size_t columns, size_t targets, int slots)
    : slots_(slots),
      moments_(columns),
      usual_(slots * columns),
      gram_(targets * width() * width()),
      cross_(targets * width()),
      weights_(cross_) {}

KnownEffect::KnownEffect(const KnownEffect& stored, const Renaming& known, size_t columns, size_t targets)
    : KnownEffect(columns, targets, stored.slots_) {
  std::vector<size_t> sources(stored.columns());
  std::iota(sources.begin(), sources.end(), 0);
  known.Apply(sources, stored.columns());
  std::vector<std::pair<size_t, size_t>> places;  // here, and in `stored`
  for (size_t column = 0; column < std::min(columns, sources.size()); ++column) {
    const size_t source = sources[column];
    if (source == stored.columns()) continue;
    moments_[column] = stored.moments_[source];
    for (int slot = 0; slot < slots_; ++slot)
      usual_[slot * columns + column] = stored.usual_[slot * stored.columns() + source];
    const auto here = PlacesOf(column), there = stored.PlacesOf(source);
    for (size_t i = 0; i < here.size(); ++i) places.emplace_back(here[i], there[i]);
  }
  for (size_t target = 0; target < targets; ++target) {
    for (const auto& [place, source] : places) {
      const size_t row = target * width() + place, stored_row = target * stored.width() + source;
      cross_[row] = stored.cross_[stored_row];
      for (const auto& [other, other_source] : places)
        gram_[row * width() + other] = stored.gram_[stored_row * stored.width() + other_source];
    }
  }
  Refit();
}

std::array<size_t, 2 * KnownEffect::kBends + 1> KnownEffect::PlacesOf(size_t column) const {
  std::array<size_t, 2 * kBends + 1> places;
  std::iota(places.begin(), places.begin() + kBends, column * kBends);
  std::iota(places.begin() + kBends, places.end(), terms() + column * kBends);
  places.back() = 2 * terms() + column;
  return places;
}

size_t KnownEffect::Bytes(size_t columns, size_t targets, int slots) {
  const size_t width = (2 * kBends + 1) * columns;
  return slots * columns * sizeof(Usual) + targets * width * (width + 2) * sizeof(float);
}

std::array<float, KnownEffect::kBends> KnownEffect::Bent(size_t column, double value) const {
  const auto [mean, variance, count] = moments_[column];
  const double spread = std::sqrt(variance) + 1e-9 * std::abs(mean) + 1e-30;
  const auto z = static_cast<float>(std::clamp<double>((value - mean) / spread, -kFarthestSpreads, kFarthestSpreads));
  return {z, std::max(z, 0.0F), std::max(z - 1, 0.0F), std::min(z + 1, 0.0F)};
}

void KnownEffect::Describe(std::span<const double> values, const Place& place, std::span<float> terms,
                           std::span<float> levels) const {
  for (size_t column = 0; column < columns(); ++column) {
    const Usual& usual = usual_[place.slot.of_day * columns() + column];
    const bool known = !std::isnan(values[column]) && usual.count > 0;
    const std::array<float, kBends> bent = known ? Bent(column, values[column]) : usual.bent;
    for (size_t bend = 0; bend < kBends; ++bend) terms[column * kBends + bend] = bent[bend] - usual.bent[bend];
    levels[column] = bent[0];
  }
}

float KnownEffect::EffectOn(size_t target, std::span<const float> terms, const Profiles::Track& track,
                            const Profiles::Reading& reading, bool rest) const {
  const Modulators by(track, reading, rest);
  const float* const weights = &weights_[target * width()];
  float effect = 0;
  for (size_t term = 0; term < terms.size(); ++term)
    effect += terms[term] * (weights[term] + by.level * weights[terms.size() + term]);
  for (size_t column = 0; column < columns(); ++column)
    effect += terms[column * kBends] * by.gap * weights[2 * terms.size() + column];
  return std::isfinite(effect) ? effect : 0;
}

void KnownEffect::Learn(std::span<const double> values, std::span<const double> actuals, const Place& place,
                        const Profiles& profiles) {
  std::array<float, (2 * kBends + 1) * kMaxKnownAhead> row;
  std::array<float, kMaxKnownAhead> levels;
  Describe(values, place, row, levels);
  const auto size = static_cast<Eigen::Index>(width());
  const Eigen::Map<const Eigen::VectorXf> x(row.data(), size);
  for (size_t target = 0; target < actuals.size(); ++target) {
    const Profiles::Track& track = profiles.track(target);
    Profiles::Reading reading;
    profiles.Read(target, place, 0, reading);
    if (std::isnan(actuals[target]) || reading.day_unseen || !track.ready()) continue;
    const Modulators by(track, reading, place.slot.rest);
    for (size_t term = 0; term < terms(); ++term) row[terms() + term] = by.level * row[term];
    for (size_t column = 0; column < columns(); ++column) row[2 * terms() + column] = by.gap * row[column * kBends];
    const double most = 20 * track.scale();
    const auto residual =
        static_cast<float>(std::clamp(actuals[target] - track.origin - reading.experts[kRegressed], -most, most));
    Eigen::Map<Eigen::MatrixXf>(&gram_[target * width() * width()], size, size).noalias() += x * x.transpose();
    Eigen::Map<Eigen::VectorXf>(&cross_[target * width()], size) += residual * x;
  }

  for (size_t column = 0; column < columns(); ++column) {
    if (std::isnan(values[column])) continue;
    auto& [mean, variance, count] = moments_[column];
    count = std::min(count + 1, kMomentDays * slots_);
    // A fault code among the values must not flatten the rest for months.
    const double most = count > slots_ && variance > 0 ? 50 * std::sqrt(variance) : INFINITY;
    const double distance = std::clamp(values[column] - mean, -most, most);
    mean += distance / count;
    variance += (distance * distance * (1 - 1 / count) - variance) / count;
    Usual& usual = usual_[place.slot.of_day * columns() + column];
    usual.count = std::min(usual.count + 1, kUsualValueDays);
    const std::array<float, kBends> bent = Bent(column, values[column]);
    for (size_t bend = 0; bend < kBends; ++bend) usual.bent[bend] += (bent[bend] - usual.bent[bend]) / usual.count;
  }
  if (2 * ++unfitted_ >= slots_) Refit();
}

void KnownEffect::Refit() {
  const auto size = static_cast<Eigen::Index>(width());
  const auto slots = static_cast<float>(slots_),
             kept = 1 - static_cast<float>(std::exchange(unfitted_, 0)) / (slots * kRegressionDays);
  for (size_t at = 0; at < cross_.size(); at += width()) {
    Eigen::Map<Eigen::MatrixXf> gram(&gram_[at * width()], size, size);
    Eigen::Map<Eigen::VectorXf> cross(&cross_[at], size);
    gram *= kept;
    cross *= kept;
    const Eigen::LLT<Eigen::MatrixXf> factors(gram + kPenaltyDays * std::max(slots, 24.0F) *
                                                         Eigen::MatrixXf::Identity(size, size));
    if (factors.info() == Eigen::Success) Eigen::Map<Eigen::VectorXf>(&weights_[at], size) = factors.solve(cross);
  }
}

void KnownEffect::Transfer(Archive& archive, const Renaming& targets) {
  archive.Within(unfitted_, 0, slots_);
  archive.Each(moments_);
  archive.Each(usual_);
  targets.Transfer(archive, gram_, width() * width());
  targets.Transfer(archive, cross_, width());
  targets.Transfer(archive, weights_, width());
}

}  // namespace tidemill::seasons
