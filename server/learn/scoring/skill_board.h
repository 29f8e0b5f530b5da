#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "learn/state/compatibility.h"
#include "learn/stats.h"

namespace tidemill {

// The absolute errors of one step of a forecast, or sums of them.
struct AbsoluteErrors {
  static constexpr size_t kMedian = 0, kQuantileLoss = 1, kFirstBaseline = 2;
  static constexpr size_t kCount = kFirstBaseline + kBaselineNames.size();

  // Of the median over that of the best baseline, or kMissing.
  double MaeRatio() const;

  std::array<float, kCount> values = {};
};

// Sums up how forecasts compare with the plain baselines: by target, by step ahead, and for the worst devices.
class SkillBoard {
 public:
  SkillBoard(size_t targets, size_t horizon);

  // `errors` are in the device's usual changes, each of which is `unit`, and `capped` are the same with a limit. They
  // stand for `weight` steps. A device's `first_day` has only the last value for a baseline, which would flatter the
  // model, so it is shown only until there is anything else.
  void Add(size_t target, size_t step, float weight, bool covered, bool first_day, double unit,
           const AbsoluteErrors& errors, const AbsoluteErrors& capped);
  void EndSample();
  // `lately` are sums of one device's capped errors.
  void Rank(const std::string& device, const AbsoluteErrors& lately);
  void Forget(const std::string& device);

  void Read(LearnerStats& stats) const;
  void Transfer(Archive& archive, const Renamings& names);

 private:
  struct Sums {
    double count = 0, covered = 0;
    std::array<double, AbsoluteErrors::kCount> scaled = {}, own_units = {};

    void Add(const Sums& other, double weight = 1);
    void Transfer(Archive& archive) { archive(count, covered, scaled, own_units); }
  };

  // Each target is held against its own best baseline.
  static Skill SkillOf(std::span<const Sums> by_target);
  void Read(const std::vector<Sums>& folded, Scores& scores) const;

  size_t targets_, horizon_, bands_;
  std::vector<Sums> pending_, recent_, lifetime_, first_days_;  // [targets, bands]
  uint32_t pending_samples_ = 0;
  std::vector<DeviceSkill> worst_;  // the worst first; more than are shown, since some will improve
};

}  // namespace tidemill
