#include "learn/features/input_encoder.h"

#include <algorithm>
#include <cstring>
#include <numbers>
#include <utility>

#include "learn/features/fixed_point.h"

namespace tidemill {
namespace {

constexpr double kLargestChange = 30;  // in steps
constexpr double kLargestUnscaled = 1e4;

// A jump is doubted if it leaves the usual range, and dwarfs the changes seen lately.
constexpr double kDoubtedSpreads = 4;
constexpr double kDoubtedChanges = 2;

double InUnits(double value, double unit) { return unit > 0 ? value / unit : 0; }

// Leaves ordinary values alone and draws far ones in to kLargestFixed, keeping their order.
float Compress(double scaled) {
  const double size = std::abs(scaled);
  if (size <= kLinearScaled) return static_cast<float>(scaled);
  return static_cast<float>(
      std::copysign(kLinearScaled + std::min(std::log1p(size - kLinearScaled), kLinearScaled), scaled));
}

template <Nanos kPeriod>
float Angle(Nanos time) {
  return static_cast<float>(static_cast<double>(time % kPeriod) * (2 * std::numbers::pi / kPeriod));
}

void EncodeCalendar(Nanos time, std::span<float> features) {
  const float day = Angle<kDay>(time), week = Angle<7 * kDay>(time);
  const float sine = std::sin(day), cosine = std::cos(day);
  features[0] = sine;
  features[1] = cosine;
  features[2] = 2 * sine * cosine;  // twice a day
  features[3] = cosine * cosine - sine * sine;
  features[4] = std::sin(week);
  features[5] = std::cos(week);
}

JumpRecord::Size SizeOfJump(const InputState& state) {
  return JumpRecord::SizeOf(state.doubted, std::abs(state.doubted - state.last) / state.largest_change);
}

// Takes the value on the side of the circle where the input usually is, and returns the change by the shorter way.
double Turn(double value, double turn, InputState& state) {
  const bool first = std::isnan(state.last);
  const double usual = first ? value : state.own.scale().mean;
  const double change = first ? 0 : std::remainder(value - state.last, turn);
  state.last = usual + std::remainder(value - usual, turn);
  state.doubted = kMissing;
  return change;
}

}  // namespace

int InputEncoder::Features(const LearnerOptions& options) {
  return kFeaturesPerInput * static_cast<int>(options.schema.inputs.size()) + 1 +
         (UsesCalendar(options) ? kCalendarFeatures : 0);
}

InputEncoder::InputEncoder(const LearnerOptions& options, const ValueKernels& kernels)
    : kernels_(kernels),
      scaling_(ScalingOf(options)),
      forecasts_(options.schema.kind().forecasts()),
      features_(Features(options)),
      vocabulary_(options.network.vocabulary),
      fleet_(scaling_ == Scaling::kFleet ? options.schema.inputs.size() : 0),
      means_(options.schema.inputs.size()),
      spreads_(means_.size(), scaling_ == Scaling::kNone ? 1 : 0),
      steps_(spreads_),
      fleet_jumps_(means_.size()),
      taught_jumps_(fleet_jumps_) {
  for (const std::string& name : options.schema.categories) category_seeds_.push_back(StableHash(name));
  for (const std::string& name : options.schema.inputs) turns_.push_back(TurnOf(options, name));
}

double InputEncoder::LevelOf(size_t input, const InputState& state) const {
  if (std::isnan(state.doubted)) return state.last;
  const JumpRecord::Size size = SizeOfJump(state);
  const double in_fleet = fleet_jumps_[input].Share(size, JumpRecord::UsualShare(size));
  return state.jumps.Share(size, in_fleet) > 0.5 ? state.doubted : state.last;
}

inline double InputEncoder::Believe(size_t input, double value, InputState& state,
                                    std::vector<JumpOutcome>& outcomes) const {
  if (std::isnan(value)) return kMissing;
  if (value < 0) state.sign = Sign::kSigned;
  if (turns_[input] > 0) return Turn(value, turns_[input], state);
  if (value == 0 && state.last == 0 && state.sign == Sign::kUnknown) state.sign = Sign::kRestsAtZero;
  if (std::isnan(state.last)) state.last = value;
  const Scale& scale = state.own.scale();
  const double change = value - state.last, size = std::abs(change);
  // To the other tasks, a spike may be the very thing to notice.
  const bool jump = forecasts_ && state.own.settled() &&
                    size > std::max(kJumpSteps * scale.step, kDoubtedChanges * state.largest_change) &&
                    std::abs(value - scale.mean) > kDoubtedSpreads * scale.spread;
  if (std::isnan(state.doubted)) {
    if (jump) {
      state.doubted = value;
      return kMissing;
    }
  } else {
    const JumpOutcome& outcome =
        outcomes.emplace_back(input, SizeOfJump(state), size >= std::abs(state.doubted - state.last) / 4);
    state.jumps.Add(outcome.size, outcome.lasted);
    state.doubted = kMissing;
  }
  state.largest_change = std::max(static_cast<float>(size), state.largest_change * kChangeFading);
  state.last = value;
  return change;
}

void InputEncoder::RefreshSharedScale(size_t input) {
  const auto& [level, change] = fleet_[input];
  means_[input] = level.mean();
  spreads_[input] = level.spread();
  // Where the level is the signal, a change in its own small unit is mostly magnified noise, which the network would
  // use to tell its training windows apart.
  steps_[input] =
      forecasts_ ? std::sqrt(change.mean() * change.mean() + change.spread() * change.spread()) : 2 * level.spread();
}

void InputEncoder::PinScale(size_t input, const Scale& scale) {
  fleet_[input].level.Pin(scale.mean, scale.spread);
  fleet_[input].change.Pin(0, scale.step);
  RefreshSharedScale(input);
}

float InputEncoder::WriteFeatures(const Unscaled& input, const Scale& scale, float* features) const {
  const bool scaled = scaling_ != Scaling::kNone, missing = std::isnan(input.change);
  const double largest = scaled ? kLargestChange : kLargestUnscaled;
  const double level = std::isnan(input.level) ? 0 : InUnits(input.level - scale.mean, scale.spread);
  const double change = missing ? 0 : std::clamp(InUnits(input.change, scale.step), -largest, largest);
  features[0] = scaled ? Compress(level) : static_cast<float>(std::clamp(level, -largest, largest));
  features[1] = scaled ? Compress(change) : static_cast<float>(change);
  features[2] = missing ? 1 : 0;
  return static_cast<float>(missing ? kMissing : change);
}

void InputEncoder::EncodeOne(size_t input, double value, InputStates& states, std::span<float> features,
                             const Readings& readings, Work& work) const {
  InputState state = states.Get(input);
  const double change = work.changes[input] = Believe(input, value, state, work.outcomes);
  if (!std::isnan(change)) state.own.Add(state.last, change);
  states.Set(input, state, /*plain=*/turns_[input] == 0);
  const Scale scale = scaling_ == Scaling::kDevice ? state.own.scale() : SharedScale(input);
  readings.level[input] = LevelOf(input, state);
  readings.step[input] = scale.step;
  readings.change[input] = WriteFeatures({state.last, change}, scale, &features[kFeaturesPerInput * input]);
  readings.sign[input] = static_cast<float>(state.sign);
}

void InputEncoder::Encode(std::span<const double> values, Nanos time, double spacings, InputStates& states,
                          std::span<float> features, const Readings& readings, Work& work) const {
  work.changes.resize(values.size());
  work.odd.resize(values.size());
  work.outcomes.clear();
  const size_t odd = kernels_.encode(states.columns(), {.values = values.data(),
                                                        .mean = scaling_ == Scaling::kDevice ? nullptr : means_.data(),
                                                        .spread = spreads_.data(),
                                                        .step = steps_.data(),
                                                        .readings = readings,
                                                        .changes = work.changes.data(),
                                                        .features = features.data(),
                                                        .odd = work.odd.data()});
  for (const uint32_t input : std::span(work.odd).first(odd))
    EncodeOne(input, values[input], states, features, readings, work);

  const std::span<float> timing = features.subspan(kFeaturesPerInput * values.size());
  timing[0] = spacings != 1 ? std::log(static_cast<float>(std::clamp(spacings, 0.1, 50.0))) : 0;
  if (timing.size() == 1) return;
  if (std::exchange(work.time, time) != time) {
    work.calendar = {};
    if (time != kNoTime) EncodeCalendar(time, work.calendar);
  }
  std::ranges::copy(work.calendar, &timing[1]);
}

void InputEncoder::Teach(size_t input, uint64_t device, const Vote& vote) {
  if (std::isnan(vote.change)) return;
  fleet_[input].level.Vote(device, vote.own.mean, vote.own.spread);
  fleet_[input].level.Note(vote.level);
  if (!forecasts_) return;
  fleet_[input].change.Vote(device, 0, vote.own.step);
  fleet_[input].change.Note(vote.change);
}

void InputEncoder::EndRound(size_t input) {
  fleet_jumps_[input] = taught_jumps_[input];
  if (!takes_votes()) return;
  fleet_[input].level.RefitIfDue();
  fleet_[input].change.RefitIfDue();
  RefreshSharedScale(input);
}

size_t InputEncoder::kept_size() const {
  return features_ + unscaled_inputs() * (sizeof(Unscaled) / sizeof(int16_t) - kFeaturesPerInput);
}

void InputEncoder::KeepUnscaled(const InputStates& states, const Work& work, std::span<int16_t> kept) const {
  for (size_t i = 0; i < unscaled_inputs(); ++i) {
    const Unscaled input{states.last(i), work.changes[i]};
    std::memcpy(&kept[i * sizeof(Unscaled) / sizeof(int16_t)], &input, sizeof(Unscaled));
  }
}

void InputEncoder::KeepScaled(std::span<const float> features, std::span<int16_t> kept) const {
  const std::span<const float> scaled = features.subspan(kFeaturesPerInput * unscaled_inputs());
  kernels_.to_fixed(scaled.data(), scaled.size(), kept.last(scaled.size()).data());
}

void InputEncoder::Recall(std::span<const int16_t> kept, std::span<float> features) const {
  if (unscaled_inputs() == 0) return kernels_.from_fixed(kept.data(), kept.size(), features.data());
  const size_t timing = features_ - kFeaturesPerInput * inputs();
  for (; !kept.empty(); kept = kept.subspan(kept_size()), features = features.subspan(features_)) {
    for (size_t i = 0; i < inputs(); ++i) {
      Unscaled input;
      std::memcpy(&input, &kept[i * sizeof(Unscaled) / sizeof(int16_t)], sizeof(Unscaled));
      WriteFeatures(input, SharedScale(i), &features[kFeaturesPerInput * i]);
    }
    kernels_.from_fixed(&kept[kept_size() - timing], timing, &features[features_ - timing]);
  }
}

void InputEncoder::Transfer(Archive& archive, const Renaming& inputs) {
  if (takes_votes()) inputs.Transfer(archive, fleet_);
  for (size_t input = 0; input < fleet_.size(); ++input) RefreshSharedScale(input);
  if (archive.version() >= 2) inputs.Transfer(archive, taught_jumps_);
  if (archive.version() >= 3) inputs.Transfer(archive, fleet_jumps_);
}

void InputEncoder::TransferKept(Archive& archive, const Renaming& inputs, std::span<int16_t> kept) const {
  if (inputs.same()) return archive.Each(kept);
  std::vector<int16_t> missing = {0, 0, ToFixed(1)};
  if (scaling_ != Scaling::kDevice) {
    const Unscaled unknown{kMissing, kMissing};
    missing.resize(sizeof(Unscaled) / sizeof(int16_t));
    std::memcpy(missing.data(), &unknown, sizeof unknown);
  }
  const size_t words = this->inputs() * missing.size();
  for (size_t at = 0; at < kept.size(); at += kept_size()) {
    const std::span<int16_t> step = kept.subspan(at, kept_size());
    for (size_t word = 0; word < words; ++word) step[word] = missing[word % missing.size()];
    inputs.Transfer(archive, step, missing.size());
    archive.Each(step.subspan(words));
  }
}

void InputEncoder::Tokenize(const Sample& sample, std::span<int32_t> tokens) const {
  for (size_t i = 0; i < tokens.size(); ++i) {
    tokens[i] = static_cast<int32_t>(StableHash(sample.categories[i], category_seeds_[i]) % vocabulary_);
  }
}

}  // namespace tidemill
