#pragma once

#include <absl/status/status.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/incident.h"
#include "base/schema.h"
#include "compute/backend.h"
#include "learn/memory/device_limits.h"

namespace tidemill {

enum class Scaling { kDevice, kFleet, kNone };
enum class Aggregate { kMean, kLast, kSum, kDelta, kHold, kMin, kMax };
// Whether a run of old readings may mean that a device's clock was set back.
enum class ClockTrust { kAuto, kTrusted };

// What a target cannot go beyond.
struct Bounds {
  std::optional<double> min, max;
};

// A number of samples or a length of time; the other is 0.
struct Cadence {
  int samples = 1;
  Nanos time = 0;

  bool operator==(const Cadence&) const = default;
};

// [models.NAME.network]
struct NetworkOptions {
  int hidden = 64;
  int layers = 1;
  int vocabulary = 4096;  // rows for categories, words or tokens
  int embedding = 8;
  // Only with ModelKind::sequence_network().
  bool bidirectional = false;
  Pooling pooling = Pooling::kLast;  // "last" or "max"
  std::vector<int> dense;
};

// [models.NAME.training]
struct TrainingOptions {
  int window = 32;  // with whole sequences it is no key, and each window is one of them: 1
  int windows_per_step = 8;
  int max_windows_per_step = 0;  // to which steps grow in a backlog or a large fleet; 0 chooses
  int rehearsal = 32;            // time steps trained per sample received
  int rehearsal_buffer = 2048;   // in windows
  bool shed = true;              // whether a service under load may put rehearsal off
  uint64_t seed = 0;
  double learning_rate = 3e-3;
  Optimizer optimizer{.weight_decay = 0.3F};  // the keys `optimizer`, `weight_decay` and `clip`
  std::optional<Loss> loss;                   // "huber", "squared" or "cross_entropy"; by default the task's
  std::optional<Scaling> scaling;             // "device", "fleet" or "none"; by default the task's
  int negatives = 64;                         // next_token: drawn for each step
};

// [models.NAME.alerts]
struct AlertOptions {
  double per_month = 1;  // `anomaly` incidents to be expected of a healthy input
  std::vector<std::string> kinds = {kIncidentKindNames.begin(), kIncidentKindNames.end()};  // that may open
  std::vector<std::string> ignore;           // inputs that are held only to their limits
  std::map<std::string, Bounds> limits;      // by input
  std::map<std::string, double> classes;     // the probability that opens an incident
  std::map<std::string, double> hysteresis;  // by input or class: how far back inside its limit it must come
  Nanos min_duration = 0;                    // for which a limit or a class's probability must be passed
  double forecast_probability = 0.5;         // of passing a limit, that opens a `forecast_limit`
};

// [models.NAME]. Each member is the key of its name, and has an entry in learn/keys/learner_keys.cc.
struct LearnerOptions {
  Schema schema;
  std::string backend = "auto";
  int threads = 0;  // at most; 0 for one on each core
  Precision precision = Precision::kFp32;
  int max_devices = 1'000'000;
  Nanos device_expiry = 30 * kDay;  // of the service's running time without a sample; 0 for never
  std::optional<bool> calendar;     // whether the time of day and week are inputs; by default only for a forecast
  double alert_threshold = 0.75;

  Nanos resample = 0;  // the length of a row; 0 takes each sample as a step
  Nanos grace = 2 * kSecond;
  std::map<std::string, Aggregate> aggregate;  // by input; the mean for the others
  Nanos hold_for = kDay;                       // after its last reading, until a device is taken to be gone
  std::string time_zone = "UTC";               // the source's, whose clock rows are aligned to
  ClockTrust clock = ClockTrust::kAuto;

  bool blend = true;      // with the ridge (forecast), or with a linear model of the words (classify)
  double coverage = 0.9;  // of a forecast's intervals
  bool seasons = true;
  Cadence forecast_every;
  std::map<std::string, Bounds> bounds;  // by target
  std::map<std::string, double> cyclic;  // by input: the length of a full turn

  std::optional<double> padding;  // the token, or the value of every input, that marks a step as none of a sequence's

  // next_token
  int context = 8;  // tokens that the next is predicted from
  int top_k = 0;    // of Result::next_tokens, in every result

  // regress and classify
  Nanos label_within = 0;     // how far back an event reaches; 0 refuses events
  Nanos label_wait = 0;       // how much longer than label_within a sample waits; with both 0, until room runs out
  Nanos correct_within = 0;   // likewise, for how long its label can be corrected; with 0, until room runs out
  std::string default_class;  // given to samples whose wait ends without a label
  int max_waiting = 200'000;  // samples kept for labels and corrections, of all devices together

  AlertOptions alerts;

  // No key: how many of its latest samples the model knows again, at least. See SamplesToRemember.
  uint64_t remembered_samples = 300'000;

  NetworkOptions network;
  TrainingOptions training;

  MemoryShare memory;              // no key: a service plans it from `max_memory`
  bool beside_transports = false;  // no key: as in BackendOptions
  bool on_gpu = false;             // no key: whether the back end that was opened is one
};

// How many of the largest samples that `schema` allows may be held in one place, if that is fewer than `usual`.
int SamplesThatFit(const Schema& schema, int usual);
// The members above have the defaults of a step model. This sets those that suit `options.schema`.
void SetDefaults(LearnerOptions& options);

// An error carries the keys that are out of range or at odds with each other: see BlamedKeys.
absl::Status Check(const LearnerOptions& options);

inline DeviceLimits LimitsOf(const LearnerOptions& options) {
  const MemoryShare& share = options.memory;
  return {static_cast<uint64_t>(options.max_devices), share.devices / share.own_partitions, share.spare_bytes};
}

// With the task's defaults.
inline bool UsesCalendar(const LearnerOptions& options) {
  return options.calendar.value_or(options.schema.kind().follows_time);
}
inline Scaling ScalingOf(const LearnerOptions& options) {
  return options.training.scaling.value_or(options.schema.kind().follows_time ? Scaling::kDevice : Scaling::kFleet);
}

// The length of a full turn of a cyclic input, and 0 for any other.
inline double TurnOf(const LearnerOptions& options, const std::string& input) {
  const auto found = options.cyclic.find(input);
  return found != options.cyclic.end() ? found->second : 0;
}

inline Aggregate AggregateOf(const LearnerOptions& options, const std::string& input) {
  const auto found = options.aggregate.find(input);
  return found != options.aggregate.end() ? found->second : Aggregate::kMean;
}

// Whether any input is held, which means that its devices report on change.
inline bool HoldsValues(const LearnerOptions& options) {
  return std::ranges::any_of(options.aggregate, [](const auto& each) { return each.second == Aggregate::kHold; });
}

// Whether a classifier's network is blended with a linear model of the words.
inline bool BlendsWords(const LearnerOptions& options) {
  return options.blend && options.schema.kind().answer == AnswerForm::kClass && options.schema.has_tokens();
}

// The samples of one plan, at most. That grows with what the machine can do at once.
size_t MostEntries(const LearnerOptions& options);

// The windows of one update, at most.
struct WindowLimits {
  static WindowLimits Of(const LearnerOptions& options);

  size_t most() const { return std::max(hurried, of_a_fleet); }

  size_t hurried;     // while rehearsal is shed
  size_t of_a_fleet;  // with full rehearsal, on any machine
};

// What the back end of such a model is made from. `options` must have passed Check.
BackendOptions BackendOptionsFor(const LearnerOptions& options);

}  // namespace tidemill
