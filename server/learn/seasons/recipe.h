#pragma once

#include <algorithm>
#include <cmath>

#include "learn/seasons/memory.h"

namespace tidemill::seasons {

// How the mixer last combined a target's experts for one step ahead. Where many samples share a slot, that changes far
// more slowly than the experts do, so it serves for several samples in place of the network.
class Recipe {
 public:
  Recipe() = default;
  Recipe(const MixerForecast& forecast, const Frame& frame) : forecast_(forecast), scale_(frame.scale) {}

  // Not after a change far beyond the usual ones.
  bool Suits(const Profiles::Track& track) const { return scale_ > 0 && std::abs(track.trend) < 2 * track.step_error; }

  // Sets the knots and the mean of `forecast`, and returns their frame.
  Frame Follow(const Profiles::Track& track, const Profiles::Reading& reading, MixerForecast& forecast) const {
    Experts terms;
    for (int expert = 0; expert < kExperts; ++expert) terms[expert] = reading.experts[expert] - track.last;
    for (int kind = 0; kind < kOffsetKinds; ++kind) {
      for (int expert = 0; expert < kSeasonalExperts; ++expert)
        terms[expert] += forecast_.gates[kind] * track.offsets[kind][expert];
    }
    float mixed = 0;
    for (int expert = 0; expert < kExperts; ++expert) mixed += forecast_.shares[expert] * terms[expert];
    const float moved = mixed / scale_ - forecast_.mixed;
    forecast.mean = forecast_.mean + moved;
    std::ranges::transform(forecast_.knots, forecast.knots.begin(), [moved](float knot) { return knot + moved; });
    return {track.origin + track.last, scale_};
  }

  void Transfer(Archive& archive) {
    archive(scale_, forecast_.mean, forecast_.mixed);
    archive(forecast_.knots, forecast_.shares, forecast_.gates);
  }

 private:
  MixerForecast forecast_ = {};
  float scale_ = 0;  // 0 if there is none
};

}  // namespace tidemill::seasons
