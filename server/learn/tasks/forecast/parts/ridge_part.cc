#include "learn/tasks/forecast/parts/ridge_part.h"

#include <algorithm>
#include <cmath>

#include "learn/features/fixed_point.h"
#include "learn/tasks/forecast/parts/ridge.h"

namespace tidemill {
namespace {

// While rehearsal is being shed, the ridge learns from one sample in this many. A prime, so that devices that take
// turns all get theirs.
constexpr uint64_t kHurriedRidgeShare = 61;

struct RidgeState : PartState {
  explicit RidgeState(size_t size) : changes(size) {}

  std::vector<int16_t> changes;  // [targets, ridge lags + horizon], oldest first; 0 where missing
};

class RidgePart final : public ForecastPart {
 public:
  RidgePart(const LearnerOptions& options, const TrainingSchedule& schedule)
      : schedule_(schedule),
        horizon_(options.schema.horizon),
        history_(options.blend ? Ridge::kLags + horizon_ : 0),
        columns_(options.schema.target_columns()),
        ridges_(options.blend ? columns_.size() : 0, Ridge(horizon_)) {}

  std::unique_ptr<PartState> NewDevice() const override {
    return std::make_unique<RidgeState>(columns_.size() * history_);
  }

  void Observe(const Observation& observation, PartState* state, std::span<float> forecast) override {
    if (ridges_.empty()) return;
    std::vector<int16_t>& all = static_cast<RidgeState*>(state)->changes;
    const bool learn = observation.training && (++turn_ % kHurriedRidgeShare == 0 || !schedule_.hurried());
    // One move serves all targets: each one's oldest change lands where its neighbour's newest then goes.
    std::shift_left(all.begin(), all.end(), 1);
    for (size_t target = 0; target < columns_.size(); ++target) {
      const std::span<int16_t> changes = std::span(all).subspan(target * history_, history_);
      const InputReading& reading = observation.readings[columns_[target]];
      const bool known = !std::isnan(reading.change);
      changes.back() = ToFixed(known ? reading.change : 0);
      if (learn && known && reading.step > 0) ridges_[target].Learn(changes);
      ridges_[target].Predict(changes.last(Ridge::kLags), forecast.subspan(target * horizon_, horizon_));
    }
  }

  void Transfer(Archive& archive, const Renamings& names) override {
    for (Ridge& ridge : ridges_) ridge.SetHorizon(static_cast<int>(names.stored_horizon));
    if (!ridges_.empty()) names.targets.Transfer(archive, ridges_);
    for (Ridge& ridge : ridges_) ridge.SetHorizon(horizon_);
    archive(turn_);
  }

  void Transfer(Archive& archive, const Renamings& names, PartState* state) override {
    std::vector<int16_t>& changes = static_cast<RidgeState*>(state)->changes;
    if (ridges_.empty() || names.stored_horizon == names.horizon)
      return names.targets.Transfer(archive, changes, history_);
    const size_t length = Ridge::kLags + names.stored_horizon, kept = std::min<size_t>(length, history_);
    std::vector<int16_t> stored(columns_.size() * length);
    names.targets.Transfer(archive, stored, length);
    for (size_t end = 1; end <= columns_.size(); ++end)
      std::copy_n(&stored[end * length - kept], kept, &changes[end * history_ - kept]);
  }

 private:
  const TrainingSchedule& schedule_;
  int horizon_, history_;
  std::vector<size_t> columns_;
  std::vector<Ridge> ridges_;
  uint64_t turn_ = 0;
};

}  // namespace

std::unique_ptr<ForecastPart> MakeRidgePart(const LearnerOptions& options, const TrainingSchedule& schedule) {
  return std::make_unique<RidgePart>(options, schedule);
}

}  // namespace tidemill
