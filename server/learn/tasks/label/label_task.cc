#include "learn/tasks/label/label_task.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/log.h"
#include "base/ring.h"
#include "learn/devices/recent_set.h"
#include "learn/tasks/label/label_head.h"
#include "learn/tasks/label/waiting_samples.h"

namespace tidemill {
namespace {

constexpr uint64_t kNone = WaitingSamples::kNone;
// For telling an expired id from one that was never seen.
constexpr size_t kRememberedIds = 400'000;

constexpr double kStatelessShare = 0.75;
constexpr double kLevelShift = 0.3;  // in spreads; it fades once there are more than kFewLabels
constexpr double kFewLabels = 20'000;

constexpr size_t kKeptEvents = 8;

struct Event {
  Nanos time = kNoTime;
  std::vector<double> label;

  void Transfer(Archive& archive) { archive(time, label); }
};

struct LabelState : TaskState {
  WaitingSamples::List waiting;
  Nanos first_time = kNoTime;
  std::vector<Event> events;  // the last few to come, for samples of their spans that are still on their way
};

class LabelTask final : public Task {
 public:
  LabelTask(const LearnerOptions& options, TrainingSchedule& schedule)
      : options_(options),
        schedule_(schedule),
        head_(MakeLabelHead(options)),
        patience_(Later(options.label_within, options.label_wait)),
        waiting_(options.max_waiting),
        scoreboard_(options.schema.classes.empty() ? options.schema.labels.size() : 0, options.schema.classes.size()) {
    const auto& classes = options.schema.classes;
    const auto found = std::ranges::find(classes, options.default_class);
    if (found != classes.end()) default_label_ = {static_cast<double>(found - classes.begin())};
  }

  size_t truth_size() const override { return options_.training.window * head_->truth_size(); }

  std::unique_ptr<TaskState> NewDevice() const override { return std::make_unique<LabelState>(); }

  void Observe(const Observation& observation, DeviceState& device) override {
    Pending& pending = pending_.Push();
    pending.query = observation.window == nullptr;
    pending.label.clear();
    pending.defaulted.clear();
    pending.number = kNone;
    pending.prediction.resize(head_->prediction_size());
    pending.training = observation.training;
    head_->Begin(observation.tokens, pending.prediction);
    if (observation.scored) Usable(observation.sample.label, pending.label);
    if (pending.query) return;

    auto& state = static_cast<LabelState&>(*device.task);
    const Nanos time = observation.result.time;
    if (state.first_time == kNoTime) state.first_time = time;
    EndWaits(observation, device, pending);
    const uint64_t key = Key(device, observation.result.id);
    const int step = observation.window->length - 1;
    const auto event = std::ranges::find_if(state.events, [&](const Event& each) { return Covers(each.time, time); });
    if (Usable(observation.sample.label, pending.label) ||
        (event != state.events.end() && Usable(event->label, pending.label))) {
      settled_ids_.Add(key);
      if (observation.training) Teach(*observation.window, step, pending.label);
      return;
    }
    if (const uint64_t oldest = waiting_.InTheWay(); oldest != kNone) Expire(oldest, observation.training, pending);
    TrainingSchedule::Await(*observation.window);
    pending.number =
        waiting_.Add({key, time, observation.sample.arrival, observation.window, step, device.serial, &state.waiting});
  }

  void Answer(std::span<const float> outputs, DeviceState& /*device*/, Result& result) override {
    Pending& pending = pending_.Pop();
    for (const uint64_t number : pending.defaulted) Score(PredictionOf(number), default_label_, pending.training);
    head_->Finish(outputs, pending.prediction, result);
    if (!pending.label.empty()) result.loss = Score(pending.prediction, pending.label, pending.training);
    if (pending.number != kNone) std::ranges::copy(pending.prediction, PredictionOf(pending.number).begin());
  }

  void WriteTargets(const Window& window, std::span<float> targets) const override {
    const size_t size = head_->truth_size(), outputs = targets.size() / window.length;
    for (int step = 0; step < window.length; ++step) {
      head_->WriteTargets(std::span(window.truth).subspan(step * size, size), targets.subspan(step * outputs, outputs));
    }
  }

  // Labels change slowly, so a stored state or a slowly moving input gives away which window this is, and with it the
  // label. Most windows therefore start from no state, and each input's level is shifted a little.
  void Vary(TrainingWindow& window, std::span<float> features) override {
    if (random_.Uniform() < kStatelessShare) window.start = kZeroState;
    if (options_.training.scaling == Scaling::kNone) return;
    const double size = kLevelShift * std::sqrt(kFewLabels / std::max(kFewLabels, labels_learnt_));
    const size_t stride = features.size() / options_.training.window;
    for (size_t input = 0; input < options_.schema.inputs.size(); ++input) {
      const auto shift = static_cast<float>(size * random_.Normal());
      for (int step = 0; step < window.length; ++step) {
        features[step * stride + input * InputEncoder::kFeaturesPerInput] += shift;
      }
    }
  }

  void SetTarget(Window& window, std::span<const double> label) override {
    if (!Usable(label, label_)) return;
    head_->Store(label_, window.truth);
    head_->Learn(label_, {});
  }

  LabelAnswer ApplyLabel(const Label& label, DeviceState* device, bool training) override {
    if (std::string problem = ProblemWith(label); !problem.empty()) return {LabelOutcome::kRejected, 0, problem};
    if (device == nullptr) return {LabelOutcome::kUnknown, 0, "no sample has come from device " + Quoted(label.device)};
    return label.id.empty() ? ApplyEvent(label.time, *device, training) : ApplyById(label.id, *device, training);
  }

  void Forget(DeviceState& device) override {
    const WaitingSamples::List& list = static_cast<LabelState&>(*device.task).waiting;
    while (list.oldest != kNone) StopWaiting(list.oldest);
  }

  void ReadStats(LearnerStats& stats) const override {
    scoreboard_.Read(stats);
    stats.parts = {};
    stats.alerts = alerts_;
    stats.waiting_samples = waiting_.size();
  }

  void Transfer(Archive& archive, const Renamings& /*names*/, DeviceTable& devices) override {
    const Schema& schema = options_.schema;
    archive(*head_, settled_ids_, random_.state(), labels_learnt_, alerts_);
    scoreboard_.Transfer(archive, Renaming(schema.classes.empty() ? schema.labels.size() : 0));
    const size_t count = archive.Count(waiting_.size());
    if (archive.reading()) return ReadWaiting(archive, count, devices);
    for (uint64_t number = waiting_.oldest(); number != kNone && number < waiting_.next(); ++number) {
      WaitingSamples::Entry entry = waiting_[number];
      if (entry.list == nullptr) continue;
      uint64_t ago = waiting_.next() - number;
      archive(ago, entry.key, entry.time, entry.arrival, entry.step, entry.device);
      archive.Each(PredictionOf(number));
      schedule_.LinkAwaited(archive, entry.window);
    }
  }

  void Transfer(Archive& archive, const Renamings& names, DeviceState& device) override {
    const Schema& schema = options_.schema;
    auto& state = static_cast<LabelState&>(*device.task);
    archive(state.first_time, state.events);
    for (const Event& event : state.events) archive.Require(ProblemWithLabel(schema, event.label).empty());
    if (archive.version() < 3) {
      std::vector<size_t> inputs(schema.inputs.size());
      std::iota(inputs.begin(), inputs.end(), 0);
      device.watch->ReadEnvelopes(archive, names.inputs, inputs);
    }
    if (!device.stepped()) return;
    device.latest.values.resize(schema.outputs(), kMissing);
    archive.Each(device.latest.values);
    if (!schema.classes.empty()) archive.Within(device.latest.predicted_class, 0, std::ssize(schema.classes) - 1);
  }

  void Transfer(Archive& archive, const Renamings& /*names*/, Window& window) const override {
    archive.Each(window.truth);
  }

  void Move(Archive& archive, DeviceState& device) override {
    WaitingSamples::List& list = static_cast<LabelState&>(*device.task).waiting;
    std::vector<uint64_t> numbers;
    for (uint64_t number = list.oldest; number != kNone; number = waiting_[number].newer) numbers.push_back(number);
    archive(numbers);
    for (uint64_t number : numbers) {
      WaitingSamples::Entry entry =
          archive.reading() ? WaitingSamples::Entry{.device = device.serial, .list = &list} : waiting_[number];
      archive(entry.key, entry.time, entry.arrival, entry.step);
      schedule_.LinkAwaited(archive, entry.window);
      if (archive.reading()) {
        if (const uint64_t oldest = waiting_.InTheWay(); oldest != kNone) StopWaiting(oldest);
        number = waiting_.Add(entry);
      }
      archive.Each(PredictionOf(number));
    }
  }

  std::vector<Scale> LabelScales() const override { return head_->Scales(); }
  void PinLabelScales(std::span<const Scale> scales) override { head_->PinScales(scales); }

 private:
  struct Pending {
    bool query = false, training = false;
    std::vector<double> label;  // that came with the sample
    std::vector<double> prediction;
    uint64_t number = kNone;          // under which it waits
    std::vector<uint64_t> defaulted;  // earlier samples that it gave the default class, yet to be scored
  };

  static uint64_t Key(const DeviceState& device, const std::string& id) { return StableHash(id, device.key); }

  // Each is as many samples old as it was. Those too old for a smaller max_waiting are left out.
  void ReadWaiting(Archive& archive, size_t count, DeviceTable& devices) {
    std::vector<double> prediction(head_->prediction_size());
    uint64_t previous = UINT64_MAX;
    for (size_t i = 0; i < count; ++i) {
      WaitingSamples::Entry entry;
      uint64_t ago = 0;
      archive(ago, entry.key, entry.time, entry.arrival, entry.step, entry.device);
      archive.Each(prediction);
      if (!archive.Require(ago > 0 && ago < previous && entry.step >= 0 && entry.step < options_.training.window))
        return;
      if (ago > waiting_.capacity()) {
        WindowPool::SkipLink(archive);
      } else {
        schedule_.LinkAwaited(archive, entry.window);
        entry.list = &static_cast<LabelState&>(*devices.Restored(entry.device).task).waiting;
        if (waiting_.size() > 0) waiting_.Skip(previous - ago - 1);
        std::ranges::copy(prediction, PredictionOf(waiting_.Add(entry)).begin());
      }
      previous = ago;
    }
    if (waiting_.size() > 0) waiting_.Skip(previous - 1);
  }

  // Copies `label` to `usable` if any of it is known.
  static bool Usable(std::span<const double> label, std::vector<double>& usable) {
    if (std::ranges::all_of(label, [](double value) { return std::isnan(UsableOrMissing(value)); })) return false;
    usable.resize(label.size());
    std::ranges::transform(label, usable.begin(), UsableOrMissing);
    return true;
  }

  bool Covers(Nanos event, Nanos time) const {
    return event != kNoTime && time != kNoTime && time <= event && Between(time, event) <= options_.label_within;
  }

  bool Overdue(Nanos since, Nanos now) const {
    return patience_ > 0 && since != kNoTime && now != kNoTime && Between(since, now) > patience_;
  }

  // A wait ends by the device's own clock, or by the service's, which goes on when the device has fallen silent.
  void EndWaits(const Observation& observation, DeviceState& device, Pending& pending) {
    const WaitingSamples::List& list = static_cast<LabelState&>(*device.task).waiting;
    const Nanos now = device.clock.confirmed();
    while (list.oldest != kNone) {
      // A time far ahead of the device's was wild or from before its clock was set back, and must not hold up the rest.
      const Nanos time = waiting_[list.oldest].time;
      // Sequences may come in any order.
      const bool wild =
          !options_.schema.sequence && Overdue(observation.result.time, std::min(time, Later(time, -patience_)));
      if (!Overdue(time, now) && !wild) break;
      Expire(list.oldest, observation.training, pending);
    }
    while (waiting_.oldest() != kNone && Overdue(waiting_[waiting_.oldest()].arrival, observation.sample.arrival)) {
      Expire(waiting_.oldest(), observation.training, pending);
    }
  }

  void Expire(uint64_t number, bool training, Pending& pending) {
    if (!default_label_.empty()) {
      if (training) Teach(*waiting_[number].window, waiting_[number].step, default_label_);
      pending.defaulted.push_back(number);
    }
    StopWaiting(number);
  }

  void StopWaiting(uint64_t number) {
    settled_ids_.Add(waiting_[number].key);
    schedule_.StopAwaiting(*waiting_[number].window);
    waiting_.Remove(number);
  }

  void Teach(Window& window, int step, std::span<const double> label) {
    const size_t size = head_->truth_size();
    schedule_.WillChange(window);
    head_->Store(label, std::span(window.truth).subspan(step * size, size));
    ++labels_learnt_;
    schedule_.Teach(window, head_->Learn(label, window.tokens));
  }

  std::span<double> PredictionOf(uint64_t number) {
    const size_t size = head_->prediction_size(), offset = waiting_.PlaceOf(number) * size;
    if (predictions_.size() < offset + size) predictions_.resize(offset + size);
    return std::span(predictions_).subspan(offset, size);
  }

  double Score(std::span<const double> prediction, std::span<const double> label, bool training) {
    const double loss = head_->Score(prediction, label, scoreboard_);
    if (training) head_->Weigh(prediction, label);
    if (!std::isnan(loss)) scoreboard_.AddLoss(loss);
    return loss;
  }

  // Leaves the label's values in `label_`.
  std::string ProblemWith(const Label& label) {
    if (!Usable(label.values, label_)) return "the label has no value";
    if (std::string problem = ProblemWithLabel(options_.schema, label.values); !problem.empty()) return problem;
    if (!label.id.empty()) return "";
    if (options_.label_within == 0) return "a label with no id is an event, and events need label_within to be set";
    return label.time == kNoTime ? "a label needs an id, or as an event a time" : "";
  }

  void Match(uint64_t number, bool training) {
    Score(PredictionOf(number), label_, training);
    if (training) Teach(*waiting_[number].window, waiting_[number].step, label_);
    StopWaiting(number);
  }

  LabelAnswer ApplyById(const std::string& id, const DeviceState& device, bool training) {
    const uint64_t key = Key(device, id);
    if (const uint64_t number = waiting_.Find(key); number != kNone) {
      Match(number, training);
      return {LabelOutcome::kMatched, 1};
    }
    if (!settled_ids_.Contains(key)) return {LabelOutcome::kUnknown, 0, "no recent sample has the id " + Quoted(id)};
    return {LabelOutcome::kExpired, 0, "that sample has a label already, or has outlived label_wait or max_waiting"};
  }

  LabelAnswer ApplyEvent(Nanos time, DeviceState& device, bool training) {
    auto& state = static_cast<LabelState&>(*device.task);
    int matched = 0;
    for (uint64_t number = state.waiting.newest; number != kNone;) {
      const WaitingSamples::Entry entry = waiting_[number];
      if (Covers(time, entry.time)) {
        Match(number, training);
        ++matched;
      }
      number = entry.older;
    }
    const bool repeated = std::erase_if(state.events, [&](const Event& each) { return each.time == time; }) > 0;
    const Nanos newest = device.latest.time;
    // Those that the device has passed go first.
    if (state.events.size() == kKeptEvents)
      std::erase_if(state.events, [&](const Event& each) { return each.time < newest; });
    if (state.events.size() >= kKeptEvents) state.events.erase(state.events.begin());
    state.events.push_back({time, label_});
    if (matched > 0) return {LabelOutcome::kMatched, matched};
    const Nanos oldest = state.waiting.oldest == kNone ? device.latest.time : waiting_[state.waiting.oldest].time;
    const bool had_samples =
        state.first_time != kNoTime && state.first_time <= time &&
        (Later(time, -options_.label_within) <= oldest || (repeated && Later(time, -options_.label_within) <= newest));
    if (!had_samples)
      return {LabelOutcome::kUnknown, 0,
              time > newest ? "no sample of the label_within before then has come; any that does will get the label"
                            : "the device has no sample in the label_within before then"};
    return {LabelOutcome::kExpired, 0, "those samples have labels already, or have outlived label_wait or max_waiting"};
  }

  const LearnerOptions options_;
  TrainingSchedule& schedule_;
  std::unique_ptr<LabelHead> head_;
  Nanos patience_;                     // 0 for no limit
  std::vector<double> default_label_;  // empty for none
  WaitingSamples waiting_;
  std::vector<double> predictions_;  // [places of waiting_, prediction size]
  RecentSet settled_ids_{kRememberedIds};
  Ring<Pending> pending_;
  Scoreboard scoreboard_;
  Random random_{Mix(options_.training.seed + 1)};
  double labels_learnt_ = 0;
  uint64_t alerts_ = 0;        // as versions 1 and 2 stored them; the watch counts the rest
  std::vector<double> label_;  // the one in hand
};

}  // namespace

std::unique_ptr<Task> MakeLabelTask(const LearnerOptions& options, TrainingSchedule& schedule) {
  return std::make_unique<LabelTask>(options, schedule);
}

std::string ProblemWithLabel(const Schema& schema, std::span<const double> label) {
  if (label.size() != schema.labels.size()) {
    return absl::StrCat("the label has ", label.size(), " values; the model takes ", schema.labels.size());
  }
  if (schema.kind().label != LabelForm::kClass || std::isnan(label[0])) return "";
  const bool known = label[0] >= 0 && label[0] < static_cast<double>(schema.classes.size());
  return known && label[0] == std::floor(label[0]) ? "" : "the label is not one of the model's classes";
}

}  // namespace tidemill
