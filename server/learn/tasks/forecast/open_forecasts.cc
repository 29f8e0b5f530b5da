#include "learn/tasks/forecast/open_forecasts.h"

#include <algorithm>

#include "learn/scoring/step_bands.h"
#include "learn/state/step_list.h"

namespace tidemill {
namespace {

using First = FirstStepFields;

// All that a device keeps of one target, in one place.
struct StoredTarget {
  double last = kMissing, from = kMissing, size = 0;
  Corrections parts = {};
  float value = 0, half_width = 0;
  ErrorTrend trend;
  BlendEvidence evidence;
  BlendWeights weights = {};
  Intervals::State interval;

  static StoredTarget Of(const DeviceForecasts& device, size_t target) {
    const Columns<First>& first = device.first;
    return {first[First::kLast][target],
            first[First::kFrom][target],
            first[First::kSize][target],
            device.Each(First::kCorrections, target),
            first[First::kValue][target],
            first[First::kHalfWidth][target],
            device.trend(target),
            device.evidence[target],
            device.Each(First::kWeights, target),
            device.interval(target)};
  }

  void GiveTo(DeviceForecasts& device, size_t target) const {
    Columns<First>& first = device.first;
    first[First::kLast][target] = last;
    first[First::kFrom][target] = from;
    first[First::kSize][target] = size;
    first[First::kValue][target] = value;
    first[First::kHalfWidth][target] = half_width;
    first[First::kUsualError][target] = interval.error;
    first[First::kFactor][target] = interval.factor;
    first[First::kTrendRecent][target] = trend.recent;
    first[First::kTrendUsual][target] = trend.usual;
    first[First::kTrendCount][target] = trend.count;
    device.SetEach(First::kCorrections, target, parts);
    device.SetEach(First::kWeights, target, weights);
    device.evidence[target] = evidence;
  }

  void Transfer(Archive& archive) {
    archive(evidence, last);
    TransferParts(archive, weights);
    archive(interval.error, interval.factor);
    if (archive.version() < 2) return;
    archive(from, size, value, half_width);
    TransferParts(archive, parts);
    archive(trend);
  }
};

// Version 1 kept up to 32 whole forecasts behind the newest. Only the newest one's first step is carried over: the rest
// served for scoring alone.
void ReadVersion1(Archive& archive, const Renaming& targets, size_t horizon, std::span<StoredTarget> stored) {
  struct Origin {
    double from = kMissing, size = 0, last = kMissing;

    void Transfer(Archive& archive) { archive(from, size, last); }
  };
  struct Given {
    Corrections parts = {};
    float value = 0, half_width = 0;

    void Transfer(Archive& archive) {
      TransferParts(archive, parts);
      archive(value, half_width);
    }
  };
  const size_t stride = (horizon + 31) / 32, forecasts = 1 + (horizon == 1 ? 0 : (horizon + stride - 1) / stride);
  std::vector<Origin> origins(forecasts * stored.size());
  std::vector<Given> given(origins.size() * horizon);
  targets.Transfer(archive, origins, 1, forecasts);
  targets.Transfer(archive, given, horizon, forecasts);
  for (size_t target = 0; target < stored.size(); ++target) {
    StoredTarget& own = stored[target];
    const Given& first = given[target * horizon];
    own.from = origins[target].from;
    own.size = origins[target].size;
    own.parts = first.parts;
    own.value = first.value;
    own.half_width = first.half_width;
  }
}

void TransferFurther(Archive& archive, const Renamings& names, size_t count, DeviceForecasts::Further& further) {
  const Renaming& targets = names.targets;
  const size_t horizon = names.horizon;
  bool has_bands = !further.bands.empty(), has_recent = !further.recent.empty();
  archive(further.clock, further.holds_first, further.given, further.cadence, has_bands, has_recent);
  if (has_bands) {
    further.bands.resize(count * WideBands::Count(horizon));
    StepList::OfBands<WideBands>(names).Transfer(archive, targets, further.bands);
  }
  if (has_recent) {
    further.recent.resize(count * kRecentParts * horizon);
    StepList::OfSteps(names).InRows(kRecentParts).Transfer(archive, targets, further.recent);
  }
  further.open.resize(archive.Count(further.open.size(), sizeof(Knots)));
  archive.Each(further.open);
  if (!archive.reading()) return;
  if (!targets.same()) further.open.clear();
  if (std::erase_if(further.open, [&](const OpenStep& open) { return open.step >= horizon; }) > 0)
    std::ranges::make_heap(further.open, DueLater());
  archive.Require(std::ranges::all_of(
      further.open, [&](const OpenStep& open) { return open.target < count && (has_bands || !open.seasonal()); }));
}

}  // namespace

DeviceForecasts NoForecasts(size_t targets) {
  DeviceForecasts device{.first = Columns<First>(targets), .evidence = std::vector<BlendEvidence>(targets)};
  for (size_t target = 0; target < targets; ++target) StoredTarget().GiveTo(device, target);
  return device;
}

void TransferForecasts(Archive& archive, const Renamings& names, DeviceForecasts& device) {
  archive(device.samples, device.turn);
  std::vector<StoredTarget> stored(device.first.size());
  for (size_t target = 0; target < stored.size(); ++target) stored[target] = StoredTarget::Of(device, target);
  names.targets.Transfer(archive, stored);
  if (archive.version() < 2) {
    ReadVersion1(archive, names.targets, names.stored_horizon, stored);
  } else {
    bool has_further = device.further != nullptr;
    archive(device.errors.values, has_further);
    if (has_further && archive.reading()) device.further = std::make_unique<DeviceForecasts::Further>();
    if (has_further) TransferFurther(archive, names, stored.size(), *device.further);
  }
  for (size_t target = 0; target < stored.size() && archive.reading(); ++target) stored[target].GiveTo(device, target);
}

}  // namespace tidemill
