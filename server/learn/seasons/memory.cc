// The pretrained mixer has learnt what each input here means, so a change to one needs new weights.
#include "learn/seasons/memory.h"

#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <utility>

namespace tidemill::seasons {
namespace {

constexpr float kFarthestScales = 500;
constexpr int kIdentities = 8, kKnownInputs = 4;

// The logarithm, drawn as straight lines between the powers of 2. That is all that an input needs, and it vectorises.
float RoughLog(float x) {
  return static_cast<float>(std::bit_cast<int32_t>(x) - std::bit_cast<int32_t>(1.0F)) *
         (std::numbers::ln2_v<float> / (1 << 23));
}
// Leaves small numbers much as they are, and draws large ones in.
float Squashed(float x) { return std::copysign(RoughLog(1 + std::abs(x)), x); }
float Limited(float x) { return std::min(std::max(x, -kFarthestScales), kFarthestScales); }
float Flag(bool on) { return on ? 1 : 0; }

// How much of a day-ahead error is to be expected so few steps ahead.
float Nearness(const Profiles::Track& track, const Frame& frame, float steps) {
  return std::min(track.step_error * std::sqrt(steps) / frame.scale + 0.01F, 1.0F);
}

// The sine of a turn that is not negative, from two parabolas.
float RoughSine(float turn) {
  const float x = turn - static_cast<float>(static_cast<int>(turn)) - 0.5F;
  return 16 * x * (std::abs(x) - 0.5F);
}

}  // namespace

Memory::Memory(size_t targets, size_t known, Grid grid, double position)
    : profiles_(targets, grid, position), effect_(known, targets, grid.slots) {}

Memory::Memory(const Memory& other, size_t known, Grid grid, double position)
    : profiles_(other.profiles_, grid, position), effect_(known, profiles_.targets(), grid.slots) {}

size_t Memory::Bytes(size_t targets, size_t known, Grid grid) {
  return sizeof(Memory) + Profiles::Bytes(targets, grid) + KnownEffect::Bytes(known, targets, grid.slots);
}

void Memory::Add(double position, double stride, std::span<const double> values, std::span<const double> known) {
  absl::InlinedVector<float, 32> effects(values.size());
  const Place place = profiles_.PlaceOf(position);
  if (effect_.columns() > 0) {
    Outlook now;
    effect_.Describe(known, place, now.terms, now.levels);
    for (size_t target = 0; target < values.size(); ++target) {
      Profiles::Reading reading;
      profiles_.Read(target, place, 0, reading);
      effects[target] = effect_.EffectOn(target, std::span(now.terms).first(effect_.terms()), profiles_.track(target),
                                         reading, place.slot.rest);
    }
    if (std::exchange(learnt_slot_, place.slot.of_week) != place.slot.of_week)
      effect_.Learn(known, values, place, profiles_);
  }
  profiles_.Add(position, stride, values, effects);
  stride_ = static_cast<float>(stride);
  rest_ = place.slot.rest;
}

Frame Memory::Describe(size_t target, uint64_t identity, MixerOrigin& origin) const {
  const Profiles::Track& track = profiles_.track(target);
  const Frame frame{track.origin + track.last, track.scale()};
  const float per_scale = 1 / frame.scale;
  for (int kind = 0; kind < kOffsetKinds; ++kind) {
    for (int expert = 0; expert < kExperts; ++expert)
      origin.offsets[kind][expert] = Limited(track.offsets[kind][expert] * per_scale);
    std::fill(origin.offsets[kind].begin() + kSeasonalExperts, origin.offsets[kind].end(), 0.0F);
  }

  float* in = origin.inputs.data();
  for (const Experts& offsets : origin.offsets) {
    for (const Expert expert : {kSlow, kFast, kYesterday, kWeekday, kRegressed, kDayType}) *in++ = offsets[expert];
  }
  const float per_step = 1 / (track.step_error + track.unit);
  *in++ = (track.expected - track.lowest) * per_scale;
  *in++ = track.change * per_step;
  *in++ = track.trend * per_step;
  float* const first_ratio = in;
  std::transform(origin.inputs.data(), first_ratio, origin.inputs.data(), Squashed);

  // Each expert's error is set against kFast's over the same span, and that against the scale.
  const float least = 0.03F * frame.scale;
  for (int span = 1; span < Profiles::kErrorSpans; ++span) {
    const Experts& errors = track.errors[span];
    const float per_fast = 1 / (errors[kFast] + least);
    for (int expert = 0; expert < kExperts; ++expert) {
      if (expert != kShortLevel) *in++ = (errors[expert] + least) * (expert == kFast ? per_scale : per_fast);
    }
  }
  for (const Expert expert : {kFast, kYesterday, kRegressed, kScaled})
    *in++ = (track.errors[0][expert] + least) * per_scale;
  for (const float error : track.lag_errors) *in++ = (error + least) * per_scale;
  for (const float error : {track.step_error, track.spread, track.deviation}) *in++ = (error + least) * per_scale;
  *in++ = track.quick_step_error * per_step + 0.05F;
  *in++ = std::sqrt(1 + std::min(track.days, 60.0F));
  *in++ = std::sqrt(static_cast<float>(profiles_.grid().slots) / 24);
  *in++ = std::sqrt(std::clamp(stride_ * static_cast<float>(profiles_.grid().slots), 0.02F, 1.0F));
  std::transform(first_ratio, in, first_ratio, RoughLog);
  *in++ = Flag(effect_.columns() > 0);
  *in++ = Flag(track.judged == 0);
  for (int one = 0; one < kIdentities; ++one) *in++ = Flag(identity % kIdentities == one);
  return frame;
}

void Memory::Look(double position, int steps, std::span<const double> known, Outlook& outlook) const {
  outlook.place = profiles_.PlaceOf(position);
  outlook.steps = static_cast<float>(steps);
  const float turn = (static_cast<float>(outlook.place.slot.of_day) + outlook.place.toward_next) /
                     static_cast<float>(profiles_.grid().slots);
  outlook.time_of_day = {RoughSine(turn), RoughSine(turn + 0.25F), RoughSine(2 * turn), RoughSine(2 * turn + 0.25F)};
  if (effect_.columns() > 0) effect_.Describe(known, outlook.place, outlook.terms, outlook.levels);
}

void Memory::Describe(size_t target, const Frame& frame, const Outlook& outlook, MixerStep& step) const {
  const Profiles::Track& track = profiles_.track(target);
  const Place& place = outlook.place;
  Profiles::Reading reading;
  profiles_.Read(target, place, 0, reading);
  const float effect =
      effect_.columns() == 0
          ? 0
          : effect_.EffectOn(target, std::span(outlook.terms).first(effect_.terms()), track, reading, place.slot.rest);
  reading.experts[kRegressed] += effect;

  const float per_scale = 1 / frame.scale, base = reading.experts[kSlow];
  const float spread = std::min(reading.spread * per_scale, 10.0F), nearness = Nearness(track, frame, outlook.steps);
  step.unit = nearness * (0.1F + spread);
  std::array<float, kStepInputs>& in = step.inputs;
  for (int expert = 0; expert < kExperts; ++expert) {
    step.experts[expert] = Limited((reading.experts[expert] - track.last) * per_scale);
    in[expert] = reading.experts[expert] - base;
  }
  in[kSlow] = base - track.lowest;
  in[16] = reading.low - base;
  in[17] = reading.slope * static_cast<float>(profiles_.grid().slots) / 24;
  in[18] = reading.rest_gap;
  in[19] = effect;
  for (int i = 0; i < 20; ++i) in[i] = Squashed(in[i] * per_scale);

  const float days = outlook.steps * stride_;
  const bool calendar = profiles_.grid().calendar;
  in[20] = RoughLog(spread + 0.03F);
  in[21] = RoughLog(nearness);
  in[22] = RoughLog(std::clamp(days, 1e-4F, 8.0F)) / 3;
  in[23] = std::min(days, 1.5F);
  in[24] = 1 / outlook.steps;
  in[25] = Flag(place.slot.rest);
  in[26] = Flag(place.slot.rest != rest_);
  in[27] = Flag(calendar && (place.slot.weekday == 0 || place.slot.weekday == 5));  // yesterday was another kind of day
  in[kWeekUnseenInput] = Flag(reading.week_unseen);
  in[kDayUnseenInput] = Flag(reading.day_unseen);

  static_assert(kFleetStepInputs == 30);
  std::ranges::copy(outlook.time_of_day, &in[30]);
  for (int weekday = 0; weekday < 6; ++weekday) in[34 + weekday] = Flag(place.slot.weekday == weekday);
  std::fill(in.begin() + 40, in.end(), 0.0F);
  for (size_t column = 0; column < effect_.columns(); ++column) {
    in[40 + column % kKnownInputs] += outlook.levels[column];
    in[44 + column % kKnownInputs] += outlook.terms[column * KnownEffect::kBends];
  }
}

float Memory::WeightOf(size_t target, const Frame& frame, int steps) const {
  return 1 / std::sqrt(Nearness(profiles_.track(target), frame, static_cast<float>(steps)));
}

void Memory::Transfer(Archive& archive, const Renaming& targets, size_t count, const Renaming& known,
                      size_t known_count) {
  profiles_.Transfer(archive, targets, count);
  auto stored_count = static_cast<uint32_t>(effect_.columns());
  archive(stride_, rest_, learnt_slot_);
  archive.Within(stored_count, 0, kMaxKnownAhead);
  if (archive.reading()) effect_ = KnownEffect(stored_count, count, profiles_.grid().slots);
  effect_.Transfer(archive, targets);
  if (archive.reading() && (!known.same() || stored_count != known_count))
    effect_ = KnownEffect(effect_, known, known_count, count);
}

}  // namespace tidemill::seasons
