#include "learn/incidents/anomaly/departures.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace tidemill {
namespace {

// The departures, in usual distances, that have a strength of 1.
constexpr double kInOneSample = 12, kInOneHour = 10, kInThreeHours = 1.9, kOnAverage = 2.3, kOverWeeks = 3.5;
constexpr float kMeanRate = 0.12F;
constexpr double kHalfTrustedDays = 3;
constexpr float kSpike = 2;  // how far one hour may lead the mean, beyond the median of three

}  // namespace

double Departures::Trust() const { return (hours_.days() + 1) / (hours_.days() + 1 + kHalfTrustedDays); }

void Departures::EndHour(bool troubled, Evidence& evidence) {
  const double mean = sum_ / count_;
  const double share = 1.0 / std::exchange(count_, 0);
  hours_.End(mean, std::max(high_ - mean, mean - low_), troubled);
  if (!usual_) return;
  const auto departure = static_cast<float>(std::clamp(usual_->Departure(mean, share * usual_->within), -1e6, 1e6));
  latest_ = {departure, latest_[0], latest_[1]};
  std::array sorted = latest_;
  std::ranges::sort(sorted);
  const float lasting = std::clamp(0.0F, sorted[0], sorted[2]);
  mean_ = std::lerp(
      mean_, std::clamp(departure, std::min(sorted[1], 0.0F) - kSpike, std::max(sorted[1], 0.0F) + kSpike), kMeanRate);

  evidence = {.value = mean, .usual = *usual_, .hour_departure = departure};
  const auto weigh = [&](double signed_strength, int hours) {
    const double strength = std::abs(signed_strength) * Trust();
    // An average that lingers after the input has come back is no news.
    if (strength <= evidence.strength || signed_strength * departure < std::abs(signed_strength)) return;
    evidence.strength = strength;
    evidence.above = signed_strength > 0;
    evidence.hours = hours;
  };
  weigh(departure / kInOneHour, 1);
  weigh(lasting / kInThreeHours, 3);
  weigh(mean_ / kOnAverage, 8);

  const UsualHours::Creep& creep = hours_.creep();
  evidence.creep = std::min(std::abs(creep.Departure()), 1e6) / kOverWeeks;
  if (evidence.creep <= evidence.strength || !hours_.week_was_calm()) return;
  evidence.strength = evidence.creep;
  evidence.above = creep.recent > creep.usual;
  evidence.hours = kWeek;
}

Departures::Evidence Departures::Add(double value, const Moment& now, bool troubled) {
  Evidence evidence;
  if (now.hour != hour_) {
    if (count_ > 0) EndHour(troubled, evidence);
    usual_ = hours_.Begin(hour_ = now.hour);
  } else if (count_ == 0) {
    return evidence;  // it came early, when its hour had been taken to be over
  }
  if (count_++ == 0) {
    sum_ = 0;
    low_ = high_ = value;
  }
  sum_ += value;
  low_ = std::min(low_, value);
  high_ = std::max(high_, value);
  if (now.ends_hour) EndHour(troubled, evidence);

  const double slack = usual_ ? kSlack * usual_->within : 0;
  if (!usual_ || std::abs(value - usual_->mean) <= slack) return evidence;
  const double strength = std::min(std::abs(usual_->Departure(value, slack)), 1e6) * Trust() / kInOneSample;
  if (strength <= evidence.strength) return evidence;
  return {strength, value > usual_->mean, 0, value, *usual_, evidence.hour_departure, evidence.creep};
}

void Departures::Transfer(Archive& archive) {
  bool has_usual = usual_.has_value();
  archive(hour_, count_, sum_, low_, high_, has_usual, latest_, mean_, hours_);
  if (has_usual) archive(archive.reading() ? usual_.emplace() : *usual_);
  archive.Require(hour_ == hours_.hour() && (count_ == 0 || hour_ >= 0));
}

}  // namespace tidemill
