#include "learn/tasks/next_token/next_token_task.h"

#include <algorithm>
#include <cmath>

#include "learn/fleet/error_trend.h"

namespace tidemill {
namespace {

constexpr size_t kMostExactTokens = 256;
constexpr size_t kDrawnRivals = 64;

// The anomaly score is s / (s + the usual surprise + this). In a stream that holds no surprises, it reaches 0.75 at a
// probability of one in a thousand.
constexpr double kLeastUsualSurprise = 2.3;
constexpr double kUsualMemory = 2000, kSamplesBeforeAlerts = 500;

struct NextTokenState : TaskState {
  bool alerting = false;
  ErrorTrend trend;  // of its surprise
};

}  // namespace

NextTokenTask::NextTokenTask(const LearnerOptions& options)
    : negatives_(options.training.negatives),
      alert_threshold_(options.alert_threshold),
      prior_(options.network.vocabulary),
      random_(Mix(options.training.seed + 2)) {
  // Nothing is known yet of how many words there are.
  Settle(options.schema.tokens.empty() ? 1 : options.network.vocabulary);
}

std::unique_ptr<TaskState> NextTokenTask::NewDevice() const { return std::make_unique<NextTokenState>(); }

bool NextTokenTask::exact() const { return prior_.seen().size() <= kMostExactTokens; }

void NextTokenTask::Settle(int32_t rows) {
  prior_.Settle(rows);
  std::vector<int32_t>& tokens = rivals_[++updates_ % rivals_.size()].tokens;
  if (exact()) {
    tokens.assign(prior_.seen().begin(), prior_.seen().end());
  } else {
    tokens.resize(kDrawnRivals);
    for (int32_t& token : tokens) token = prior_.Draw(random_);
  }
  WeighRivals();
}

void NextTokenTask::WeighRivals() {
  Rivals& rivals = rivals_[updates_ % rivals_.size()];
  rivals.shares.resize(exact() ? rivals.tokens.size() : 0);
  for (size_t i = 0; i < rivals.shares.size(); ++i) rivals.shares[i] = prior_.Share(rivals.tokens[i]);
  rivals.unseen_share = prior_.unseen_share();
}

void NextTokenTask::PlanUpdate(int32_t rows, StepPlan& plan) {
  for (const int32_t token : plan.window_next) prior_.Count(token);
  Settle(rows);
  plan.negatives.resize(negatives_);
  for (int32_t& token : plan.negatives) token = prior_.Draw(random_);
}

void NextTokenTask::Expect(std::span<const int32_t> next, bool scored) {
  Pending& pending = pending_.Push();
  pending.targets.clear();
  // Before its first update, a model of words has nothing to choose between.
  if (prior_.rows() == 1) next = {};
  for (const int32_t token : next) pending.targets.push_back({token, prior_.Share(token), prior_.has_seen(token)});
  pending.rivals = updates_ % rivals_.size();
  pending.scored = scored;
}

double NextTokenTask::Surprise(const Pending::Target& target, const Rivals& rivals, std::span<const float> scores) {
  // The others' weight, with the target's own score as the unit.
  const auto weight = [&](float score) { return static_cast<double>(std::exp(std::min(score - scores[0], 80.0F))); };
  const bool drawn = rivals.shares.size() != rivals.tokens.size();
  double others = 0, count = 0;
  for (size_t i = 0; i < rivals.tokens.size(); ++i) {
    if (rivals.tokens[i] == target.token) continue;
    others += (drawn ? 1 : rivals.shares[i]) * weight(scores[i + 1]);
    count += 1;
  }
  const double unseen = std::max(0.0, rivals.unseen_share - (target.seen ? 0 : target.share));
  if (drawn) others = std::max(0.0, 1 - unseen - target.share) * (count > 0 ? others / count : weight(0));
  others += unseen * weight(0);
  return std::log1p(others / target.share);
}

void NextTokenTask::Answer(std::span<const float> outputs, DeviceState& device, Result& result) {
  const Pending& pending = pending_.Pop();
  const Rivals& rivals = rivals_[pending.rivals];
  const size_t width = rivals.tokens.size() + 1;
  double ours = 0, unigram = 0;
  for (size_t row = 0; row < pending.targets.size(); ++row) {
    ours += Surprise(pending.targets[row], rivals, outputs.subspan(row * width, width));
    unigram -= std::log(pending.targets[row].share);
  }
  const double surprise = ours / static_cast<double>(pending.targets.size());
  if (!std::isfinite(surprise)) return;  // it had no token
  result.loss = surprise;
  result.anomaly = surprise / (surprise + usual_surprise_ + kLeastUsualSurprise);
  if (!pending.scored) return;

  auto& state = static_cast<NextTokenState&>(*device.task);
  state.trend.Add(surprise);
  const bool high = samples_ >= kSamplesBeforeAlerts && result.anomaly >= alert_threshold_;
  result.alert = !std::exchange(state.alerting, high) && high;
  if (result.alert) ++alerts_;
  samples_ = std::min(samples_ + 1, kUsualMemory);
  usual_surprise_ += (surprise - usual_surprise_) / samples_;
  scoreboard_.AddErrors(0, {.scaled = ours, .scaled_baseline = unigram});
  scoreboard_.AddLoss(surprise);
}

LabelAnswer NextTokenTask::ApplyLabel(const Label& /*label*/, DeviceState* /*device*/, bool /*training*/) {
  return {LabelOutcome::kRejected, 0, "this model predicts the next token, and takes no labels apart from its samples"};
}

void NextTokenTask::ReadStats(LearnerStats& stats) const {
  scoreboard_.Read(stats);
  stats.recent.columns.clear();
  stats.lifetime.columns.clear();
  stats.parts = {};
  stats.alerts = alerts_;
}

void NextTokenTask::Transfer(Archive& archive, const Renamings& /*names*/, DeviceTable& /*devices*/) {
  std::vector<int32_t>& tokens = rivals_[updates_ % rivals_.size()].tokens;
  archive(prior_, random_.state(), tokens, samples_, usual_surprise_, alerts_);
  scoreboard_.Transfer(archive, Renaming(1));
  const auto known = [&](int32_t token) { return token >= 0 && token < prior_.rows(); };
  if (archive.Require(tokens.size() <= kMostExactTokens && std::ranges::all_of(tokens, known))) WeighRivals();
}

void NextTokenTask::Transfer(Archive& archive, const Renamings& /*names*/, DeviceState& device) {
  auto& state = static_cast<NextTokenState&>(*device.task);
  archive(state.alerting, state.trend);
}

double NextTokenTask::ErrorAgainstUsual(const DeviceState& device) const {
  return static_cast<const NextTokenState&>(*device.task).trend.ratio();
}

}  // namespace tidemill
