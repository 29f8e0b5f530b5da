#include "learn/tasks/forecast/parts/ridge_part.h"

#include <algorithm>
#include <cmath>

#include "learn/devices/prefetch.h"
#include "learn/features/fixed_point.h"
#include "learn/tasks/forecast/parts/ridge.h"

namespace tidemill {
namespace {

// While rehearsal is being shed, the ridge learns from one sample in this many. A prime, so that devices that take
// turns all get theirs.
constexpr uint64_t kHurriedRidgeShare = 61;

// About how long one core takes, which decides only how many share the work.
constexpr Nanos kLearnExample = 80, kFitRidge = 8000, kFitStep = 600;

struct RidgeState : PartState {
  explicit RidgeState(size_t size) : changes(size) {}

  std::vector<int16_t> changes;  // [targets, ridge lags + horizon], oldest first; 0 where missing
};

class RidgePart final : public ForecastPart {
 public:
  RidgePart(const LearnerOptions& options, Shards& shards)
      : shards_(shards),
        horizon_(options.schema.horizon),
        history_(options.blend ? Ridge::kLags + horizon_ : 0),
        targets_(options.schema.targets.size()),
        ridges_(options.blend ? targets_ : 0, Ridge(horizon_)),
        examples_(shards.size()),
        posted_(shards.size()) {}

  std::unique_ptr<PartState> NewDevice() const override { return std::make_unique<RidgeState>(targets_ * history_); }

  void Prefetch(const PartState* state, int stage) const override {
    const auto* const own = static_cast<const RidgeState*>(state);
    if (stage == 0) PrefetchOne(own);
    if (stage == 1) tidemill::Prefetch(own->changes);
  }

  void Prepare(std::span<const float> /*network*/, PartState* state, ForecastBasis& basis) override {
    if (ridges_.empty()) return;
    const std::span<int16_t> all = static_cast<RidgeState*>(state)->changes;
    const Readings& readings = basis.targets.readings;
    // One move serves all targets: each one's oldest change lands where its neighbour's newest then goes.
    std::shift_left(all.begin(), all.end(), 1);
    for (size_t target = 0; target < targets_; ++target)
      all[(target + 1) * history_ - 1] = ToFixed(std::isnan(readings.change[target]) ? 0 : readings.change[target]);
    if (basis.training && (!basis.hurried || basis.turn % kHurriedRidgeShare == 0)) {
      Examples& examples = examples_[basis.seat.shard];
      posted_.Post(basis.seat, {&examples, examples.usable.size()});
      examples.changes.insert(examples.changes.end(), all.begin(), all.end());
      for (size_t target = 0; target < targets_; ++target)
        examples.usable.push_back(!std::isnan(readings.change[target]) && readings.step[target] > 0 ? 1 : 0);
    }
  }

  // Apart from Prepare, by when its writes have reached the cache.
  void Answer(PartState* state, ForecastBasis& basis) override {
    const std::span<const int16_t> all = static_cast<RidgeState*>(state)->changes;
    for (size_t target = 0; target < ridges_.size(); ++target) {
      ridges_[target].Predict(all.subspan((target + 1) * history_ - Ridge::kLags, Ridge::kLags),
                              std::span(basis.parts[kRidgePart]).subspan(target * horizon_, horizon_));
    }
  }

  void Merge(size_t shards, bool ends_round) override {
    in_order_.clear();
    posted_.Empty(shards, [this](const Example& example) { in_order_.push_back(example); });
    if (in_order_.empty() && !ends_round) return;
    const Nanos each = kLearnExample * std::ssize(in_order_) + (ends_round ? kFitRidge + kFitStep * horizon_ : 0);
    shards_.Split(ridges_.size(), each, [&](size_t /*shard*/, size_t begin, size_t end) {
      for (size_t target = begin; target < end; ++target) {
        for (const auto [among, first] : in_order_) {
          if (among->usable[first + target] != 0)
            ridges_[target].Learn(std::span(among->changes).subspan((first + target) * history_, history_));
        }
        if (ends_round) ridges_[target].RefitIfDue();
      }
    });
    for (size_t shard = 0; shard < shards; ++shard) {
      examples_[shard].changes.clear();
      examples_[shard].usable.clear();
    }
  }

  void Transfer(Archive& archive, const Renamings& names) override {
    for (Ridge& ridge : ridges_) ridge.SetHorizon(static_cast<int>(names.stored_horizon));
    if (!ridges_.empty()) names.targets.Transfer(archive, ridges_);
    for (Ridge& ridge : ridges_) ridge.SetHorizon(horizon_);
    uint64_t turn = 0;
    if (archive.version() < 3) archive(turn);
  }

  void Transfer(Archive& archive, const Renamings& names, PartState* state) override {
    std::vector<int16_t>& changes = static_cast<RidgeState*>(state)->changes;
    if (ridges_.empty() || names.stored_horizon == names.horizon)
      return names.targets.Transfer(archive, changes, history_);
    const size_t length = Ridge::kLags + names.stored_horizon, kept = std::min<size_t>(length, history_);
    std::vector<int16_t> stored(targets_ * length);
    names.targets.Transfer(archive, stored, length);
    for (size_t end = 1; end <= targets_; ++end)
      std::copy_n(&stored[end * length - kept], kept, &changes[end * history_ - kept]);
  }

 private:
  // Of one shard, for each sample that teaches.
  struct Examples {
    std::vector<int16_t> changes;  // as in RidgeState
    std::vector<uint8_t> usable;   // by target
  };
  struct Example {
    const Examples* among;
    size_t first_target;
  };

  Shards& shards_;
  int horizon_, history_;
  size_t targets_;
  std::vector<Ridge> ridges_;
  PerShard<Examples> examples_;
  Inbox<Example> posted_;
  std::vector<Example> in_order_;
};

}  // namespace

std::unique_ptr<ForecastPart> MakeRidgePart(const LearnerOptions& options, Shards& shards) {
  return std::make_unique<RidgePart>(options, shards);
}

}  // namespace tidemill
