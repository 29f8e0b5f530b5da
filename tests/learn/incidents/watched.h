// Made-up plant, and a learner whose incidents are kept.
#pragma once

#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>

#include <cmath>
#include <functional>
#include <numbers>
#include <string>
#include <vector>

#include "base/random.h"
#include "tests/learn/streams.h"

namespace tidemill {

inline constexpr Nanos kHour = 60 * kMinute;
inline constexpr Nanos kMonday = 1'772'409'600 * kSecond;

// A value for each number of hours since kMonday.
using Signal = std::function<double(double hour)>;

inline Nanos AtHour(double hour) { return kMonday + std::llround(hour * 3600) * kSecond; }
inline double HourOf(Nanos time) { return ToSeconds(time - kMonday) / 3600; }

inline bool AtWork(double hour) { return std::fmod(hour, 168) < 120 && std::abs(std::fmod(hour, 24) - 12.9) < 5; }

// 50 kW in working hours, and 10 kW otherwise.
inline Signal Office(uint64_t seed = 0) {
  return [random = Random(seed)](double hour) mutable { return (AtWork(hour) ? 50 : 10) + random.Normal(); };
}

// From 10 to 30 and back each day.
inline Signal Daily(uint64_t seed = 0) {
  return [random = Random(seed)](double hour) mutable {
    return 20 - 10 * std::cos(hour * std::numbers::pi / 12) + 0.5 * random.Normal();
  };
}

// `fault` is given the healthy value and the hours since `from`.
inline Signal With(Signal healthy, double from, double hours, std::function<double(double, double)> fault) {
  return [=, healthy = std::move(healthy), fault = std::move(fault)](double hour) {
    const double value = healthy(hour);
    return hour >= from && hour < from + hours ? fault(value, hour - from) : value;
  };
}

inline Signal HeldAt(Signal healthy, double from, double hours, double value) {
  return With(std::move(healthy), from, hours, [=](double, double) { return value; });
}

inline LearnerOptions WatchOptions(int inputs = 1, int horizon = 1) {
  LearnerOptions options = ForecastOptions(inputs, horizon);
  options.network.hidden = 4;
  options.training.rehearsal = 1;
  return options;
}

class Watched {
 public:
  explicit Watched(const LearnerOptions& options = WatchOptions()) : learner_(Make(options)) {}

  Learner& learner() { return *learner_; }
  void Replace(std::unique_ptr<Learner> learner) { learner_ = std::move(learner); }

  std::vector<Result> Feed(const std::vector<Sample>& samples) { return FeedAll(*learner_, samples); }

  // One signal for each input, from hour `from` up to `to`.
  std::vector<Result> Run(const std::vector<Signal>& signals, double from, double to, double per_hour = 1) {
    std::vector<Sample> samples;
    for (auto step = std::llround(from * per_hour); step < std::llround(to * per_hour); ++step) {
      const double hour = static_cast<double>(step) / per_hour;
      samples.push_back({.device = "d", .time = AtHour(hour)});
      for (const Signal& signal : signals) samples.back().values.push_back(signal(hour));
    }
    return Feed(samples);
  }

  const std::vector<Incident>& records() {
    learner_->TakeIncidents(records_);
    return records_;
  }

  std::vector<Incident> Of(IncidentKind kind) {
    std::vector<Incident> chosen = records();
    std::erase_if(chosen, [&](const Incident& each) { return each.kind != kind; });
    return chosen;
  }

 private:
  std::unique_ptr<Learner> learner_;
  std::vector<Incident> records_;
};

inline void PrintTo(const Incident& incident, std::ostream* out) {
  *out << "\n"
       << Name(incident.kind) << (incident.open ? " opens" : " is resolved") << " for '" << incident.device
       << "' at hour " << HourOf(incident.time) << ": " << incident.summary;
}

MATCHER_P2(Opens, from, to, "") { return arg.open && HourOf(arg.time) >= from - 1e-6 && HourOf(arg.time) <= to + 1e-6; }
MATCHER_P2(Resolves, from, to, "") {
  return !arg.open && HourOf(arg.time) >= from - 1e-6 && HourOf(arg.time) <= to + 1e-6;
}

}  // namespace tidemill
