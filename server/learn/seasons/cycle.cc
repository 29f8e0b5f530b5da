#include "learn/seasons/cycle.h"

#include <algorithm>
#include <cmath>

#include "learn/memory/assured.h"

namespace tidemill::seasons {
namespace {

constexpr Nanos kFirstMonday = 4 * kDay;
constexpr uint32_t kReviewEvery = 32;  // samples
constexpr int kSlotsForNearSteps = 96;
// In cycles. A horizon that reaches this far has a memory from the start.
constexpr double kFarReach = 1 / 8.0, kWatchAfter = 1 / 2.0;
constexpr double kDullDays = 16;  // without a season, after which a memory is given up
// The profile's error over that of a level line: below the first a season is plain, and above the second it is dropped.
constexpr float kSeasonShown = 0.85F, kSeasonLost = 0.98F;
constexpr int64_t kMostSearches = 64;  // at a time, in a fleet

bool ShowsSeason(const Profiles& profiles, float ratio) {
  for (size_t target = 0; target < profiles.targets(); ++target) {
    const Profiles::Track& track = profiles.track(target);
    const Experts& errors = track.errors.back();
    if (track.days >= 2 && track.judged > 0 &&
        (track.shape_error < ratio * track.deviation || errors[kWeekMean] < ratio * errors[kDayLevel]))
      return true;
  }
  return false;
}

float DaysOf(const Profiles& profiles) {
  float days = 0;
  for (size_t target = 0; target < profiles.targets(); ++target) days = std::max(days, profiles.track(target).days);
  return days;
}

// Whether the clock's profiles hold a cycle of this length as well as its own would.
bool ClockCovers(double length) {
  const double in_week = kDaysInWeek * kDay / length, in_day = kDay / length;
  return in_day < 13 &&
         (std::abs(in_week - 1) < 0.02 || (in_day > 0.5 && std::abs(std::remainder(in_day, 1)) < 0.03 * in_day));
}

void GiveUp(DeviceCycle& device) {
  device.period = 0;
  device.lapsed = true;
  device.memory.reset();
}

}  // namespace

Cycles::Cycles(const LearnerOptions& options)
    : targets_(options.schema.targets.size()),
      known_(options.schema.known_ahead.size()),
      horizon_(options.schema.horizon),
      window_(options.training.window),
      assured_slots_(AssuredSlots(options)),
      quantiles_(!options.schema.quantiles.empty()),
      census_(options.schema.model, BytesOf({.slots = assured_slots_})) {
  absl::LoadTimeZone(options.time_zone, &zone_);
}

Nanos Cycles::ClockPeriod(const DeviceCycle& device) {
  const double days = static_cast<double>(device.spacing) / kDay;
  return !(days > 0 && days < 3.6) ? 0 : days < 0.7 ? kDay : kDaysInWeek * kDay;
}

double Cycles::StrideOf(const DeviceCycle& device) {
  if (device.period > 0) return 1 / device.period;
  const Nanos period = ClockPeriod(device);
  return period > 0 ? device.spacing / static_cast<double>(period) : 0;
}

Nanos Cycles::OffsetAt(Nanos time) const {
  return zone_ == absl::UTCTimeZone() ? 0 : zone_.At(absl::FromUnixNanos(time)).offset * kSecond;
}

double Cycles::PositionOf(const DeviceCycle& device, Nanos time) const {
  if (device.period > 0) return static_cast<double>(device.ticks) / device.period;
  return static_cast<double>(Later(time, OffsetAt(time) - kFirstMonday)) / static_cast<double>(ClockPeriod(device));
}

void Cycles::Positions(const DeviceCycle& device, Nanos time, std::span<const Nanos> times,
                       std::span<double> positions) const {
  const double now = PositionOf(device, time), stride = StrideOf(device);
  if (device.period > 0 || times.size() < positions.size()) {
    for (size_t step = 0; step < positions.size(); ++step)
      positions[step] = now + static_cast<double>(step + 1) * stride;
    return;
  }
  const Nanos last = times[positions.size() - 1];
  const bool same_offset = Between(time, last) < 30 * kDay && OffsetAt(time) == OffsetAt(last);
  const double per_period = 1 / static_cast<double>(ClockPeriod(device));
  for (size_t step = 0; step < positions.size(); ++step) {
    positions[step] = same_offset ? now + static_cast<double>(Between(time, times[step])) * per_period
                                  : PositionOf(device, times[step]);
  }
}

DeviceHistory Cycles::Past(const DeviceCycle& device, Nanos time) const {
  const bool by_clock = device.period == 0;
  const double cycle = by_clock ? static_cast<double>(ClockPeriod(device)) : device.period * device.spacing;
  if (device.memory == nullptr || time == kNoTime || !(cycle > 0 && cycle < 1e17)) return {};
  const Profiles& profiles = device.memory->profiles();
  const int slots = kDaysInWeek * profiles.grid().slots;
  DeviceHistory past{.step = std::llround(cycle / profiles.grid().slots)};
  // A position is not exact to the nanosecond.
  const Nanos grain = past.step >= 10 * kSecond ? kSecond : past.step >= 10 * kMillisecond ? kMillisecond : 1;
  const double now = PositionOf(device, time);
  std::vector<int> kept;  // how many slots back
  for (int back = slots - 1; back >= 0; --back) {
    const double grains =
        std::clamp((profiles.PositionOf(back) - now) * cycle, -1e18, 1e18) / static_cast<double>(grain);
    const Nanos plain = Later(time, std::llround(grains) * grain);
    const Nanos then = by_clock ? Later(plain, OffsetAt(time) - OffsetAt(plain)) : plain;
    // The hour that the clocks skip has slots too.
    while (!past.times.empty() && past.times.back() >= then) {
      past.times.pop_back();
      kept.pop_back();
    }
    past.times.push_back(then);
    kept.push_back(back);
  }
  for (size_t target = 0; target < targets_; ++target) {
    for (const int back : kept) past.values.push_back(profiles.ValueOf(target, back));
  }
  return past;
}

Counts Cycles::Counted(const DeviceCycle& device, int sign, Counts counts) const {
  counts.searching += device.search != nullptr ? sign : 0;
  if (device.memory == nullptr) return counts;
  const size_t bytes = BytesOf(device.memory->profiles().grid());
  counts.in_use += sign;
  counts.bytes += sign * static_cast<int64_t>(bytes);
  counts.borrowed += sign * census_.Borrowed(bytes);
  return counts;
}

void Cycles::Review(const Arrival& arrival, DeviceCycle& device, Counts& change) const {
  // Once the mean spacing has come near a new steady one, the grid may follow.
  const auto spacing = static_cast<float>(arrival.spacing);
  const bool steady = std::abs(spacing - device.spacing) < 0.03F * spacing;
  const double stride = StrideOf(device) * (steady && device.period == 0 ? spacing / device.spacing : 1);
  const Profiles* const profiles = device.memory != nullptr ? &device.memory->profiles() : nullptr;
  // With a margin, so that jitter does not change the grid back and forth.
  const bool far =
      horizon_ * stride >= kFarReach * (profiles != nullptr && profiles->grid().slots == kMostSlots ? 0.9 : 1);
  const float days = profiles != nullptr ? DaysOf(*profiles) : 0;
  const bool needed = device.period == 0 && ((far && !device.lapsed) || known_ > 0);
  // Far ahead, the mixer gives better quantiles even of a series with no season.
  if (profiles != nullptr && known_ == 0 && !(far && quantiles_ && device.period == 0)) {
    device.dull_reviews = ShowsSeason(*profiles, kSeasonLost) ? 0 : device.dull_reviews + 1;
    if (device.dull_reviews >= std::clamp(kDullDays / (kReviewEvery * stride), 16.0, 65'000.0)) return GiveUp(device);
  }
  if (profiles == nullptr && !needed && device.period == 0) {
    if (device.watch == nullptr && static_cast<double>(device.ticks) * stride >= kWatchAfter)
      device.watch = std::make_unique<SeasonWatch>(targets_);
    if (device.watch == nullptr || !device.watch->ShowsSeason()) return;
  }
  int slots = static_cast<int>(std::clamp(std::round(1 / stride), 2.0, kMostSlots + 1.0));
  if (slots > kMostSlots) slots = far || device.period > 0 ? kMostSlots : kSlotsForNearSteps;
  Grid grid{slots, FollowsDays(device)};
  if (profiles != nullptr) {
    // A new grid costs the week, so an older memory keeps its own unless the spacing has changed much.
    const double ratio = static_cast<double>(grid.slots) / profiles->grid().slots;
    if (std::max(ratio, 1 / ratio) < (days < 1.5F || steady ? 1.15 : 2.5)) return;
  }
  const bool grows = profiles == nullptr || grid.slots > profiles->grid().slots;
  const int64_t borrowed = profiles != nullptr ? census_.Borrowed(BytesOf(profiles->grid())) : 0;
  if (!arrival.query && grows && !census_.Allows(BytesOf(grid), borrowed, arrival.rank)) {
    // One that only has to wait for its turn asks again at its next review.
    if (!census_.Allows(BytesOf(grid), borrowed, 0)) ++change.refused;
    if (profiles != nullptr && profiles->grid().slots >= assured_slots_) return;
    grid.slots = assured_slots_;
  }
  if (profiles == nullptr) device.dull_reviews = 0;
  const double position = PositionOf(device, arrival.time);
  device.memory = profiles != nullptr ? std::make_unique<Memory>(*device.memory, known_, grid, position)
                                      : std::make_unique<Memory>(targets_, known_, grid, position);
  device.watch.reset();
}

void Cycles::Search(const Arrival& arrival, DeviceCycle& device) const {
  if (device.search == nullptr) {
    const bool clock_will_do = device.memory != nullptr && ShowsSeason(device.memory->profiles(), kSeasonShown);
    if (device.period > 0 || clock_will_do ||
        (!arrival.query && census_.published().searching + arrival.rank >= kMostSearches))
      return;
    // Searches take turns at the targets, and at short and long cycles.
    device.search = std::make_unique<PeriodSearch>(device.searches % 3 == 0 ? 1 : device.searches % 3 == 1 ? 4 : 32);
  }
  const double period = device.search->Add(arrival.values[device.searches / 3 % targets_], arrival.ticks);
  if (period == 0 && !device.search->exhausted()) return;
  device.search.reset();
  ++device.searches;
  // Only a search that finds nothing is followed at once by one for a longer cycle.
  const bool rests = period > 0 || device.searches % 3 == 0;
  device.next_search =
      device.ticks + (rests ? std::max<uint64_t>(device.ticks, 4 * PeriodSearch::kKept) : kReviewEvery);
  const bool clock_will_do = ClockPeriod(device) > 0 && period > 0 &&
                             (ClockCovers(period * device.spacing) ||
                              (device.memory != nullptr && ShowsSeason(device.memory->profiles(), kSeasonShown)));
  if (period == 0 || clock_will_do) return;
  if (period <= window_) {
    // The LSTM sees such a cycle, and the seasons would only hold it back. A daily one may be yet to show.
    const bool judged = device.memory != nullptr && DaysOf(device.memory->profiles()) >= 4;
    if (judged && known_ == 0) GiveUp(device);
    if (!judged && device.memory != nullptr) {
      --device.searches;  // to make the same search again
      device.next_search = device.ticks + static_cast<uint64_t>(2 / StrideOf(device));
    }
    return;
  }
  device.period = std::abs(std::remainder(period, 1)) < 0.1 ? std::round(period) : period;
  device.memory.reset();
  device.watch.reset();
}

void Cycles::Add(const Arrival& arrival, DeviceCycle& device, Counts& change) const {
  device.ticks += arrival.ticks;
  const Nanos period_before = ClockPeriod(device);
  if (arrival.spacing > 0) {
    const float rate = 1 / static_cast<float>(std::clamp<uint32_t>(device.samples / 4, 1, 256));
    const auto spacing = static_cast<float>(arrival.spacing);
    device.spacing =
        device.spacing > 0 ? device.spacing + rate * (std::min(spacing, 8 * device.spacing) - device.spacing) : spacing;
  }
  const bool new_clock = device.period == 0 && ClockPeriod(device) != period_before;
  ++device.samples;
  const bool review = device.samples % kReviewEvery == 0 || device.samples <= 8 || new_clock;
  const bool search = device.search != nullptr || (review && device.ticks >= device.next_search);
  const auto placed = [&] { return device.period > 0 || (arrival.time != kNoTime && ClockPeriod(device) > 0); };
  if (review || search) {
    if (!arrival.query) change = Counted(device, -1, change);
    if (new_clock) {
      device.memory.reset();
      device.watch.reset();
    }
    if (search) Search(arrival, device);
    if (review && placed()) Review(arrival, device, change);
    if (!arrival.query) change = Counted(device, 1, change);
  }
  if (device.watch != nullptr && placed()) device.watch->Add(PositionOf(device, arrival.time), arrival.values);
  if (device.memory != nullptr && placed())
    device.memory->Add(PositionOf(device, arrival.time), StrideOf(device), arrival.values, arrival.known);
}

void Cycles::Transfer(Archive& archive, const Renamings& names, DeviceCycle& device) {
  archive(device.lapsed, device.dull_reviews);
  bool remembers = device.memory != nullptr, searches = device.search != nullptr, watches = device.watch != nullptr;
  archive(device.ticks, device.next_search, device.samples, device.searches, device.spacing, device.period, remembers,
          searches, watches);
  if (!archive.Require((device.period == 0 || (device.period >= 1 && device.period < 1e9)) &&
                       (!remembers || StrideOf(device) > 0)))
    return;
  if (archive.reading() && remembers) device.memory = std::make_unique<Memory>();
  if (archive.reading() && searches) device.search = std::make_unique<PeriodSearch>();
  if (remembers) device.memory->Transfer(archive, names.targets, targets_, names.known_ahead, known_);
  if (searches) archive(*device.search);
  if (archive.reading() && watches) device.watch = std::make_unique<SeasonWatch>(targets_);
  if (watches) device.watch->Transfer(archive, names.targets);
  if (archive.reading()) census_.Add(Counted(device, 1));
}

}  // namespace tidemill::seasons
