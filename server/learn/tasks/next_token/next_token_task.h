#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "base/ring.h"
#include "learn/scoring/scoreboard.h"
#include "learn/tasks/next_token/token_prior.h"
#include "learn/tasks/task.h"

namespace tidemill {

// task = "next_token": how surprising each token was. The exact figure would take a score for the whole vocabulary, so
// past a few hundred tokens it is estimated from some that are drawn by the prior.
class NextTokenTask final : public Task {
 public:
  explicit NextTokenTask(const LearnerOptions& options);

  const TokenPrior& prior() const { return prior_; }
  // What a plan's rows are to be scored against.
  std::span<const int32_t> candidates() const { return rivals_[updates_ % rivals_.size()].tokens; }
  // In place of Observe: a sample's rows are for these tokens. Only a `scored` one counts towards the model's figures.
  void Expect(std::span<const int32_t> next, bool scored);
  // Counts the targets of an update, and draws its negatives. `rows` is as in TokenPrior::Settle.
  void PlanUpdate(int32_t rows, StepPlan& plan);

  size_t truth_size() const override { return 0; }
  std::unique_ptr<TaskState> NewDevice() const override;
  void Observe(const Observation& /*observation*/, DeviceState& /*device*/) override {}
  void Answer(std::span<const float> outputs, DeviceState& device, Result& result) override;
  void WriteTargets(const Window& /*window*/, std::span<float> /*targets*/) const override {}
  LabelAnswer ApplyLabel(const Label& label, DeviceState* device, bool training) override;
  void Forget(DeviceState& /*device*/) override {}
  double ErrorAgainstUsual(const DeviceState& device) const override;
  void ReadStats(LearnerStats& stats) const override;
  void Transfer(Archive& archive, const Renamings& names, DeviceTable& devices) override;
  void Transfer(Archive& archive, const Renamings& names, DeviceState& device) override;
  void Transfer(Archive& /*archive*/, const Renamings& /*names*/, Window& /*window*/) const override {}
  const TokenPrior* token_prior() const override { return &prior_; }
  void AssignTokenPrior(std::span<const int32_t> seen, std::span<const double> counts) override {
    prior_.Assign(seen, counts);
    Settle(static_cast<int32_t>(counts.size()));
  }

 private:
  // The candidates between two updates.
  struct Rivals {
    std::vector<int32_t> tokens;
    std::vector<double> shares;  // if they are all that have been seen; none if they were drawn
    double unseen_share = 0;
  };
  struct Pending {
    struct Target {
      int32_t token;
      double share;
      bool seen;
    };
    std::vector<Target> targets;
    size_t rivals = 0;
    bool scored = false;
  };

  // After a change to the prior.
  void Settle(int32_t rows);
  bool exact() const;
  void WeighRivals();
  // In nats. `scores` are a row's.
  static double Surprise(const Pending::Target& target, const Rivals& rivals, std::span<const float> scores);

  const int negatives_;
  const double alert_threshold_;
  TokenPrior prior_;
  Random random_;
  std::array<Rivals, 4> rivals_;  // a ring, since rows are answered up to two updates later
  size_t updates_ = 0;
  Ring<Pending> pending_;

  Scoreboard scoreboard_{1, 0};
  double samples_ = 0, usual_surprise_ = 0;
  uint64_t alerts_ = 0;
};

}  // namespace tidemill
