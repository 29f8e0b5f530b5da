#include "learn/training/stager.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/extend.h"
#include "base/limits.h"
#include "learn/devices/prefetch.h"
#include "learn/scoring/scoreboard.h"

namespace tidemill {
namespace {

// Weighs the plan's windows so that the loss is a mean over their targets, and makes them an update.
void PlanMeanLoss(StepRunner& runner, bool averaged) {
  StepPlan& plan = runner.plan();
  const Network& network = runner.shape().network;
  double terms = 0, trivial = 0;
  for (const float target : plan.window_targets) {
    if (std::isnan(target)) continue;
    terms += 1;
    trivial += network.loss == Loss::kLogistic ? std::log(2) : LossOf(network.loss, target);
  }
  if (terms == 0) return plan.ClearWindows();  // every value was missing
  const bool classes = network.loss == Loss::kCrossEntropy;
  const double weight = (classes ? network.outputs : 1) / terms;
  for (TrainingWindow& window : plan.windows) window.weight = static_cast<float>(weight);
  runner.PlanUpdate(classes ? std::log(network.outputs) : trivial * weight, averaged);
}

class StepStager final : public Stager {
 public:
  StepStager(InputEncoder& encoder, Task& task, TrainingSchedule& schedule, StepRunner& runner)
      : encoder_(encoder), task_(task), pool_(schedule.pool()), schedule_(schedule), runner_(runner) {}

  size_t Stage(const Staging& staging) override {
    DeviceState& device = staging.device;
    const bool query = staging.use != Staging::Use::kStream, learn = staging.learn && !query;
    const bool opens = query ? !device.stepped() : device.window == nullptr;
    if (opens && !query) OpenWindow(device);
    const int32_t to = opens ? pool_.TakeSlot() : device.slot;
    if (!query) {
      pool_.WillChange(*device.window);
      const size_t kept = encoder_.kept_size();
      Prefetch<int16_t>(std::span(device.window->inputs).subspan(device.window->length * kept, kept));
    }
    Prefetch<InputState>(device.inputs);

    const Result& result = staging.result;
    const StepRunner::Row row = runner_.AddRow(device, to, staging.result, staging.counted, staging.closer);
    encoder_.Tokenize(staging.sample, row.tokens);
    const double spacings = device.clock.Advance(result.time);
    const auto readings =
        encoder_.Encode(result.inputs, result.time, spacings, learn, device.serial, device.inputs, row.features);
    if (query) {
      task_.Observe({staging.sample, result, readings, nullptr, false, {}, false, spacings}, device);
      return 0;
    }

    Window& window = *device.window;
    const size_t kept = encoder_.kept_size();
    encoder_.Keep(row.features, std::span(window.inputs).subspan(window.length * kept, kept));
    std::ranges::copy(row.tokens, window.tokens.begin() + window.length * std::ssize(row.tokens));
    ++window.length;
    task_.Observe({staging.sample, result, readings, &window, learn, {}, false, spacings}, device);
    if (--device.window_room == 0) schedule_.StopAwaiting(*std::exchange(device.window, nullptr));
    return std::ranges::count_if(result.inputs, [](double value) { return std::isnan(value); });
  }

  void AddUpdate(std::span<Window* const> windows, bool averaged) override {
    StepPlan& plan = runner_.plan();
    const Network& network = runner_.shape().network;
    const size_t steps = runner_.shape().window, kept = encoder_.kept_size();
    for (const Window* window : windows) {
      plan.windows.push_back({window->start, window->length});
      const std::span<float> features = Extend(plan.window_features, steps * network.features);
      for (int step = 0; step < window->length; ++step) {
        encoder_.Recall(std::span(window->inputs).subspan(step * kept, kept),
                        features.subspan(step * network.features, network.features));
      }
      task_.Vary(plan.windows.back(), features);
      plan.window_tokens.insert(plan.window_tokens.end(), window->tokens.begin(), window->tokens.end());
      const std::span<float> targets =
          Extend(plan.window_targets, steps * network.outputs, static_cast<float>(kMissing));
      task_.WriteTargets(*window, targets.first(window->length * network.outputs));
    }
    PlanMeanLoss(runner_, averaged);
  }

  void Transfer(Archive& archive, const Renamings& names, Window& window) override {
    encoder_.TransferKept(archive, names.inputs, std::span(window.inputs).first(window.length * encoder_.kept_size()));
    names.categories.Transfer(archive, window.tokens, 1, window.length);
  }

 private:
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
    task_.Observe({staging.sample, staging.result, {}, query ? nullptr : &window, learn, window.tokens, scored},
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
    PlanMeanLoss(runner_, averaged);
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
                                       StepRunner& runner) {
  return std::make_unique<StepStager>(encoder, task, schedule, runner);
}

std::unique_ptr<Stager> MakeSequenceStager(SequenceInputs& sequences, Task& task, TrainingSchedule& schedule,
                                           StepRunner& runner) {
  return std::make_unique<SequenceStager>(sequences, task, schedule, runner);
}

}  // namespace tidemill
