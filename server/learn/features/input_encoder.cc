#include "learn/features/input_encoder.h"

#include <algorithm>
#include <cstring>
#include <numbers>

#include "learn/features/fixed_point.h"

namespace tidemill {
namespace {

constexpr int kCalendarFeatures = 6;
constexpr double kLargestChange = 30;  // in steps
constexpr double kLargestUnscaled = 1e4;

// A jump is doubted if it leaves the usual range, and dwarfs the changes seen lately.
constexpr double kDoubtedSpreads = 4;
constexpr double kDoubtedChanges = 2;
constexpr float kChangeFading = 1 - 1.0F / 2000;

double InUnits(double value, double unit) { return unit > 0 ? value / unit : 0; }

// Leaves ordinary values alone and draws far ones in to kLargestFixed, keeping their order.
float Compress(double scaled) {
  constexpr double kLinear = kLargestFixed / 2;
  const double size = std::abs(scaled);
  if (size <= kLinear) return static_cast<float>(scaled);
  return static_cast<float>(std::copysign(kLinear + std::min(std::log1p(size - kLinear), kLinear), scaled));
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

void InputState::Transfer(Archive& archive) {
  archive(last, doubted, own, largest_change);
  if (archive.version() < 2) {
    bool came_back = false;
    archive(came_back);
    if (came_back) jumps.Add(JumpRecord::kLarge, false);
    if (last < 0) sign = Sign::kSigned;
    return;
  }
  archive(jumps);
  TransferSign(archive, sign);
}

void TransferSign(Archive& archive, Sign& sign) {
  auto number = static_cast<uint8_t>(sign);
  archive.Within(number, 0, static_cast<int>(Sign::kSigned));
  sign = static_cast<Sign>(number);
}

int InputEncoder::Features(const LearnerOptions& options) {
  return kFeaturesPerInput * static_cast<int>(options.schema.inputs.size()) + 1 +
         (UsesCalendar(options) ? kCalendarFeatures : 0);
}

InputEncoder::InputEncoder(const LearnerOptions& options)
    : scaling_(ScalingOf(options)),
      forecasts_(options.schema.kind().forecasts()),
      features_(Features(options)),
      vocabulary_(options.network.vocabulary),
      fleet_(scaling_ == Scaling::kFleet ? options.schema.inputs.size() : 0),
      fleet_jumps_(options.schema.inputs.size()),
      unscaled_(options.schema.inputs.size()),
      readings_(options.schema.inputs.size()) {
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

Scale InputEncoder::SharedScale(size_t input) const {
  if (scaling_ == Scaling::kNone) return {.mean = 0, .spread = 1, .step = 1};
  const auto& [level, change] = fleet_[input];
  // Where the level is the signal, a change in its own small unit is mostly magnified noise, which the network would
  // use to tell its training windows apart.
  const double step =
      forecasts_ ? std::sqrt(change.mean() * change.mean() + change.spread() * change.spread()) : 2 * level.spread();
  return {level.mean(), level.spread(), step};
}

void InputEncoder::PinScale(size_t input, const Scale& scale) {
  fleet_[input].level.Pin(scale.mean, scale.spread);
  fleet_[input].change.Pin(0, scale.step);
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

void InputEncoder::Follow(std::span<const double> values, std::span<InputState> states, std::span<Unscaled> seen,
                          std::vector<JumpOutcome>& outcomes) const {
  outcomes.clear();
  for (size_t i = 0; i < values.size(); ++i) {
    InputState& state = states[i];
    const double change = Believe(i, values[i], state, outcomes);
    seen[i] = {state.last, change};
    if (!std::isnan(change)) state.own.Add(state.last, change);
  }
}

void InputEncoder::TeachFleet(uint64_t device, std::span<const InputState> states, std::span<const Unscaled> seen,
                              std::span<const JumpOutcome> outcomes) {
  for (const auto [input, size, lasted] : outcomes) fleet_jumps_[input].Add(size, lasted);
  for (size_t i = 0; i < fleet_.size(); ++i) {
    if (std::isnan(seen[i].change)) continue;
    const Scale& own = states[i].own.scale();
    fleet_[i].level.Vote(device, own.mean, own.spread);
    fleet_[i].level.Add(seen[i].level);
    if (!forecasts_) continue;
    fleet_[i].change.Vote(device, 0, own.step);
    fleet_[i].change.Add(seen[i].change);
  }
}

std::span<const InputReading> InputEncoder::Encode(std::span<const double> values, Nanos time, double spacings,
                                                   bool learn, uint64_t device, std::span<InputState> states,
                                                   std::span<float> features) {
  Follow(values, states, unscaled_, outcomes_);
  if (learn) TeachFleet(device, states, unscaled_, outcomes_);
  for (size_t i = 0; i < values.size(); ++i) {
    const Scale scale = scaling_ == Scaling::kDevice ? states[i].own.scale() : SharedScale(i);
    readings_[i] = {LevelOf(i, states[i]), scale.step,
                    WriteFeatures(unscaled_[i], scale, &features[kFeaturesPerInput * i]), states[i].sign};
  }

  const std::span<float> timing = features.subspan(kFeaturesPerInput * values.size());
  std::ranges::fill(timing, 0.0F);
  if (spacings != 1) timing[0] = std::log(static_cast<float>(std::clamp(spacings, 0.1, 50.0)));
  if (timing.size() > 1 && time != kNoTime) EncodeCalendar(time, timing.subspan(1));
  return readings_;
}

size_t InputEncoder::kept_size() const {
  return features_ + unscaled_inputs() * (sizeof(Unscaled) / sizeof(int16_t) - kFeaturesPerInput);
}

void InputEncoder::Keep(std::span<const float> features, std::span<int16_t> kept) const {
  if (unscaled_inputs() > 0) std::memcpy(kept.data(), unscaled_.data(), unscaled_inputs() * sizeof(Unscaled));
  const std::span<const float> scaled = features.subspan(kFeaturesPerInput * unscaled_inputs());
  std::ranges::transform(scaled, kept.last(scaled.size()).begin(), [](float value) { return ToFixed(value); });
}

void InputEncoder::Recall(std::span<const int16_t> kept, std::span<float> features) const {
  for (size_t i = 0; i < unscaled_inputs(); ++i) {
    Unscaled input;
    std::memcpy(&input, &kept[i * sizeof(Unscaled) / sizeof(int16_t)], sizeof(Unscaled));
    WriteFeatures(input, SharedScale(i), &features[kFeaturesPerInput * i]);
  }
  const std::span<float> scaled = features.subspan(kFeaturesPerInput * unscaled_inputs());
  std::ranges::transform(kept.last(scaled.size()), scaled.begin(), [](int16_t value) { return FromFixed(value); });
}

void InputEncoder::Transfer(Archive& archive, const Renaming& inputs) {
  if (scaling_ == Scaling::kFleet) inputs.Transfer(archive, fleet_);
  if (archive.version() >= 2) inputs.Transfer(archive, fleet_jumps_);
}

void InputEncoder::TransferKept(Archive& archive, const Renaming& inputs, std::span<int16_t> kept) const {
  if (inputs.same()) return archive.Each(kept);
  std::vector<int16_t> missing = {0, 0, ToFixed(1)};
  if (scaling_ != Scaling::kDevice) {
    const Unscaled unknown{kMissing, kMissing};
    missing.resize(sizeof(Unscaled) / sizeof(int16_t));
    std::memcpy(missing.data(), &unknown, sizeof unknown);
  }
  const size_t words = unscaled_.size() * missing.size();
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
