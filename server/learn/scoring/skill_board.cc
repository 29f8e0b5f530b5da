#include "learn/scoring/skill_board.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <span>

#include "base/limits.h"
#include "base/utf8.h"
#include "learn/scoring/step_bands.h"
#include "learn/state/step_list.h"

namespace tidemill {
namespace {

// In samples.
constexpr uint32_t kSkillFoldEvery = 64;
constexpr double kSkillMemory = 4000;

constexpr size_t kShownDevices = 10, kRankedDevices = 16;

double Over(double part, double whole) { return whole > 0 && std::isfinite(part / whole) ? part / whole : kMissing; }

// Of those that tie, the plainest.
template <typename Errors>
size_t BestBaseline(const Errors& errors) {
  return std::min_element(errors.begin() + AbsoluteErrors::kFirstBaseline, errors.end()) - errors.begin();
}
Baseline BaselineAt(size_t place) { return static_cast<Baseline>(place - AbsoluteErrors::kFirstBaseline); }

}  // namespace

double AbsoluteErrors::MaeRatio() const { return Over(values[kMedian], values[BestBaseline(values)]); }

void SkillBoard::Sums::Add(const Sums& other, double weight) {
  count += weight * other.count;
  covered += weight * other.covered;
  for (size_t i = 0; i < scaled.size(); ++i) {
    scaled[i] += weight * other.scaled[i];
    own_units[i] += weight * other.own_units[i];
  }
}

Skill SkillBoard::SkillOf(std::span<const Sums> by_target) {
  Sums all;
  double of_best = 0;
  for (const Sums& sums : by_target) {
    all.Add(sums);
    of_best += sums.scaled[BestBaseline(sums.scaled)];
  }
  const size_t best = BestBaseline(all.scaled);
  const double counted = by_target.size() == 1 ? all.count : 0;
  return {.mae = Over(all.own_units[AbsoluteErrors::kMedian], counted),
          .quantile_loss = Over(all.own_units[AbsoluteErrors::kQuantileLoss], counted),
          .baseline_mae = Over(all.own_units[best], counted),
          .mae_ratio = Over(all.scaled[AbsoluteErrors::kMedian], of_best),
          .quantile_loss_ratio = Over(all.scaled[AbsoluteErrors::kQuantileLoss], of_best),
          .best = BaselineAt(best),
          .coverage = Over(all.covered, all.count)};
}

SkillBoard::SkillBoard(size_t targets, size_t horizon)
    : targets_(targets),
      horizon_(horizon),
      bands_(NarrowBands::Count(horizon)),
      pending_(targets * bands_),
      recent_(pending_),
      lifetime_(pending_),
      first_days_(pending_) {}

void SkillBoard::Add(size_t target, size_t step, float weight, bool covered, bool first_day, double unit,
                     const AbsoluteErrors& errors, const AbsoluteErrors& capped) {
  Sums& sums = (first_day ? first_days_ : pending_)[target * bands_ + NarrowBands::Of(step)];
  sums.count += weight;
  sums.covered += covered ? weight : 0;
  for (size_t i = 0; i < AbsoluteErrors::kCount; ++i) {
    sums.scaled[i] += weight * capped.values[i];
    sums.own_units[i] += weight * unit * errors.values[i];
  }
}

void SkillBoard::EndSample() {
  if (++pending_samples_ < kSkillFoldEvery) return;
  pending_samples_ = 0;
  for (size_t i = 0; i < pending_.size(); ++i) {
    recent_[i].Add(recent_[i], -(kSkillFoldEvery / kSkillMemory));
    recent_[i].Add(pending_[i]);
    lifetime_[i].Add(pending_[i]);
    pending_[i] = {};
  }
}

void SkillBoard::Rank(const std::string& device, const AbsoluteErrors& lately) {
  Forget(device);
  const size_t best = BestBaseline(lately.values);
  const double ratio = lately.MaeRatio();
  if (std::isnan(ratio) || (worst_.size() == kRankedDevices && ratio <= worst_.back().mae_ratio)) return;
  if (worst_.size() == kRankedDevices) worst_.pop_back();
  worst_.insert(std::ranges::upper_bound(worst_, ratio, std::greater(), &DeviceSkill::mae_ratio),
                {device, ratio, BaselineAt(best)});
}

void SkillBoard::Forget(const std::string& device) {
  if (const auto found = std::ranges::find(worst_, device, &DeviceSkill::device); found != worst_.end())
    worst_.erase(found);
}

void SkillBoard::Read(const std::vector<Sums>& folded, Scores& scores) const {
  std::vector<Sums> by_target(targets_), in_band(targets_);
  scores.skill_by_step.clear();
  for (size_t band = 0; band < bands_; ++band) {
    for (size_t target = 0; target < targets_; ++target) {
      in_band[target] = folded[target * bands_ + band];
      in_band[target].Add(pending_[target * bands_ + band]);
      by_target[target].Add(in_band[target]);
    }
    scores.skill_by_step.push_back({static_cast<int>(NarrowBands::Begin(band) + 1),
                                    static_cast<int>(NarrowBands::End(band, horizon_)), SkillOf(in_band)});
  }
  scores.skill = SkillOf(by_target);
  scores.skill_by_target.clear();
  for (const Sums& sums : by_target) scores.skill_by_target.push_back(SkillOf({&sums, 1}));
}

void SkillBoard::Read(LearnerStats& stats) const {
  const auto any = [](const Sums& sums) { return sums.count > 0; };
  const bool begun = std::ranges::any_of(lifetime_, any) || std::ranges::any_of(pending_, any);
  Read(begun ? recent_ : first_days_, stats.recent);
  Read(begun ? lifetime_ : first_days_, stats.lifetime);
  const auto shown = std::span(worst_).first(std::min(worst_.size(), kShownDevices));
  stats.worst_devices.assign(shown.begin(), shown.end());
}

void SkillBoard::Transfer(Archive& archive, const Renamings& names) {
  for (std::vector<Sums>* sums : {&pending_, &recent_, &lifetime_, &first_days_})
    StepList::OfBands<NarrowBands>(names).LeavingNewEntries().Transfer(archive, names.targets, *sums);
  auto count = static_cast<uint32_t>(worst_.size());
  archive(pending_samples_);
  archive.Within(count, 0, kRankedDevices);
  worst_.resize(count);
  for (DeviceSkill& ranked : worst_) {
    auto best = static_cast<uint8_t>(ranked.best);
    archive(ranked.device, ranked.mae_ratio);
    archive.Within(best, 0, kBaselineNames.size() - 1);
    ranked.best = static_cast<Baseline>(best);
    archive.Require(ranked.device.size() <= kMaxNameBytes && IsUtf8(ranked.device) && std::isfinite(ranked.mae_ratio));
  }
}

}  // namespace tidemill
