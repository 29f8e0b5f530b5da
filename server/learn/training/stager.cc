#include "learn/training/stager.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/extend.h"
#include "base/limits.h"
#include "learn/devices/prefetch.h"
#include "learn/scoring/scoreboard.h"
#include "learn/shards/batch_encoder.h"

namespace tidemill {
namespace {

// What outputs of 0 would score on some targets.
struct TrivialLoss {
  double terms = 0, sum = 0;

  static TrivialLoss Of(Loss loss, std::span<const float> targets) {
    TrivialLoss trivial;
    for (const float target : targets) {
      if (std::isnan(target)) continue;
      trivial.terms += 1;
      trivial.sum += loss == Loss::kLogistic ? std::log(2) : LossOf(loss, target);
    }
    return trivial;
  }
};

// Weighs the plan's windows so that the loss is a mean over their targets, and makes them an update.
void PlanMeanLoss(StepRunner& runner, const TrivialLoss& trivial, bool averaged) {
  StepPlan& plan = runner.plan();
  const Network& network = runner.shape().network;
  if (trivial.terms == 0) return plan.ClearWindows();  // every value was missing
  const bool classes = network.loss == Loss::kCrossEntropy;
  const double weight = (classes ? network.outputs : 1) / trivial.terms;
  for (TrainingWindow& window : plan.windows) window.weight = static_cast<float>(weight);
  runner.PlanUpdate(classes ? std::log(network.outputs) : trivial.sum * weight, averaged);
}

// Staging a step only finds it its places. Its values are encoded with the rest of its batch.
class StepStager final : public Stager {
 public:
  StepStager(InputEncoder& encoder, Task& task, TrainingSchedule& schedule, StepRunner& runner, Shards& shards)
      : encoder_(encoder),
        task_(task),
        pool_(schedule.pool()),
        schedule_(schedule),
        runner_(runner),
        shards_(shards),
        batch_encoder_(encoder, task, shards),
        kept_size_(encoder.kept_size()) {
    runner.BeforeSubmit([this] { EncodeBatch(); });
  }

  size_t Stage(const Staging& staging) override {
    DeviceState& device = staging.device;
    const Result& result = staging.result;
    const bool query = staging.use != Staging::Use::kStream, learn = staging.learn && !query;
    const bool opens = query ? !device.stepped() : device.window == nullptr;
    if (opens && !query) OpenWindow(device);
    Batch::Entry& entry =
        runner_.AddRow(device, opens ? pool_.TakeSlot() : device.slot, staging.result, staging.counted);
    entry.closer = staging.closer;
    StepFacts& facts = entry.facts;
    facts.spacings = device.clock.Advance(result.time);
    facts.spacing = device.clock.spacing();
    facts.confirmed = device.clock.confirmed();
    facts.training = learn;
    facts.hurried = schedule_.hurried();
    if (!query) runner_.JoinStream(facts);
    std::span<int32_t> tokens;
    if (const int count = runner_.shape().network.tokens; count > 0) {
      tokens = Extend(runner_.plan().row_tokens, count);
      encoder_.Tokenize(staging.sample, tokens);
    }
    if (query) {
      task_.Observe({staging.sample, result, nullptr, false}, device);
      batch_encoder_.AddRow(nullptr);
      return 0;
    }

    Window& window = *device.window;
    pool_.WillChange(window);
    const int step = window.length++;
    std::ranges::copy(tokens, window.tokens.begin() + step * std::ssize(tokens));
    task_.Observe({staging.sample, result, &window, learn, {}, false, &batch_encoder_.truths()}, device);
    batch_encoder_.AddRow(&window.inputs[step * kept_size_]);
    if (--device.window_room == 0) schedule_.StopAwaiting(*std::exchange(device.window, nullptr));
    return std::ranges::count_if(result.inputs, [](double value) { return std::isnan(value); });
  }

  void AddUpdate(std::span<Window* const> windows, bool averaged) override {
    EncodeBatch();
    StepPlan& plan = runner_.plan();
    const Network& network = runner_.shape().network;
    const size_t features = runner_.shape().window * network.features;
    const size_t targets = runner_.shape().window * network.outputs;
    runner_.SizeWindows(windows.size());
    trivial_.resize(windows.size());
    shards_.Split(windows.size(), static_cast<Nanos>(features + 4 * targets), [&](size_t, size_t begin, size_t end) {
      for (size_t i = begin; i < end; ++i) {
        if (i + 1 < end) Prefetch(windows[i + 1]->inputs);
        if (i + 1 < end) Prefetch(windows[i + 1]->truth);
        trivial_[i] = LayOut(*windows[i], std::span(plan.window_features).subspan(i * features, features),
                             std::span(plan.window_targets).subspan(i * targets, targets));
      }
    });
    TrivialLoss trivial;
    for (size_t i = 0; i < windows.size(); ++i) {
      const Window& window = *windows[i];
      plan.windows.push_back({window.start, window.length});
      task_.Vary(plan.windows.back(), std::span(plan.window_features).subspan(i * features, features));
      plan.window_tokens.insert(plan.window_tokens.end(), window.tokens.begin(), window.tokens.end());
      trivial = {trivial.terms + trivial_[i].terms, trivial.sum + trivial_[i].sum};
    }
    PlanMeanLoss(runner_, trivial, averaged);
  }

  void Transfer(Archive& archive, const Renamings& names, Window& window) override {
    encoder_.TransferKept(archive, names.inputs, std::span(window.inputs).first(window.length * encoder_.kept_size()));
    names.categories.Transfer(archive, window.tokens, 1, window.length);
  }

 private:
  void EncodeBatch() { batch_encoder_.Encode(runner_.batch(), runner_.shape().network.features, runner_.plan()); }

  TrivialLoss LayOut(const Window& window, std::span<float> features, std::span<float> targets) const {
    const Network& network = runner_.shape().network;
    encoder_.Recall(std::span(window.inputs).first(window.length * kept_size_), features);
    std::ranges::fill(features.subspan(window.length * network.features), 0.0F);
    std::ranges::fill(targets, NAN);
    targets = targets.first(window.length * network.outputs);
    task_.WriteTargets(window, targets);
    return TrivialLoss::Of(network.loss, targets);
  }

  void OpenWindow(DeviceState& device) {
    // First windows differ in length, or devices that report together would all complete theirs at once.
    const int length = runner_.shape().window;
    device.window_room = device.stepped() ? length : length - static_cast<int>(device.serial % length);
    device.window = &pool_.Open(device.slot);
    device.window->awaited = 1;
  }

  InputEncoder& encoder_;
  Task& task_;
  WindowPool& pool_;
  TrainingSchedule& schedule_;
  StepRunner& runner_;
  Shards& shards_;
  BatchEncoder batch_encoder_;
  size_t kept_size_;
  std::vector<TrivialLoss> trivial_;  // by window of the update
};

class SequenceStager final : public Stager {
 public:
  SequenceStager(SequenceInputs& sequences, Task& task, TrainingSchedule& schedule, StepRunner& runner)
      : sequences_(sequences), task_(task), pool_(schedule.pool()), schedule_(schedule), runner_(runner) {}

  size_t Stage(const Staging& staging) override {
    const bool query = staging.use != Staging::Use::kStream, learn = staging.learn && !query;
    Window& window = query ? asked_ : pool_.OpenSequence();
    const size_t missing = sequences_.Encode(staging.sample, learn, window);
    if (!query) NoteSequence(staging, pool_);

    StepPlan& plan = runner_.plan();
    plan.rows.push_back({.length = window.steps});
    plan.row_features.insert(plan.row_features.end(), window.features.begin(), window.features.end());
    plan.row_tokens.insert(plan.row_tokens.end(), window.tokens.begin(), window.tokens.end());
    runner_.AddSequences(staging.device, 1, staging.result, staging.counted);

    const bool scored = staging.use == Staging::Use::kScore;
    task_.Observe({staging.sample, staging.result, query ? nullptr : &window, learn, window.tokens, scored},
                  staging.device);
    if (query) return 0;
    schedule_.StopAwaiting(window);
    return missing;
  }

  void AddUpdate(std::span<Window* const> windows, bool averaged) override {
    StepPlan& plan = runner_.plan();
    const Network& network = runner_.shape().network;
    for (const Window* window : windows) {
      const int steps = std::min(window->steps, runner_.shape().window);  // max_steps may have been lowered since
      plan.windows.push_back({.length = steps});
      const auto features = window->features.begin();
      plan.window_features.insert(plan.window_features.end(), features, features + steps * network.features);
      const auto tokens = window->tokens.begin();
      plan.window_tokens.insert(plan.window_tokens.end(), tokens, tokens + steps * network.tokens);
      task_.WriteTargets(*window, Extend(plan.window_targets, network.outputs, static_cast<float>(kMissing)));
    }
    PlanMeanLoss(runner_, TrivialLoss::Of(network.loss, plan.window_targets), averaged);
  }

  size_t MakeWindows(const Sample& sample, std::vector<Window*>& windows) override {
    Window& window = *windows.emplace_back(&pool_.OpenSequence());
    const size_t missing = sequences_.Encode(sample, /*learn=*/true, window);
    task_.SetTarget(window, sample.label);
    return missing;
  }

  void Transfer(Archive& archive, const Renamings& /*names*/, Window& window) override {
    const Network& network = runner_.shape().network;
    archive.Within(window.steps, 0, kMaxSequenceSteps);
    archive(window.features, window.tokens);
    const auto steps = static_cast<size_t>(window.steps);
    archive.Require(window.features.size() == steps * network.features &&
                    window.tokens.size() == steps * network.tokens);
  }

 private:
  SequenceInputs& sequences_;
  Task& task_;
  WindowPool& pool_;
  TrainingSchedule& schedule_;
  StepRunner& runner_;
  Window asked_;  // the sequence of a query
};

}  // namespace

void NoteSequence(const Staging& staging, WindowPool& pool) {
  if (!staging.device.stepped()) staging.device.slot = pool.TakeSlot();  // which holds nothing
  staging.device.clock.Advance(staging.result.time);
}

std::unique_ptr<Stager> MakeStepStager(InputEncoder& encoder, Task& task, TrainingSchedule& schedule,
                                       StepRunner& runner, Shards& shards) {
  return std::make_unique<StepStager>(encoder, task, schedule, runner, shards);
}

std::unique_ptr<Stager> MakeSequenceStager(SequenceInputs& sequences, Task& task, TrainingSchedule& schedule,
                                           StepRunner& runner) {
  return std::make_unique<SequenceStager>(sequences, task, schedule, runner);
}

}  // namespace tidemill
