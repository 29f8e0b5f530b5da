#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "compute/mixer.h"
#include "learn/fleet/error_trend.h"
#include "learn/kernels/value_kernels.h"
#include "learn/scoring/skill_board.h"
#include "learn/tasks/forecast/fitting/blend.h"
#include "learn/tasks/forecast/fitting/intervals.h"
#include "learn/tasks/forecast/parts/due_clock.h"

namespace tidemill {

// One step of one target's forecast, as the change from `from` in units of `size` times the root of the steps ahead.
//
// Keeping every step until its outcome would take memory in the square of the horizon, so of those past the first a
// random few are kept, each standing for `weight` of them.
struct OpenStep {
  double from = kMissing;
  float size = 0;
  float weight = 1;
  int64_t due = 0;                // by Further::clock
  uint16_t target = 0, step = 0;  // from 0
  bool given = true;              // if not, `forecast_every` passed it over, and it is learnt from but not scored
  ByPart<float> parts = {};
  float reach = 0;  // the most by which a part may correct the seasons; 0 without them
  float value = 0, lower = 0, upper = 0;
  Knots knots = {};
  std::array<float, kBaselineNames.size()> baselines = {};

  bool seasonal() const { return reach > 0; }
  void Transfer(Archive& archive) {
    archive(from, size, weight, due, target, step, reach, value, lower, upper);
    TransferParts(archive, parts);
    archive(given, knots, baselines);
  }
};

// One device's forecasts that are not yet settled, and what it has learnt from those that are.
struct DeviceForecasts {
  using First = FirstStepFields;

  Corrections Each(First::Float field, size_t target) const {
    Corrections each;
    for (size_t part = 0; part < kRecentParts; ++part) each[part] = first(field, part)[target];
    return each;
  }
  void SetEach(First::Float field, size_t target, const Corrections& each) {
    for (size_t part = 0; part < kRecentParts; ++part) first(field, part)[target] = each[part];
  }
  Intervals::State interval(size_t target) const {
    return {first[First::kUsualError][target], first[First::kFactor][target]};
  }
  // Of first steps.
  ErrorTrend trend(size_t target) const {
    return {first[First::kTrendRecent][target], first[First::kTrendUsual][target], first[First::kTrendCount][target]};
  }

  // The blend with seasons, for one target and one of the WideBands.
  struct Band {
    BlendEvidence evidence;
    BlendWeights weights = {};
    float widening = 1;  // of the interval
    float reach = 0;     // the usual OpenStep::reach

    void Transfer(Archive& archive) {
      archive(evidence, widening, reach);
      TransferParts(archive, weights);
    }
  };

  // What a device with no seasons, no quantiles and only one step ahead can do without.
  struct Further {
    DueClock clock;
    bool holds_first = false;    // whether `open` has the newest forecast's first steps
    bool given = true;           // as in OpenStep, of the newest
    int64_t cadence = kNoTime;   // of the last forecast under `forecast_every`: its sample's number, or its period
    std::vector<OpenStep> open;  // a heap, with the first that is due on top
    std::vector<Band> bands;     // [targets, bands], once it has had seasons
    std::vector<float> recent;   // [targets, kRecentParts, horizon], if its forecast may have to be made again
  };

  uint64_t samples = 0;
  uint64_t turn = 0;  // of its last sample, among the fleet's
  Columns<First> first;
  std::vector<BlendEvidence> evidence;  // by target, without seasons
  std::unique_ptr<Further> further;
  AbsoluteErrors errors;  // moving sums, as in SkillBoard::Rank
};

DeviceForecasts NoForecasts(size_t targets);

// Orders Further::open.
struct DueLater {
  bool operator()(const OpenStep& a, const OpenStep& b) const { return a.due > b.due; }
};

void TransferForecasts(Archive& archive, const Renamings& names, DeviceForecasts& device);

}  // namespace tidemill
