#include "learn/devices/sample_gate.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/limits.h"
#include "learn/tasks/label/label_task.h"

namespace tidemill {
namespace {

template <typename T>
uint64_t HashOf(const std::vector<T>& items, uint64_t seed) {
  return StableHash({reinterpret_cast<const char*>(items.data()), std::span(items).size_bytes()}, seed);
}

uint64_t HashOfSteps(const std::vector<double>& values, uint64_t seed) {
  if (std::ranges::find(values, kUnavailable) == values.end()) return HashOf(values, seed);
  std::vector<double> plain = values;
  std::ranges::replace(plain, kUnavailable, kMissing);
  return HashOf(plain, seed);
}

}  // namespace

std::string ProblemWithSample(const Schema& schema, const Sample& sample) {
  if (!sample.problem.empty()) return sample.problem;
  const auto too_long = [](const std::string& name) { return name.size() > kMaxNameBytes; };
  if (too_long(sample.device) || too_long(sample.id) || std::ranges::any_of(sample.categories, too_long)) {
    return absl::StrCat("a device's name, an id or a category may have at most ", kMaxNameBytes, " bytes");
  }
  if (schema.sequence && !schema.has_tokens()) {
    if (sample.values.size() % schema.inputs.size() != 0) {
      return absl::StrCat("the sample has ", sample.values.size(), " values, which are not whole steps of ",
                          schema.inputs.size());
    }
  } else if (sample.values.size() != schema.inputs.size()) {
    return absl::StrCat("the sample has ", sample.values.size(), " values; the model takes ", schema.inputs.size());
  }
  if (sample.categories.size() != schema.categories.size()) {
    return absl::StrCat("the sample has ", sample.categories.size(), " categories; the model takes ",
                        schema.categories.size());
  }
  return sample.label.empty() ? "" : ProblemWithLabel(schema, sample.label);
}

SampleGate::SampleGate(const LearnerOptions& options)
    : clock_{.trusted = options.clock == ClockTrust::kTrusted, .quiet = HoldsValues(options) ? options.hold_for : 0},
      holds_(HoldsValues(options)),
      sequences_(options.schema.sequence),
      events_(options.schema.kind().reads_context),
      recent_(Remembered(options)) {
  const Schema& schema = options.schema;
  for (const std::string& name : schema.inputs) input_seeds_.push_back(StableHash(name));
  for (const std::string& name : schema.categories) category_seeds_.push_back(StableHash(name));
}

bool SampleGate::IsLate(const Sample& sample, Nanos step_time, DeviceState& device) const {
  if (sample.time == kNoTime || sequences_) return false;
  if (const OpenRow* const row = device.row.get()) {
    if (!row->open && row->start == step_time) return true;
    // Quiet rows and last wills move the device on to times that no reading has stated.
    if (holds_ && step_time < row->start && step_time >= device.clock.newest()) return true;
  }
  return !device.clock.Admit(step_time, sample.arrival, clock_);
}

SampleGate::Fingerprints SampleGate::FingerprintsOf(const Sample& sample, std::span<const double> values,
                                                    const DeviceState& device) const {
  const bool has_id = !sample.id.empty(), has_time = sample.time != kNoTime;
  if (!has_id && (!has_time || events_)) return {};
  const uint64_t by_id = has_id ? StableHash(sample.id, device.key) : 0;
  uint64_t by_content =
      Mix(has_time ? Mix(~device.key) + static_cast<uint64_t>(sample.time) + (events_ ? by_id : 0) : by_id);
  // A sum by name, which stays the same when inputs are reordered, or one is added that the sample lacks. -0 is 0.
  const uint64_t seed = by_content;
  for (size_t i = 0; i < values.size(); ++i) {
    const double value = holds_ && sample.values[i] == kUnavailable ? kUnavailable : values[i];
    if (!std::isnan(value)) by_content += Mix(Mix(seed + input_seeds_[i]) + std::bit_cast<uint64_t>(value + 0.0));
  }
  for (size_t i = 0; i < sample.categories.size(); ++i) {
    if (!sample.categories[i].empty()) by_content += StableHash(sample.categories[i], seed + category_seeds_[i]);
  }
  if (values.size() != sample.values.size()) by_content += HashOfSteps(sample.values, seed);
  if (!sample.tokens.empty()) by_content += HashOf(sample.tokens, seed);
  if (!sample.text.empty()) by_content += StableHash(sample.text, seed);
  return {true, by_id, by_content};
}

Outcome SampleGate::Judge(const Sample& sample, const Fingerprints& prints, Nanos step_time, DeviceState& device) {
  const auto [any, by_id, by_content] = prints;
  const auto late = [&] { return IsLate(sample, step_time, device); };
  if (!any) return late() ? Outcome::kLate : Outcome::kAccepted;
  if (recent_.Contains(by_content)) return Outcome::kDuplicate;

  const bool trusts_id = !sample.id.empty() && device.ids_reused < kReusedRun;
  if (trusts_id && recent_.Contains(by_id)) {
    ++device.ids_reused;
    return Outcome::kDuplicate;
  }
  if (late()) return Outcome::kLate;
  if (trusts_id) {
    device.ids_reused = 0;
    recent_.Add(by_id);
  }
  recent_.Add(by_content);
  return Outcome::kAccepted;
}

}  // namespace tidemill
