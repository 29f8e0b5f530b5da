#include "learn/tasks/forecast/parts/season_part.h"

#include <algorithm>

#include "learn/devices/prefetch.h"
#include "learn/memory/assured.h"
#include "learn/tasks/forecast/parts/season_forecaster.h"

namespace tidemill {
namespace {

// A fleet of more targets than this has no lack of new lessons, and keeps fewer old ones.
constexpr uint64_t kFewTargets = 256;
constexpr size_t kLargestChunk = 1024;

// What a fleet shares of its seasons.
class SeasonPart final : public ForecastPart {
 public:
  SeasonPart(const LearnerOptions& options, Shards& shards)
      : options_(options),
        on_(options.seasons && options.blend),
        targets_(options.schema.targets.size()),
        shards_(shards),
        cycles_(options),
        mixer_(options.training.seed),
        forecasters_(shards.size()),
        settled_(shards.size()) {}

  std::unique_ptr<PartState> NewDevice() const override { return on_ ? std::make_unique<SeasonState>() : nullptr; }

  void Prefetch(const PartState* state, int stage) const override {
    if (on_ && stage == 0) PrefetchOne(static_cast<const SeasonState*>(state));
  }

  size_t chunk_size(size_t shard) override {
    if (cycles_.census().published().in_use == 0) return 1;
    return std::clamp<size_t>(shards_.mixer(shard).preferred_batch() / options_.schema.outputs(), 1, kLargestChunk);
  }

  void Prepare(std::span<const float> /*network*/, PartState* state, ForecastBasis& basis) override {
    basis.seasonal = false;
    if (on_) ForecasterOf(basis).Prepare(static_cast<SeasonState&>(*state), basis);
  }

  void Answer(PartState* state, ForecastBasis& basis) override {
    if (basis.seasonal) ForecasterOf(basis).Answer(static_cast<SeasonState&>(*state), basis);
  }

  void Merge(size_t shards, bool ends_round) override {
    seasons::Census& census = cycles_.census();
    for (size_t shard = 0; shard < shards; ++shard) {
      if (forecasters_[shard] != nullptr) census.Add(forecasters_[shard]->TakeCounts());
    }
    const size_t room = census.published().in_use * targets_ <= kFewTargets ? most_kept_ : kAssuredLessons;
    settled_.Empty(shards, [&](const SettledLesson& settled) {
      mixer_.Learn(settled.open->lesson, settled.open->trial, settled.days, room);
    });
    if (!ends_round) return;
    census.EndRound();
    mixer_.Train(shards_);
  }

  void Revise(const PartState* state, ForecastBasis& basis) override {
    if (on_) ForecasterOf(basis).Revise(static_cast<const SeasonState&>(*state), basis);
  }

  DeviceHistory Past(const PartState* state, Nanos time) const override {
    return on_ ? cycles_.Past(static_cast<const SeasonState*>(state)->cycle, time) : DeviceHistory();
  }

  void Forget(PartState* state) override {
    if (on_) cycles_.Forget(static_cast<SeasonState*>(state)->cycle);
  }

  // A quarter is for old lessons, which a checkpoint and a growing list each copy.
  void SetSpareBytes(uint64_t bytes) override {
    most_kept_ = std::clamp<uint64_t>(bytes / 4 / (3 * sizeof(seasons::Lesson)), kAssuredLessons,
                                      seasons::FleetMixer::kMostKept);
    cycles_.census().SetSpare(bytes - bytes / 4);
  }

  void ReadStats(LearnerStats& stats) const override {
    const seasons::Counts& counts = cycles_.census().live();
    stats.seasonal_devices = counts.in_use;
    stats.season_bytes = counts.bytes;
    stats.seasons_refused = counts.refused;
    stats.mixer_trust = counts.in_use > 0 ? mixer_.trust() : kMissing;
    if (counts.in_use == 0) stats.parts[kSeasonsPart] = {};
  }

  uint64_t grown_bytes() const override { return cycles_.census().live().bytes + mixer_.bytes(); }

  void Transfer(Archive& archive, const Renamings& /*names*/) override { archive(mixer_, cycles_.census()); }

  // With seasons turned off, what was stored of them is read and let go.
  void Transfer(Archive& archive, const Renamings& names, PartState* part_state) override {
    bool stored = on_;
    archive(stored);
    if (!stored) return;
    SeasonState dropped;
    SeasonState& state = on_ ? static_cast<SeasonState&>(*part_state) : dropped;
    cycles_.Transfer(archive, names, state.cycle);
    bool held = state.held != nullptr;
    archive(held);
    if (held) {
      auto& [clock, waiting, recipes] = state.extras();
      archive(clock);
      waiting.resize(archive.Count(waiting.size(), sizeof(seasons::Lesson)));
      archive.Each(waiting);
      recipes.resize(archive.Count(recipes.size(), sizeof(MixerForecast)));
      archive.Each(recipes);
      if (!names.targets.same() || recipes.size() != targets_) recipes.clear();
    }
    if (!on_) cycles_.Forget(dropped.cycle);
  }

 private:
  SeasonForecaster& ForecasterOf(const ForecastBasis& basis) {
    std::unique_ptr<SeasonForecaster>& own = forecasters_[basis.seat.shard];
    if (own == nullptr)
      own = std::make_unique<SeasonForecaster>(options_, cycles_, mixer_, shards_, basis.seat.shard, settled_);
    return *own;
  }

  const LearnerOptions& options_;
  const bool on_;
  const size_t targets_;
  Shards& shards_;
  seasons::Cycles cycles_;
  seasons::FleetMixer mixer_;
  size_t most_kept_ = seasons::FleetMixer::kMostKept;
  PerShard<std::unique_ptr<SeasonForecaster>> forecasters_;
  Inbox<SettledLesson> settled_;
};

}  // namespace

std::unique_ptr<ForecastPart> MakeSeasonPart(const LearnerOptions& options, Shards& shards) {
  return std::make_unique<SeasonPart>(options, shards);
}

}  // namespace tidemill
