#include "learn/tasks/next_token/next_token_stager.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "learn/learner_parts.h"
#include "learn/tasks/next_token/next_token_task.h"

namespace tidemill {
namespace {

class NextTokenStager final : public Stager {
 public:
  explicit NextTokenStager(LearnerParts& parts)
      : parts_(parts), runner_(parts.runner), task_(static_cast<NextTokenTask&>(*parts.task)) {}

  void Stage(const Staging& staging) override {
    const bool query = staging.use != Staging::Use::kStream, learn = parts_.training && !query;
    if (!query) parts_.NoteSequence(staging.device, staging.result.time, 0);
    StepPlan& plan = runner_.plan();
    if (plan.rows.empty()) plan.candidates.assign(task_.candidates().begin(), task_.candidates().end());

    const size_t before = plan.rows.size();
    ForEachTarget(staging.sample, learn, staging.device.context, [&](std::span<const int32_t> context, int32_t next) {
      AddRow(context, next);
      if (!learn) return;
      Window& window = MakeWindow(context, next);
      parts_.schedule.Teach(window);
      parts_.schedule.StopAwaiting(window);
    });
    task_.Expect(std::span(plan.row_next).subspan(before), staging.use != Staging::Use::kQuery);
    runner_.AddSequences(staging.device, plan.rows.size() - before, staging.result, staging.counted);
  }

  // Its answers are never averaged, since most of its weights are in tables.
  void AddUpdate(std::span<Window* const> windows, bool /*averaged*/) override {
    if (windows.empty()) return;
    StepPlan& plan = runner_.plan();
    for (const Window* window : windows) {
      plan.windows.push_back({.length = window->steps, .weight = 1.0F / static_cast<float>(windows.size())});
      plan.window_tokens.insert(plan.window_tokens.end(), window->tokens.begin(), window->tokens.end() - 1);
      plan.window_next.push_back(window->tokens.back());
    }
    task_.PlanUpdate(parts_.sequences.rows(), plan);
    runner_.PlanUpdate(std::log1p(plan.negatives.size()), /*averaged=*/false);
  }

  void MakeWindows(const Sample& sample, std::vector<Window*>& windows) override {
    std::vector<int32_t> own;
    ForEachTarget(sample, /*learn=*/true, own, [&](std::span<const int32_t> context, int32_t next) {
      windows.push_back(&MakeWindow(context, next));
    });
  }

  size_t known_tokens() const override { return task_.prior().seen().size(); }

  absl::Status FindNextTokens(const DeviceState& device, int count, Result& result) override {
    TIDEMILL_RETURN_IF_ERROR(runner_.Drain());
    const TokenPrior& prior = task_.prior();
    ranked_.clear();
    double largest = 0;
    for (std::span<const int32_t> rest = prior.seen(); !rest.empty();) {
      const std::span<const int32_t> some = rest.first(std::min<size_t>(rest.size(), kMaxCandidates));
      rest = rest.subspan(some.size());
      AddRow(device.context, some[0]);
      runner_.plan().candidates.assign(some.begin(), some.end());
      TIDEMILL_RETURN_IF_ERROR(runner_.Drain());
      for (size_t i = 0; i < some.size(); ++i) {
        const float score = runner_.output().row_outputs[i + 1];
        ranked_.push_back({std::isfinite(score) ? score : 0, some[i]});
        largest = std::max(largest, ranked_.back().weight);
      }
    }
    double total = prior.unseen_share() * std::exp(-largest);
    for (auto& [weight, token] : ranked_) total += weight = prior.Share(token) * std::exp(weight - largest);

    const bool words = parts_.sequences.has_words();
    const Vocabulary& vocabulary = parts_.sequences.vocabulary();
    const auto nameless = [&](const Ranked& each) {
      return each.token >= vocabulary.size() || vocabulary.word(each.token).empty();
    };
    if (words) std::erase_if(ranked_, nameless);
    const auto end = ranked_.begin() + std::min<ptrdiff_t>(count, std::ssize(ranked_));
    std::ranges::partial_sort(ranked_, end, std::greater());
    result.next_tokens.clear();
    for (const auto& [weight, token] : std::span(ranked_.begin(), end)) {
      result.next_tokens.push_back(
          {words ? vocabulary.word(token) : "", words ? 0 : token, total > 0 ? weight / total : 0});
    }
    return absl::OkStatus();
  }

  void Transfer(Archive& archive, const Renamings& /*names*/, Window& window) override {
    archive.Within(window.steps, 0, parts_.options.context);
    archive(window.tokens);
    archive.Require(std::ssize(window.tokens) == window.steps + 1);
  }

 private:
  struct Ranked {
    double weight;
    int32_t token;

    auto operator<=>(const Ranked&) const = default;
  };

  // Gives `take` each token to predict, with those before it, and leaves `context` as it is after the sample. A word's
  // first use is predicted as an unknown word, which is all that the model could have said of it.
  template <typename Take>
  void ForEachTarget(const Sample& sample, bool learn, std::vector<int32_t>& context, Take take) {
    const Schema& schema = parts_.options.schema;
    if (schema.sequence) context.clear();
    for (const auto [row, fresh] : parts_.sequences.Tokenize(sample, learn)) {
      if (schema.labels.empty()) take(context, fresh ? Vocabulary::kUnknown : row);
      if (std::ssize(context) == parts_.options.context) context.erase(context.begin());
      context.push_back(row);
    }
    if (!sample.label.empty() && !std::isnan(sample.label[0])) take(context, static_cast<int32_t>(sample.label[0]));
  }

  void AddRow(std::span<const int32_t> context, int32_t next) {
    StepPlan& plan = runner_.plan();
    plan.rows.push_back({.length = static_cast<int32_t>(context.size())});
    plan.row_tokens.insert(plan.row_tokens.end(), context.begin(), context.end());
    plan.row_next.push_back(next);
  }

  Window& MakeWindow(std::span<const int32_t> context, int32_t next) {
    Window& window = parts_.OpenSequence();
    window.steps = static_cast<int>(context.size());
    window.tokens.assign(context.begin(), context.end());
    window.tokens.push_back(next);
    return window;
  }

  LearnerParts& parts_;
  StepRunner& runner_;
  NextTokenTask& task_;
  std::vector<Ranked> ranked_;
};

}  // namespace

std::unique_ptr<Stager> MakeNextTokenStager(LearnerParts& parts) { return std::make_unique<NextTokenStager>(parts); }

}  // namespace tidemill
