#include "learn/tasks/label/label_task.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/log.h"
#include "base/ring.h"
#include "learn/devices/recent_set.h"
#include "learn/fleet/error_trend.h"
#include "learn/tasks/label/label_head.h"
#include "learn/tasks/label/waiting_room.h"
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
constexpr Nanos kOverflowWarningPeriod = 600 * kSecond;

struct Event {
  Nanos time = kNoTime;
  std::vector<double> label;

  void Transfer(Archive& archive) { archive(time, label); }
};

struct LabelState : TaskState {
  WaitingSamples::List waiting;
  Nanos first_time = kNoTime;
  std::vector<Event> events;  // the last few to come, for samples of their spans that are still on their way
  ErrorTrend trend;           // of the losses against labels that were given
};

class LabelTask final : public Task {
 public:
  LabelTask(const LearnerOptions& options, TrainingSchedule& schedule)
      : options_(options),
        schedule_(schedule),
        head_(MakeLabelHead(options)),
        patience_(Later(options.label_within, options.label_wait)),
        keep_(options.correct_within > 0 ? KeptForLabels(options) : 0),
        waiting_(options_, head_->prediction_size(), schedule),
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
    pending.horizon = waiting_.horizon();
    pending.prediction.resize(head_->prediction_size());
    pending.training = observation.training;
    head_->Begin(observation.tokens, pending.prediction);
    if (observation.scored) Usable(observation.sample.label, pending.label);
    if (pending.query) return;

    auto& state = static_cast<LabelState&>(*device.task);
    const Nanos time = observation.result.time;
    if (state.first_time == kNoTime) state.first_time = time;
    PassTime(observation, device, pending);
    const bool own = Usable(observation.sample.label, pending.label);
    const uint16_t source = own ? WaitingSamples::kOwn : LabelFromEvents(state, time, pending.label);
    const uint64_t key = Key(device, observation.result.id);
    const auto step = static_cast<uint16_t>(observation.window->length - 1);
    if (!pending.label.empty() && observation.training) Teach(*observation.window, step, pending.label);
    if (own && keep_ == 0) return settled_ids_.Add(key);
    if (waiting_.InTheWay() != kNone) MakeRoom(observation, pending);
    state.waiting.device = device.serial;
    pending.number =
        waiting_.Add({key, time, observation.sample.arrival, observation.window, &state.waiting, step, source});
    if (!pending.label.empty()) waiting_.Settle(pending.number, source, pending.label);
  }

  void Answer(std::span<const float> outputs, DeviceState& device, Result& result) override {
    Pending& pending = pending_.Pop();
    for (const uint64_t number : pending.defaulted) Score(number, default_label_, pending.training);
    head_->Finish(outputs, pending.prediction, result);
    if (!pending.label.empty()) waiting_.NoteScored(pending.number, scoreboard_.age());
    if (!pending.label.empty()) result.loss = Score(pending.prediction, pending.label, pending.training);
    if (!pending.label.empty()) TrendOf(device).Add(result.loss);
    if (pending.number != kNone) std::ranges::copy(pending.prediction, waiting_.PredictionOf(pending.number).begin());
    waiting_.FreeBefore(pending.horizon);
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
    while (list.oldest != kNone) Remove(list.oldest);
  }

  void EndWaits(DeviceState& device, bool training) override {
    if (patience_ == 0) return;
    WaitingSamples::List& list = static_cast<LabelState&>(*device.task).waiting;
    std::vector<uint64_t> defaulted;
    while (list.oldest_waiting != kNone) Expire(list.oldest_waiting, training, defaulted);
    for (const uint64_t number : defaulted) Score(number, default_label_, training);
    list.stopped = true;
  }

  double ErrorAgainstUsual(const DeviceState& device) const override { return TrendOf(device).ratio(); }

  void ReadStats(LearnerStats& stats) const override {
    scoreboard_.Read(stats);
    stats.parts = {};
    stats.alerts = alerts_;
    stats.waiting_samples = waiting_.waiting();
    stats.correctable_samples = waiting_.settled();
    stats.corrected_samples = corrected_;
    stats.waiting_overflow = overflow_;
  }

  void Transfer(Archive& archive, const Renamings& /*names*/, DeviceTable& devices) override {
    const Schema& schema = options_.schema;
    archive(*head_, settled_ids_, random_.state(), labels_learnt_, alerts_);
    scoreboard_.Transfer(archive, Renaming(schema.classes.empty() ? schema.labels.size() : 0));
    waiting_.Transfer(archive, [&](uint64_t serial) -> WaitingSamples::List& {
      return static_cast<LabelState&>(*devices.Restored(serial).task).waiting;
    });
  }

  void Transfer(Archive& archive, const Renamings& names, DeviceState& device) override {
    const Schema& schema = options_.schema;
    auto& state = static_cast<LabelState&>(*device.task);
    archive(state.first_time, state.events, state.trend);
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
    list.device = device.serial;
    waiting_.Move(archive, list);
  }

  std::vector<Scale> LabelScales() const override { return head_->Scales(); }
  void PinLabelScales(std::span<const Scale> scales) override { head_->PinScales(scales); }

 private:
  struct Pending {
    bool query = false, training = false;
    std::vector<double> label;  // that came with the sample
    std::vector<double> prediction;
    uint64_t number = kNone;          // under which it waits
    uint64_t horizon = 0;             // of `waiting_`, before it came
    std::vector<uint64_t> defaulted;  // earlier samples that it gave the default class, yet to be scored
  };

  static ErrorTrend& TrendOf(const DeviceState& device) { return static_cast<LabelState&>(*device.task).trend; }
  static uint64_t Key(const DeviceState& device, const std::string& id) { return StableHash(id, device.key); }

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

  // An event of the default class withdraws one, so it leaves its samples to any other.
  uint16_t SourceOf(Nanos event, const std::vector<double>& label) const {
    constexpr uint16_t kFirst = WaitingSamples::kOwn + 1;
    if (label == default_label_) return WaitingSamples::kDefault;
    return static_cast<uint16_t>(kFirst + Mix(event) % (UINT16_MAX - kFirst));
  }

  // Sets `label` if an event has come ahead of the sample at `time`, and returns its source.
  uint16_t LabelFromEvents(const LabelState& state, Nanos time, std::vector<double>& label) const {
    uint16_t source = WaitingSamples::kWaiting;
    for (const Event& event : state.events) {
      if (source > WaitingSamples::kDefault) break;
      if (Covers(event.time, time) && Usable(event.label, label)) source = SourceOf(event.time, label);
    }
    return source;
  }

  static bool Overdue(Nanos since, Nanos now, Nanos limit) {
    return limit > 0 && since != kNoTime && now != kNoTime && Between(since, now) > limit;
  }

  // A sample's time is up by the device's own clock, or by the service's, which goes on when the device is silent.
  void PassTime(const Observation& observation, DeviceState& device, Pending& pending) {
    const auto by_device = [&](uint64_t number, Nanos limit) {
      if (number == kNone) return false;
      // A time far ahead of the device's was wild or from before its clock was set back, and must not hold up the rest.
      // Sequences, though, may come in any order.
      const Nanos time = waiting_[number].time;
      return Overdue(time, device.clock.confirmed(), limit) ||
             (!options_.schema.sequence &&
              Overdue(observation.result.time, std::min(time, Later(time, -limit)), limit));
    };
    const auto by_service = [&](uint64_t number, Nanos limit) {
      return number != kNone && Overdue(waiting_[number].arrival, observation.sample.arrival, limit);
    };
    const WaitingSamples::List& list = static_cast<LabelState&>(*device.task).waiting;
    const bool training = observation.training;
    while (by_device(list.oldest_waiting, patience_)) Expire(list.oldest_waiting, training, pending.defaulted);
    while (by_service(waiting_.oldest_waiting(), patience_)) {
      Expire(waiting_.oldest_waiting(), training, pending.defaulted);
    }
    while (by_device(list.oldest, keep_) && Settled(list.oldest)) Remove(list.oldest);
    while (by_service(waiting_.oldest(), keep_) && Settled(waiting_.oldest())) Remove(waiting_.oldest());
  }

  bool Settled(uint64_t number) const { return waiting_[number].source != WaitingSamples::kWaiting; }

  // Lets the oldest sample go, and says so if it was promised more time.
  void MakeRoom(const Observation& observation, Pending& pending) {
    const uint64_t number = waiting_.InTheWay();
    const WaitingSamples::Entry& entry = waiting_[number];
    const Nanos promised = Settled(number) ? keep_ : patience_;
    const bool live = entry.arrival != kNoTime && observation.sample.arrival != kNoTime;
    const Nanos since = live ? entry.arrival : entry.time;
    const Nanos now = live ? observation.sample.arrival : observation.result.time;
    if (promised > 0 && !entry.list->stopped && !Overdue(since, now, promised)) {
      ++overflow_;
      overflow_log_(Severity::kWarning, [&] { return OverflowWarning(options_, since, now); });
    }
    if (!Settled(number)) Expire(number, observation.training, pending.defaulted);
    if (waiting_.oldest() == number) Remove(number);
  }

  // The caller scores those that it adds to `defaulted`, once they have been answered.
  void Expire(uint64_t number, bool training, std::vector<uint64_t>& defaulted) {
    if (default_label_.empty()) return Remove(number);
    if (training) Teach(*waiting_[number].window, waiting_[number].step, default_label_);
    waiting_.Settle(number, WaitingSamples::kDefault, default_label_);
    defaulted.push_back(number);
  }

  void Remove(uint64_t number) {
    settled_ids_.Add(waiting_[number].key);
    waiting_.Remove(number);
  }

  void Teach(Window& window, int step, std::span<const double> label) {
    const size_t size = head_->truth_size();
    schedule_.WillChange(window);
    head_->Store(label, std::span(window.truth).subspan(step * size, size));
    ++labels_learnt_;
    schedule_.Teach(window, head_->Learn(label, window.tokens));
  }

  double Score(uint64_t number, std::span<const double> label, bool training) {
    waiting_.NoteScored(number, scoreboard_.age());
    return Score(waiting_.PredictionOf(number), label, training);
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

  // Gives a sample the label in hand. False if that told nothing new.
  bool Match(const DeviceState& device, uint64_t number, uint16_t source, bool training) {
    const WaitingSamples::Entry& entry = waiting_[number];
    if (!Settled(number)) {
      TrendOf(device).Add(Score(number, label_, training));
      if (training) Teach(*entry.window, entry.step, label_);
      waiting_.Settle(number, source, label_);
      return true;
    }
    const bool confirms = entry.source == WaitingSamples::kDefault && source != entry.source;
    const std::span<const double> earlier = waiting_.LabelOf(number);
    std::vector<double> label(earlier.begin(), earlier.end());
    bool differs = false;
    for (size_t i = 0; i < label.size(); ++i) {
      if (!std::isnan(label_[i])) differs |= std::exchange(label[i], label_[i]) != label_[i];
    }
    if (differs) Correct(entry, waiting_.PredictionOf(number), earlier, label, training);
    waiting_.Settle(number, source, label);
    return differs || confirms;
  }

  void Correct(const WaitingSamples::Entry& entry, std::span<const double> prediction, std::span<const double> wrong,
               std::span<const double> right, bool training) {
    ++corrected_;
    if (entry.scored != WaitingSamples::kUnscored) {
      scoreboard_.Amend(entry.scored, -1, [&] { return head_->Score(prediction, wrong, scoreboard_); });
      scoreboard_.Amend(entry.scored, 1, [&] { return head_->Score(prediction, right, scoreboard_); });
    }
    Window& window = *entry.window;
    const auto truth = std::span(window.truth).subspan(entry.step * head_->truth_size(), head_->truth_size());
    if (std::ranges::all_of(truth, [](float value) { return std::isnan(value); })) {  // labelled during a pause
      if (training) Teach(window, entry.step, right);
      return;
    }
    // Even during a pause, or the wrong label would be rehearsed after it.
    schedule_.WillChange(window);
    head_->Store(right, truth);
    if (!training) return;
    head_->Unlearn(wrong);
    schedule_.TeachAgain(window, head_->Learn(right, window.tokens));
  }

  LabelAnswer ApplyById(const std::string& id, const DeviceState& device, bool training) {
    const uint64_t key = Key(device, id);
    if (const uint64_t number = waiting_.Find(key); number != kNone) {
      if (Match(device, number, WaitingSamples::kOwn, training)) return {LabelOutcome::kMatched, 1};
      return {LabelOutcome::kExpired, 0, "that sample has this label already"};
    }
    if (!settled_ids_.Contains(key)) return {LabelOutcome::kUnknown, 0, "no recent sample has the id " + Quoted(id)};
    return {LabelOutcome::kExpired, 0, "that sample is no longer kept: see label_wait, correct_within and max_waiting"};
  }

  LabelAnswer ApplyEvent(Nanos time, DeviceState& device, bool training) {
    auto& state = static_cast<LabelState&>(*device.task);
    const uint16_t source = SourceOf(time, label_), namesake = SourceOf(time, {kMissing});
    const std::vector<uint64_t> span = waiting_.During(state.waiting, Later(time, -options_.label_within), time);
    int matched = 0;
    for (const uint64_t number : span) {
      // Events may overlap, so one corrects only the default class and an earlier word on the same event.
      const uint16_t earlier = waiting_[number].source;
      if ((earlier <= WaitingSamples::kDefault || earlier == namesake) && Match(device, number, source, training))
        ++matched;
    }
    const bool repeated = std::erase_if(state.events, [&](const Event& each) { return each.time == time; }) > 0;
    const Nanos newest = device.latest.time;
    // Those that the device has passed go first.
    if (state.events.size() == kKeptEvents)
      std::erase_if(state.events, [&](const Event& each) { return each.time < newest; });
    if (state.events.size() >= kKeptEvents) state.events.erase(state.events.begin());
    state.events.push_back({time, label_});
    // Another event that still stands takes over the samples of one that is withdrawn.
    for (const uint64_t number : span) {
      if (source != WaitingSamples::kDefault || waiting_[number].source != WaitingSamples::kDefault) continue;
      const uint16_t other = LabelFromEvents(state, waiting_[number].time, label_);
      if (other > WaitingSamples::kDefault) Match(device, number, other, training);
    }
    if (matched > 0) return {LabelOutcome::kMatched, matched};
    if (!span.empty())
      return {LabelOutcome::kExpired, 0, "those samples have this label already, or one by id or from another event"};
    const Nanos oldest = state.waiting.oldest == kNone ? device.latest.time : waiting_[state.waiting.oldest].time;
    const bool had_samples =
        state.first_time != kNoTime && state.first_time <= time &&
        (Later(time, -options_.label_within) <= oldest || (repeated && Later(time, -options_.label_within) <= newest));
    if (!had_samples)
      return {LabelOutcome::kUnknown, 0,
              time > newest ? "no sample of the label_within before then has come; any that does will get the label"
                            : "the device has no sample in the label_within before then"};
    return {LabelOutcome::kExpired, 0,
            "those samples are no longer kept: see label_wait, correct_within and max_waiting"};
  }

  const LearnerOptions options_;
  TrainingSchedule& schedule_;
  std::unique_ptr<LabelHead> head_;
  Nanos patience_;                     // 0 for no limit
  Nanos keep_;                         // for corrections; 0 for as long as there is room
  std::vector<double> default_label_;  // empty for none
  WaitingSamples waiting_;
  uint64_t corrected_ = 0, overflow_ = 0;
  LimitedLog overflow_log_{kOverflowWarningPeriod};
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
  if (schema.kind().label != LabelForm::kClass || std::isnan(label[0]) || label[0] == kUnavailable) return "";
  const bool known = label[0] >= 0 && label[0] < static_cast<double>(schema.classes.size());
  return known && label[0] == std::floor(label[0]) ? "" : "the label is not one of the model's classes";
}

}  // namespace tidemill
