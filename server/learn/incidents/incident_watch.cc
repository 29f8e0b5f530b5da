#include "learn/incidents/incident_watch.h"

#include <absl/time/time.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/random.h"
#include "base/utf8.h"
#include "learn/devices/prefetch.h"
#include "learn/incidents/anomaly/anomaly_rule.h"
#include "learn/incidents/device_time.h"
#include "learn/incidents/limit_rules.h"
#include "learn/incidents/missing_rule.h"
#include "learn/incidents/silence.h"
#include "learn/incidents/stuck_rule.h"
#include "learn/state/compatibility.h"
#include "learn/stats.h"

namespace tidemill {
namespace {

constexpr size_t kRememberedMarks = 64;
constexpr size_t kAllocationBytes = 16, kIncidentTextBytes = 256;
constexpr size_t kOpenIncidents = 2;  // for each device of a fleet, on average, at the worst of times

struct WatchedInput {
  Envelopes::Own envelopes;
  AnomalyRule anomaly;
  StuckRule stuck;
  MissingRule missing;
};

struct WatchedDevice final : WatchState {
  Envelopes EnvelopesOf(size_t input) { return {envelopes, input, inputs[input].envelopes}; }

  void ReadEnvelopes(Archive& archive, const Renaming& columns, std::span<const size_t> places) override {
    std::vector<Envelopes::Stored> stored(places.size());
    columns.Transfer(archive, stored);
    archive(hushed);
    for (size_t i = 0; i < places.size() && !inputs.empty(); ++i) EnvelopesOf(places[i]).Set(stored[i]);
  }

  void TransferInputs(Archive& archive, const Renaming& names) {
    struct Stored {
      Envelopes::Stored envelopes;
      WatchedInput input;

      void Transfer(Archive& archive) { archive(envelopes, input.anomaly, input.stuck, input.missing); }
    };
    std::vector<Stored> stored;
    stored.reserve(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) stored.push_back({EnvelopesOf(i).Get(), std::move(inputs[i])});
    names.Transfer(archive, stored);
    for (size_t i = 0; i < inputs.size(); ++i) {
      inputs[i] = std::move(stored[i].input);
      if (archive.reading()) EnvelopesOf(i).Set(stored[i].envelopes);
    }
  }

  std::vector<WatchedInput> inputs;
  Columns<EnvelopeFields> envelopes;
  DeviceTime time;
  SilenceWatch::Sender sender;
  LimitRules::Latches latches;
  OptionalPart<std::vector<uint64_t>> marks;  // the hashes of the last ids that were marked false
  bool seasoned = false;                      // whether it is old enough to have a memory of its hours
  uint32_t hushed = 0;  // samples for which an event of another input is taken to be the one that has alerted
};

// Sequences and next tokens have no inputs that go on from one sample to the next.
size_t InputsToWatch(const Schema& schema) { return schema.kind().sequence_network() ? 0 : schema.inputs.size(); }

IncidentKinds KindsOf(const LearnerOptions& options) {
  IncidentKinds kinds;
  const std::vector<std::string>& chosen = options.alerts.kinds;
  for (size_t kind = 0; kind < kinds.size(); ++kind)
    kinds[kind] = std::ranges::count(chosen, kIncidentKindNames[kind]) > 0;
  return kinds;
}

constexpr size_t Bit(IncidentKind kind) { return static_cast<size_t>(kind); }

class Watch final : public IncidentWatch {
 public:
  Watch(const LearnerOptions& options, size_t shards, WatchHost& host)
      : options_(options),
        host_(host),
        kinds_(KindsOf(options)),
        limits_(options),
        silence_(options, host, kinds_, records_),
        own_(shards),
        posted_(shards) {
    absl::LoadTimeZone(options.time_zone, &zone_);
    for (size_t i = 0; i < InputsToWatch(options.schema); ++i) {
      const std::string& name = options.schema.inputs[i];
      ignored_.push_back(std::ranges::count(options.alerts.ignore, name) > 0);
      IncidentKinds& own = input_kinds_.emplace_back(ignored_.back() ? 0 : kinds_);
      if (options.cyclic.contains(name)) own.reset(Bit(IncidentKind::kAnomaly));
      held_.push_back(AggregateOf(options, name) == Aggregate::kHold);
      if (held_.back()) own.reset(Bit(IncidentKind::kStuck));
    }
  }

  std::unique_ptr<WatchState> NewDevice() const override {
    auto device = std::make_unique<WatchedDevice>();
    device->inputs.resize(input_kinds_.size());
    device->envelopes = Columns<EnvelopeFields>(input_kinds_.size());
    device->sender.state = device.get();
    device->latches = limits_.Arrange({});
    return device;
  }

  absl::Status Hear(const Sample& sample, WatchState& state) override {
    if (options_.schema.sequence) return absl::OkStatus();
    return silence_.Hear(sample, static_cast<WatchedDevice&>(state).sender);
  }

  void Score(const Step& step, WatchState& state) override {
    auto& device = static_cast<WatchedDevice&>(state);
    Own& own = own_[step.seat.shard];
    const Mark previous = device.time.now();
    // A device that has lost all its held values is gone, which `silent` tells of.
    const bool empty =
        step.empty || (holds_ && std::ranges::all_of(step.values, [](double value) { return std::isnan(value); }));
    if (!empty) device.time.Advance(step.result.time, zone_);
    if (!device.seasoned && device.time.now().hour >= 0) Season(device, own.seasoned);
    if (device.inputs.empty()) return;
    const Moment& now = device.time.now();
    Ledger ledger = LedgerOf(device, now.time, own.records);
    own.excess.resize(device.inputs.size());
    kernels_.follow(device.envelopes, step.values.data(), step.errors.data(), own.excess.data());
    const double threshold = options_.alert_threshold;
    float worst = Envelopes::kInside;
    bool begins = false, overdue = false;
    for (size_t i = 0; i < device.inputs.size(); ++i) {
      WatchedInput& input = device.inputs[i];
      const std::string& name = options_.schema.inputs[i];
      const double value = step.values[i];
      const IncidentKinds kinds = input_kinds_[i];
      Envelopes envelopes = device.EnvelopesOf(i);
      if (!std::isnan(value)) envelopes.Followed();
      float excess = envelopes.TrackEvent(own.excess[i]);
      if (!std::isnan(value)) {
        input.missing.Present(name, value, now, ledger);
        if (kinds[Bit(IncidentKind::kStuck)]) input.stuck.Judge(name, value, envelopes, now, ledger);
        if (kinds[Bit(IncidentKind::kAnomaly)])
          excess = input.anomaly.Judge(
              {name, value, envelopes, excess, input.stuck.frozen(), options_.alerts.per_month}, now, ledger);
      } else if (!empty) {
        Ledger only = ledger.Only(kinds);
        if (step.quiet && !held_[i]) {
          input.missing.Wait(now.age - previous.age);
        } else {
          input.missing.Absent(name, previous, now, only);
        }
        overdue = overdue || input.missing.Overdue(now) > 0;
      }
      if (ignored_[i]) continue;
      worst = std::max(worst, excess);
      if ((excess >= 0 || threshold < 0.5) && Envelopes::ScoreOf(excess) >= threshold && envelopes.BeginAlert())
        begins = true;
    }
    if (device.hushed > 0) --device.hushed;
    step.result.anomaly = Envelopes::ScoreOf(worst);
    step.result.alert = begins && device.hushed == 0;
    if (step.result.alert) device.hushed = 2 * Envelopes::kAbsorbEvery;
    if (step.result.alert && device.device != nullptr) ++own.alerts;
    if (!empty) device.lacks_input = overdue;
    Post(step.seat);
  }

  void HoldToLimits(const Result& result, WatchState& state, Seat seat) override {
    auto& device = static_cast<WatchedDevice&>(state);
    if (device.latches.empty()) return;
    Ledger ledger = LedgerOf(device, device.time.now().time, own_[seat.shard].records);
    limits_.Judge(result, device.time.steps(), device.time.now(), device.latches, ledger);
    Post(seat);
  }

  void Merge(size_t shards) override {
    posted_.Empty(shards, [this](Incident& record) { records_.push_back(std::move(record)); });
    for (size_t shard = 0; shard < shards; ++shard) {
      alerts_ += std::exchange(own_[shard].alerts, 0);
      seasoned_ += std::exchange(own_[shard].seasoned, 0);
    }
  }

  void PrefetchToHear(const WatchState& state, int stage) const override {
    const SilenceWatch::Sender& sender = static_cast<const WatchedDevice&>(state).sender;
    if (stage == 0) PrefetchOne(&sender);
    if (stage == 1) silence_.Prefetch(sender);
  }

  void PrefetchToScore(const WatchState& state, int stage) const override {
    const auto& device = static_cast<const WatchedDevice&>(state);
    if (stage == 0) PrefetchOne(&device);
    if (stage == 1) Prefetch(device.inputs);
    if (stage == 1) Prefetch(device.envelopes.bytes());
  }

  double Overdue(const WatchState& state, size_t input) const override {
    const auto& device = static_cast<const WatchedDevice&>(state);
    return device.inputs[input].missing.Overdue(device.time.now());
  }

  DeviceHistory PastHours(const WatchState& state, std::span<const size_t> inputs) const override {
    const auto& device = static_cast<const WatchedDevice&>(state);
    const Moment& now = device.time.now();
    if (now.hour < 0) return {};
    DeviceHistory past{.step = kDay / 24};
    std::vector<int64_t> hours;
    for (int64_t hour = now.hour - Departures::kWeek + 1; hour <= now.hour; ++hour) {
      const auto came = [&](size_t input) { return !std::isnan(device.inputs[input].anomaly.MeanIn(hour)); };
      // Where samples are further apart than hours, an empty one is no gap.
      if (now.spacing > 1.5 * kHourSeconds && std::ranges::none_of(inputs, came)) continue;
      const Nanos time = device.time.MiddleOf(hour, zone_);
      if (!past.times.empty() && time <= past.times.back()) {  // the last was the hour that the clocks skip
        past.times.pop_back();
        hours.pop_back();
      }
      past.times.push_back(time);
      hours.push_back(hour);
    }
    for (const size_t input : inputs) {
      for (const int64_t hour : hours) past.values.push_back(device.inputs[input].anomaly.MeanIn(hour));
    }
    return past;
  }

  double Overdue(const WatchState& state) const override {
    return silence_.Overdue(static_cast<const WatchedDevice&>(state).sender);
  }

  absl::Status CheckOverdue(Nanos elapsed, Nanos now) override { return silence_.Check(elapsed, now); }

  void MarkFalse(const Incident& incident, WatchState* state) override {
    if (std::ranges::count(silence_.outage(), incident.id, &Incident::id) > 0 ||
        (state == nullptr && incident.device.empty()))
      return silence_.Excuse(incident, /*was_open=*/false, nullptr);
    if (state == nullptr) return;
    auto& device = static_cast<WatchedDevice&>(*state);
    std::vector<uint64_t>& marks = device.marks.Made();
    if (std::ranges::count(marks, StableHash(incident.id)) > 0) return;
    if (marks.size() >= kRememberedMarks) marks.erase(marks.begin());
    marks.push_back(StableHash(incident.id));

    // After a recovery, it may be open under another id.
    const auto open =
        std::ranges::find_if(device.open, [&](const Incident& each) { return each.SameSubject(incident); });
    const bool was_open = open != device.open.end() && (open->id == incident.id || open->started <= incident.time);
    if (was_open)
      LedgerOf(device, Latest(device), records_)
          .Resolve(incident.kind, incident.input, kMissing, "it was marked as a false alarm");
    LimitRules::Excuse(incident, was_open, device.time.now().age, device.latches);
    if (incident.kind == IncidentKind::kSilent) silence_.Excuse(incident, was_open, &device.sender);
    const size_t place = PlaceOfInput(incident.input);
    if (place >= device.inputs.size()) return;
    WatchedInput& input = device.inputs[place];
    if (incident.kind == IncidentKind::kAnomaly) input.anomaly.Excuse(incident, was_open);
    if (incident.kind == IncidentKind::kStuck) input.stuck.Excuse(incident, was_open);
    if (incident.kind == IncidentKind::kMissing) input.missing.Excuse(incident, was_open, device.time.now().age);
  }

  std::span<const Incident> fleet_incidents() const override { return silence_.outage(); }
  std::vector<Incident>& records() override { return records_; }

  void ResolveAll(WatchState& state, const char* why) override {
    auto& device = static_cast<WatchedDevice&>(state);
    ResolveWhere(device, why, [](const Incident&) { return true; });
  }

  void Forget(WatchState& state) override {
    auto& device = static_cast<WatchedDevice&>(state);
    silence_.Remove(device.sender);
    if (device.seasoned) --seasoned_;
  }

  void ReadStats(LearnerStats& stats) const override {
    stats.alerts += alerts_;
    stats.overdue_period = silence_.period();
  }

  uint64_t grown_bytes() const override { return seasoned_ * most_device_bytes_; }

  void Transfer(Archive& archive) override { archive(alerts_, silence_); }

  void Transfer(Archive& archive, const Renaming& inputs, WatchState& state) override {
    auto& device = static_cast<WatchedDevice&>(state);
    archive(device.open, device.time, device.latches, device.marks, device.hushed, device.lacks_input);
    if (!options_.schema.kind().sequence_network()) device.TransferInputs(archive, inputs);
    silence_.Transfer(archive, device.sender);
    if (!archive.reading()) return;
    if (device.time.now().hour >= 0) Season(device, seasoned_);
    device.latches = limits_.Arrange(device.latches);
    for (const Incident& each : device.open)
      archive.Require(std::ranges::all_of(std::array{&each.id, &each.device, &each.input, &each.summary},
                                          [](const std::string* text) { return IsUtf8(*text); }));
    if (archive.ok())
      ResolveWhere(device, "the configuration no longer watches this",
                   [&](const Incident& each) { return !Watches(each, device); });
    FitRules(device);
  }

  void Adopt(WatchState& state) override { silence_.Adopt(static_cast<WatchedDevice&>(state).sender); }

 private:
  struct Own {
    std::vector<float> excess;      // by input, of the step in hand
    std::vector<Incident> records;  // likewise
    uint64_t alerts = 0, seasoned = 0;
  };

  void Post(Seat seat) {
    std::vector<Incident>& records = own_[seat.shard].records;
    for (Incident& record : records) posted_.Post(seat, std::move(record));
    records.clear();
  }

  size_t PlaceOfInput(const std::string& name) const {
    return std::ranges::find(options_.schema.inputs, name) - options_.schema.inputs.begin();
  }

  // So that a rule which the configuration leaves out for a while starts afresh when it is back.
  void FitRules(WatchedDevice& device) const {
    for (LimitRules::Latch& latch : device.latches) {
      latch.open = std::ranges::any_of(
                       device.open,
                       [&](const Incident& each) { return each.kind == latch.kind && each.input == latch.input; }) ||
                   (latch.open && !kinds_[Bit(latch.kind)]);
    }
    for (size_t i = 0; i < device.inputs.size(); ++i) {
      WatchedInput& input = device.inputs[i];
      if (!input_kinds_[i][Bit(IncidentKind::kAnomaly)]) input.anomaly = {};
      if (!input_kinds_[i][Bit(IncidentKind::kStuck)]) input.stuck = {};
      const auto lacks_it = [&](const Incident& each) {
        return each.kind == IncidentKind::kMissing && each.input == options_.schema.inputs[i];
      };
      if (std::ranges::none_of(device.open, lacks_it)) input.missing.Reconsider();
    }
  }

  static void Season(WatchedDevice& device, uint64_t& count) {
    if (!std::exchange(device.seasoned, true) && device.device != nullptr) ++count;
  }

  // The time for what no sample brings about.
  Nanos Latest(const WatchedDevice& device) const { return std::max(device.time.now().time, silence_.now()); }

  Ledger LedgerOf(WatchedDevice& device, Nanos time, std::vector<Incident>& records) const {
    const bool query = device.device == nullptr;
    return {query ? options_.schema.model : host_.NameOf(device),
            time,
            device.time.steps(),
            query ? 0 : kinds_,
            device.open,
            records};
  }

  bool Watches(const Incident& incident, const WatchedDevice& device) const {
    if (incident.kind == IncidentKind::kSilent) return kinds_[Bit(incident.kind)];
    if (incident.kind < IncidentKind::kSilent) {
      const size_t place = PlaceOfInput(incident.input);
      return place < input_kinds_.size() && input_kinds_[place][Bit(incident.kind)];
    }
    return kinds_[Bit(incident.kind)] && std::ranges::any_of(device.latches, [&](const LimitRules::Latch& latch) {
             return latch.kind == incident.kind && latch.input == incident.input;
           });
  }

  void ResolveWhere(WatchedDevice& device, const char* why, auto chosen) {
    for (const Incident& each : std::vector(device.open)) {
      if (chosen(each)) LedgerOf(device, Latest(device), records_).Resolve(each.kind, each.input, kMissing, why);
    }
  }

  const LearnerOptions& options_;
  WatchHost& host_;
  const IncidentKinds kinds_;
  std::vector<IncidentKinds> input_kinds_;
  std::vector<bool> ignored_, held_;
  const bool holds_ = HoldsValues(options_);
  absl::TimeZone zone_;
  const LimitRules limits_;
  std::vector<Incident> records_;
  SilenceWatch silence_;
  const ValueKernels& kernels_ = BestValueKernels();
  PerShard<Own> own_;
  Inbox<Incident> posted_;
  const size_t most_device_bytes_ = MostDeviceBytes(options_);
  uint64_t alerts_ = 0, seasoned_ = 0;
};

}  // namespace

std::unique_ptr<IncidentWatch> IncidentWatch::Create(const LearnerOptions& options, size_t shards, WatchHost& host) {
  return std::make_unique<Watch>(options, shards, host);
}

size_t IncidentWatch::MostDeviceBytes(const LearnerOptions& options) {
  const IncidentKinds kinds = KindsOf(options);
  const size_t input = sizeof(WatchedInput) + Columns<EnvelopeFields>::kBytesOfAValue + MissingRule::MostBytes() +
                       6 * kAllocationBytes + (kinds[Bit(IncidentKind::kAnomaly)] ? AnomalyRule::MostBytes() : 0) +
                       (kinds[Bit(IncidentKind::kStuck)] ? StuckRule::MostBytes() : 0);
  return sizeof(WatchedDevice) + 6 * kAllocationBytes + kOpenIncidents * (sizeof(Incident) + kIncidentTextBytes) +
         InputsToWatch(options.schema) * input + LimitRules(options).size() * sizeof(LimitRules::Latch);
}

}  // namespace tidemill
