#include "pretrain/made_up.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "base/sample.h"

namespace tidemill::seasons {
namespace {

using Series = std::vector<float>;
constexpr float kTurn = 2 * std::numbers::pi_v<float>;

float SpreadOf(const Series& series) {
  const double mean = std::reduce(series.begin(), series.end(), 0.0) / static_cast<double>(series.size());
  double squares = 0;
  for (const float value : series) squares += (value - mean) * (value - mean);
  return static_cast<float>(std::sqrt(squares / static_cast<double>(series.size()))) + 1e-6F;
}

// A curve over one day.
struct Shape {
  float At(float time) const {
    const float place = (time - std::floor(time)) * static_cast<float>(points.size());
    const size_t before = std::min(static_cast<size_t>(place), points.size() - 1);
    return points[before] +
           (place - static_cast<float>(before)) * (points[(before + 1) % points.size()] - points[before]);
  }

  Series points;
};

// Draws a kind of process, and then faults and noise to lay over it. Spans are in days.
class Maker {
 public:
  explicit Maker(Random& random) : random_(random) {
    constexpr std::array kSamplings = {24, 24, 24, 24, 24, 48, 48, 96, 96, 144, 288, 288, 12, 7, 0, 0};
    int slots = kSamplings[random.Below(kSamplings.size())];
    if (slots == 0) slots = static_cast<int>(Size(4, 288));
    made_.grid = {.slots = slots, .calendar = slots != 7 && Some(0.9F)};
    made_.per_day = slots * (slots >= 48 && slots <= 96 && Some(0.2F) ? static_cast<int>(Size(2, 16)) : 1);
    day_ = static_cast<float>(made_.per_day);
    days_ = static_cast<int>(made_.per_day > 300 ? Size(5, 14) : made_.per_day > 100 ? Size(10, 40) : Size(15, 120));
    made_.start = random.Below(kDaysInWeek * made_.per_day) / static_cast<double>(made_.per_day);
    y_.resize(static_cast<size_t>(days_) * made_.per_day);
  }

  MadeUpSeries Make() {
    const float kind = Between(0, 1);
    if (kind < 0.5F) {
      MakeDemand();
    } else if (kind < 0.62F) {
      MakeSunlit();
    } else if (kind < 0.74F) {
      MakeAppliances();
    } else if (kind < 0.78F) {
      MakeTimer();
    } else if (kind < 0.95F) {
      MakeWandering();
    } else {
      MakeEvents();
    }
    Disturb();
    const double sign = Some(0.1F) ? -1 : 1;
    for (const float value : y_) made_.values.push_back(sign * value);
    LeaveGaps();
    return std::move(made_);
  }

 private:
  float Between(float low, float high) { return low + (high - low) * static_cast<float>(random_.Uniform()); }
  bool Some(float share) { return Between(0, 1) < share; }
  float Size(float low, float high) { return std::exp(Between(std::log(low), std::log(high))); }
  // Near enough to normal, and several times as quick.
  float Noise() {
    const uint64_t bits = random_.Next();
    return (static_cast<float>((bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48)) /
                0x10000 -
            2) *
           std::numbers::sqrt3_v<float>;
  }
  float TimeOf(size_t i) const { return static_cast<float>(made_.start) + static_cast<float>(i) / day_; }
  size_t DayOf(size_t i) const { return static_cast<size_t>(TimeOf(i) + 1e-4F); }

  // Of spread 1, rough or smooth.
  Series Wander(float span) {
    const float kept = std::exp(-1 / (span * day_)), added = std::sqrt(1 - kept * kept);
    const float smoothing = Some(0.45F) ? std::min(1.0F, Size(3, 30) / (span * day_)) : 1;
    Series series(y_.size());
    float rough = Noise(), smooth = rough;
    for (float& value : series) {
      rough = kept * rough + added * Noise();
      value = smooth += smoothing * (rough - smooth);
    }
    return series;
  }

  // Of spread 1 and least value 0: a sum of waves, of bumps or of shifts, and perhaps cut off above or below.
  Shape DrawShape() {
    Shape shape{Series(std::clamp(made_.per_day, 48, 288))};
    const float style = Between(0, 1), decay = Between(0.7F, 2.2F), edge = Size(0.003F, 0.05F);
    const int parts = static_cast<int>(style < 0.45F ? Between(2, 10) : Between(1, style < 0.85F ? 6 : 3));
    for (int part = 1; part <= parts; ++part) {
      const float centre = Between(0, 1), height = Size(0.3F, 1), width = Size(0.02F, 0.2F),
                  wave = Noise() / std::pow(static_cast<float>(part), decay);
      for (size_t i = 0; i < shape.points.size(); ++i) {
        const float from =
            std::remainder(static_cast<float>(i) / static_cast<float>(shape.points.size()) - centre, 1.0F);
        shape.points[i] += style < 0.45F   ? wave * std::cos(kTurn * from * static_cast<float>(part))
                           : style < 0.85F ? height * std::exp(-from * from / (2 * width * width))
                                           : height / (1 + std::exp((std::abs(from) - 1.5F * width) / edge));
      }
    }
    const float least = std::ranges::min(shape.points), spread = SpreadOf(shape.points);
    for (float& point : shape.points) point = (point - least) / spread;
    return shape;
  }

  // For each day, 1 on a day of rest. The weekend is not always the calendar's, and holidays come singly or in runs.
  Series RestDays(Series& holidays) {
    const int shift = made_.grid.calendar && Some(0.8F) ? 0 : static_cast<int>(random_.Below(kDaysInWeek));
    const float saturday = Some(0.5F) ? Between(0.3F, 1) : 1, friday = Some(0.3F) ? Between(0, 0.4F) : 0;
    const float often = Some(0.6F) ? Size(0.01F, 0.05F) : 0, lasting = Between(0, 0.7F);
    Series rest(days_ + kDaysInWeek + 2);
    holidays.assign(rest.size(), 0);
    for (size_t day = 1; day < rest.size(); ++day) {
      const size_t weekday = (day + shift) % kDaysInWeek;
      holidays[day] = Some(holidays[day - 1] > 0 ? lasting : often) ? 1 : 0;
      rest[day] = holidays[day] > 0 || weekday == 6 ? 1 : weekday == 5 ? saturday : weekday == 4 ? friday : 0;
    }
    return rest;
  }

  // Gives the series columns that are known ahead: the `causes`, not quite exactly, and perhaps one that means nothing.
  void Publish(std::vector<Series> causes) {
    if (Some(0.5F)) causes.push_back(Wander(Size(0.1F, 3)));
    made_.known_columns = causes.size();
    made_.known.resize(y_.size() * causes.size());
    for (size_t column = 0; column < causes.size(); ++column) {
      const float error = column == 0 && Some(0.7F) ? Size(0.05F, 0.7F) * SpreadOf(causes[0]) : 0;
      const Series wrong = Wander(Size(0.05F, 0.5F));
      for (size_t i = 0; i < y_.size(); ++i)
        made_.known[i * causes.size() + column] = causes[column][i] + error * wrong[i];
    }
  }

  void Multiply(float size, const Series& by) {
    for (size_t i = 0; i < y_.size(); ++i) y_[i] *= std::max(0.0F, 1 + size * by[i] * (1 + size * by[i] / 2));
  }
  void Add(float size, const Series& what) {
    for (size_t i = 0; i < y_.size(); ++i) y_[i] += size * what[i];
  }

  // People's use of something: a daily shape that changes slowly, shifts in time and differs on days of rest.
  void LayDailyShape(float floor, Series& holidays) {
    const Shape usual = DrawShape(), other = DrawShape(), changing = DrawShape();
    const Series rest = RestDays(holidays), drift = Wander(Size(3, 60)), lateness = Wander(Size(0.3F, 10));
    const bool weekly = Some(0.65F);
    const float kept = !weekly      ? 1
                       : Some(0.7F) ? Between(0.7F, 1.15F)
                                    : Between(0, 0.7F),
                added = weekly ? Size(0.03F, 0.8F) : 0;
    const float later = weekly && Some(0.5F) ? Between(0, 0.09F) : 0, drifting = Some(0.6F) ? Size(0.03F, 0.5F) : 0;
    const float jitter = Some(0.5F) ? Size(0.001F, 0.025F) : 0, boundary = Some(0.7F) ? 0.12F : Between(0, 1);
    std::array<float, kDaysInWeek> own;
    const float own_size = Some(0.3F) ? Size(0.01F, 0.25F) : 0;
    for (float& gain : own) gain = std::exp(own_size * Noise());
    float resting = 0;
    for (size_t i = 0; i < y_.size(); ++i) {
      const auto day = static_cast<size_t>(std::max(0.0F, TimeOf(i) - boundary));
      resting += std::min(1.0F, 16 / day_) * (rest[day] - resting);
      const float time = TimeOf(i) + jitter * lateness[i] - later * resting;
      y_[i] =
          floor +
          own[day % kDaysInWeek] * (usual.At(time) * (1 + resting * (kept - 1)) + resting * added * other.At(time)) +
          drifting * drift[i] * changing.At(time);
    }
  }

  void MakeDemand() {
    Series holidays;
    LayDailyShape(Some(0.3F) ? Size(0.01F, 0.3F) : Size(0.3F, 8), holidays);
    const float noise = Some(0.1F) ? Size(0.001F, 0.01F) : Size(0.01F, 0.25F);
    for (const auto& [low, high] : {std::pair{0.01F, 0.1F}, {0.1F, 1.5F}, {1.5F, 40.0F}}) {
      if (Some(0.75F)) Multiply(noise * Size(0.2F, 1.5F), Wander(Size(low, high)));
      if (Some(0.3F)) Add(2 * noise * Size(0.2F, 2), Wander(Size(low, high)));
    }
    if (Some(0.4F)) FeelWeather(holidays);
    if (Some(0.75F)) AddScatter(noise * Size(0.1F, 2));
  }

  void FeelWeather(const Series& holidays) {
    Series weather = Wander(Size(0.3F, 4)), felt(y_.size()), holiday(y_.size());
    const Series season = Wander(Size(10, 60));
    const float daily = Between(0, 1.2F), phase = Between(0, 1), cold = Between(-1, 1), warm = Between(-1, 1),
                inertia = std::min(1.0F, 1 / (Size(0.01F, 0.3F) * day_));
    float inside = weather[0];
    for (size_t i = 0; i < y_.size(); ++i) {
      weather[i] += 0.7F * season[i] + daily * std::sin(kTurn * (TimeOf(i) + phase));
      inside += inertia * (weather[i] - inside);
      felt[i] = inside * (inside > 0 ? warm : cold);
      holiday[i] = holidays[DayOf(i)];
    }
    if (Some(0.6F)) {
      Multiply(Size(0.03F, 0.4F), felt);
    } else {
      Add(Size(0.1F, 1) * SpreadOf(y_), felt);
    }
    if (Some(0.7F)) Publish(Some(0.6F) ? std::vector<Series>{weather, holiday} : std::vector<Series>{weather});
  }

  // Nothing at night, and by day a share of what a clear sky would give. Some climates are clear for weeks on end.
  void MakeSunlit() {
    Series clouds = Wander(Size(0.3F, 2)), share(y_.size());
    const Series passing = Wander(Size(0.01F, 0.15F)), haze = Wander(Size(0.3F, 5)), spell = Wander(Size(5, 40));
    const float noon = Between(0, 1), length = Between(-0.3F, 0.3F),
                clear = Some(0.35F) ? Between(2, 7) : Between(-0.3F, 2);
    const float fickle = Size(0.2F, 1), steep = Between(1, 3), power = Between(1, 1.6F),
                base = Some(0.2F) ? Size(0.05F, 1) : 0;
    const float year = Between(0, 1), swing = Between(0, 0.35F), hazy = Size(0.005F, 0.08F), spells = Between(0, 1);
    for (size_t i = 0; i < y_.size(); ++i) {
      const float sun = std::max(
          0.0F, std::cos(kTurn * (TimeOf(i) - noon)) + length + swing * std::sin(kTurn * (year + TimeOf(i) / 365)));
      clouds[i] += spells * spell[i];
      share[i] = 0.1F + 0.9F / (1 + std::exp(-clear - steep * (clouds[i] + fickle * passing[i])));
      y_[i] = sun > 0 ? std::pow(sun, power) * share[i] * (1 + hazy * haze[i]) : 0;
      clouds[i] = std::tanh(clouds[i] + clear / steep);
    }
    if (base > 0) Add(base * 0.1F, Wander(Size(0.01F, 1)));
    if (Some(0.4F)) Publish({clouds});
  }

  // A standing load, and things that are switched on for a while, more often at some times of day.
  void MakeAppliances() {
    Series holidays;
    LayDailyShape(Size(0.1F, 2), holidays);
    Multiply(Size(0.05F, 0.6F), Wander(Size(0.5F, 15)));
    const Series busy = y_;
    const float mean = std::reduce(busy.begin(), busy.end()) / static_cast<float>(busy.size()) + 1e-3F,
                steady = Size(0.05F, 1), standing = Size(0.05F, 1);
    for (float& value : y_) value = standing + steady * value / mean;
    for (int left = static_cast<int>(Between(1, 5)); left > 0; --left) {
      const float power = Size(0.3F, 5), often = Size(0.3F, 8) / day_, lasting = Size(0.01F, 0.15F) * day_;
      float running = 0;
      for (size_t i = 0; i < y_.size(); ++i) {
        if (running <= 0 && Some(often * busy[i] / mean)) running = lasting * Size(0.4F, 2);
        y_[i] += power * std::clamp(running, 0.0F, 1.0F);
        running -= 1;
      }
    }
    AddScatter(Size(0.03F, 0.3F));
  }

  // A load that is switched on at the same times each day, perhaps not at weekends, and is now and then skipped.
  void MakeTimer() {
    Series holidays;
    const Series rest = RestDays(holidays), drift = Wander(Size(0.01F, 10));
    const float skipped = Some(0.4F) ? Size(0.01F, 0.2F) : 0, varying = Size(0.0003F, 0.1F);
    const bool weekly = Some(0.4F);
    for (int left = static_cast<int>(Between(1, 4)); left > 0; --left) {
      const float start = Between(0, 1), length = std::max(Size(0.005F, 0.4F), 1 / day_), power = Size(0.3F, 1);
      Series on(rest.size());
      for (size_t day = 0; day < on.size(); ++day) on[day] = Some(skipped) || (weekly && rest[day] > 0.5F) ? 0 : power;
      for (size_t i = 0; i < y_.size(); ++i) {
        if (std::fmod(TimeOf(i) + start, 1.0F) < length) y_[i] += on[DayOf(i)] * (1 + varying * drift[i]);
      }
    }
    Add(Size(0.0001F, 0.03F), Wander(Size(1e-5F, 0.01F)));
  }

  // A temperature, a level or a price: it wanders on several time scales, with a weak cycle or none.
  void MakeWandering() {
    Series holidays;
    if (Some(0.85F)) LayDailyShape(0, holidays);
    Multiply(Size(0.1F, 0.7F), Wander(Size(0.5F, 10)));
    const float size = Size(0.3F, 5);
    for (const auto& [low, high] : {std::pair{0.01F, 0.1F}, {0.1F, 1.5F}, {1.5F, 40.0F}}) {
      if (Some(0.8F)) Add(size * Size(0.15F, 1) * std::pow(high, 0.25F), Wander(Size(low, high)));
    }
    if (Some(0.1F)) AddOtherCycle(size * Size(0.1F, 1));
    if (Some(0.5F)) Add(size * Size(0.02F, 0.4F), Wander(1e-5F));
    if (Some(0.15F))
      std::ranges::transform(y_, y_.begin(),
                             [spread = SpreadOf(y_)](float value) { return std::exp(0.7F * value / spread); });
    if (Some(0.05F)) {  // a meter's total
      const float least = std::ranges::min(y_);
      float total = 0;
      for (float& value : y_) value = total += value - least;
    }
  }

  void AddOtherCycle(float size) {
    const Shape shape = DrawShape();
    const float period = Size(0.05F, 3);
    for (size_t i = 0; i < y_.size(); ++i) y_[i] += size * shape.At(TimeOf(i) / period);
  }

  // At rest for most of the time, as rain is, or a door.
  void MakeEvents() {
    Series holidays;
    LayDailyShape(0, holidays);
    const Series spell = Wander(Size(0.02F, 1)), strength = Wander(Size(0.003F, 0.1F));
    const float regular = Some(0.4F) ? 0 : Size(0.3F, 4), threshold = Between(0.5F, 1.8F) + regular;
    const bool switched = Some(0.4F);
    for (size_t i = 0; i < y_.size(); ++i) {
      const float over = regular * y_[i] + spell[i] - threshold;
      y_[i] = over <= 0 ? 0 : switched ? 1 : over * std::exp(0.7F * strength[i]);
    }
  }

  // Noise from sample to sample: in proportion, or as in counts, and perhaps with long tails.
  void AddScatter(float size) {
    const float mean = std::abs(std::reduce(y_.begin(), y_.end())) / static_cast<float>(y_.size());
    const bool counts = Some(0.5F), tailed = Some(0.4F);
    for (float& value : y_) {
      const float noise = Noise(), drawn = tailed ? noise * (0.5F + noise * noise / 4) + noise * noise / 5 : noise;
      value += size * drawn * (counts ? std::sqrt(std::abs(value) * mean) : value);
    }
  }

  void Disturb() {
    const float spread = SpreadOf(y_), least = std::ranges::min(y_);
    if (Some(0.15F)) {  // a limit of capacity, or a floor
      const float limit = y_[random_.Below(y_.size())], side = Some(0.6F) ? 1 : -1, give = Size(0.005F, 0.2F);
      for (float& value : y_) value -= (1 - give) * side * std::max(0.0F, side * (value - limit));
    }
    if (Some(0.35F)) {  // bursts, which die away
      const float often = Size(0.05F, 4) / day_, size = spread * Size(0.1F, 3) * (Some(0.7F) ? 1.0F : -1.0F),
                  kept = std::exp(-1 / (Size(0.003F, 0.1F) * day_));
      float burst = 0;
      for (float& value : y_) value += burst = kept * burst + (Some(often) ? size * Size(0.2F, 2) : 0);
    }
    if (Some(0.4F)) {  // changes of level or gain, which last or come back
      const float often = Size(0.02F, 0.4F) / day_, ending = Some(0.5F) ? 1 / (Size(0.1F, 6) * day_) : 0,
                  size = Size(0.05F, 0.8F);
      const bool of_gain = Some(0.6F), outages = Some(0.2F) && ending > 0;
      float change = 0;
      for (float& value : y_) {
        if (Some(often)) change = outages ? -4 : (ending > 0 ? 0 : 0.8F * change) + size * Noise();
        if (change != 0 && Some(ending)) change = 0;
        if (change != 0)
          value = of_gain || outages ? least + (value - least) * std::exp(change) : value + 2 * spread * change;
      }
    }
    if (least >= 0) std::ranges::replace_if(y_, [](float value) { return value < 0; }, 0);
    if (Some(0.12F))
      std::ranges::transform(y_, y_.begin(), [grain = spread * Size(0.02F, 0.6F)](float value) {
        return grain * std::round(value / grain);
      });
  }

  void LeaveGaps() {
    if (!Some(0.25F)) return;
    const float often = Size(0.03F, 1) / day_, ending = std::min(1.0F, 1 / (Size(0.01F, 1) * day_));
    bool missing = false;
    for (double& value : made_.values) {
      missing = missing ? !Some(ending) : Some(often);
      if (missing) value = kMissing;
    }
  }

  Random& random_;
  MadeUpSeries made_;
  float day_;  // in samples
  int days_;
  Series y_;
};

}  // namespace

MadeUpSeries MakeUpSeries(Random& random) { return Maker(random).Make(); }

}  // namespace tidemill::seasons
