// Feeds a forecasting learner the made-up fleet that forecasts.py asks for, and prints what that cost as JSON.
// The rate is by the process's CPU time, and leaves out making the samples.

#include <absl/strings/str_cat.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <ctime>
#include <fstream>
#include <iostream>
#include <numbers>
#include <string>
#include <vector>

#include "base/random.h"
#include "base/status.h"
#include "learn/learner.h"
#include "simulator/fleet.h"

namespace tidemill {
namespace {

constexpr size_t kBatch = 256;  // as the service's
constexpr int kRounds = 5;
constexpr Nanos kMonday = 20'458 * kDay;
constexpr Nanos kBetweenArrivals = 5000;  // of samples that state no time

struct Work {
  std::string signal;  // "daily", "simulated" or "seasonless"
  int devices, values, horizon;
  Nanos spacing;  // 0 if samples state no time
  int history;    // samples of each device before the timing begins
  int timed;      // samples of the whole fleet in each round
  bool seasons, shed;
};

// Devices report in turn.
class MadeUpFleet {
 public:
  MadeUpFleet(const Work& work, const Schema& schema)
      : work_(work), simulated_(schema, work.devices, "device", 1), drifts_(schema.inputs.size() * work.devices) {}

  void Next(Sample& sample) {
    const size_t device = count_ % work_.devices;
    const Nanos time = kMonday + count_ / work_.devices * work_.spacing;
    sample = simulated_.Next();
    sample.time = work_.spacing > 0 ? time : kNoTime;
    sample.arrival = work_.spacing > 0 ? time : kMonday + count_ * kBetweenArrivals;
    ++count_;
    if (work_.signal == "simulated") return;
    for (size_t i = 0; i < sample.values.size(); ++i) {
      const size_t series = device * sample.values.size() + i;
      drifts_[series] = 0.95 * drifts_[series] + 0.3 * noise_.Normal();
      sample.values[i] = 50 + drifts_[series] + (work_.signal == "daily" ? Cycle(series, time) : 0);
    }
  }

 private:
  // Two peaks a day, at hours of the series' own, and lower at weekends.
  static double Cycle(size_t series, Nanos time) {
    const double days = static_cast<double>(time - kMonday) / kDay;
    const double angle = 2 * std::numbers::pi * (days + Random(series).Uniform());
    return (std::fmod(days, 7) < 5 ? 10 : 6) * (std::sin(angle) + 0.5 * std::sin(2 * angle));
  }

  const Work& work_;
  simulator::Fleet simulated_;
  std::vector<double> drifts_;  // [devices, values]
  Random noise_{1};
  int64_t count_ = 0;
};

int64_t ResidentBytes() {
  int64_t mapped = 0, resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  return resident * sysconf(_SC_PAGESIZE);
}

LearnerOptions OptionsFor(const Work& work) {
  LearnerOptions options;
  options.schema.model = "bench";
  for (int i = 0; i < work.values; ++i) options.schema.inputs.push_back(absl::StrCat("x", i));
  options.schema.targets = options.schema.inputs;
  options.schema.horizon = work.horizon;
  SetDefaults(options);
  options.backend = "cpu";
  options.threads = 1;
  options.seasons = work.seasons;
  return options;
}

// Returns the learner's CPU time in seconds.
absl::StatusOr<double> Feed(MadeUpFleet& fleet, Learner& learner, size_t count) {
  std::vector<Sample> samples(kBatch);
  std::vector<Result> results(kBatch);
  std::clock_t spent = 0;
  for (size_t fed = 0; fed < count; fed += kBatch) {
    const size_t size = std::min(kBatch, count - fed);
    for (size_t i = 0; i < size; ++i) fleet.Next(samples[i]);
    const std::clock_t began = std::clock();
    TIDEMILL_RETURN_IF_ERROR(learner.FeedAll(std::span(samples).first(size), results));
    TIDEMILL_RETURN_IF_ERROR(learner.Drain());
    spent += std::clock() - began;
    for (size_t i = 0; i < size; ++i) {
      if (results[i].outcome == Outcome::kAccepted && !results[i].values.empty()) continue;
      return absl::InternalError(absl::StrCat("a sample got no forecast, and is ", Name(results[i].outcome)));
    }
  }
  return static_cast<double>(spent) / CLOCKS_PER_SEC;
}

absl::Status Drive(const std::vector<std::string>& args) {
  if (args.size() != 10) return absl::InvalidArgumentError("run this through forecasts.py");
  const auto number = [&](int i) { return std::stoi(args[i]); };
  const Work work{args[1],   number(2), number(3),      number(4),     number(5) * kSecond,
                  number(6), number(7), number(8) != 0, number(9) != 0};
  const LearnerOptions options = OptionsFor(work);
  TIDEMILL_RETURN_IF_ERROR(Check(options));
  MadeUpFleet fleet(work, options.schema);

  const int64_t before = ResidentBytes();
  TIDEMILL_ASSIGN_OR_RETURN(const std::unique_ptr<Learner> learner, Learner::Create(options));
  if (work.shed) learner->PutOffRehearsal();
  TIDEMILL_RETURN_IF_ERROR(Feed(fleet, *learner, static_cast<size_t>(work.history) * work.devices).status());
  const int64_t bytes = ResidentBytes() - before;
  LearnerStats stats;
  learner->ReadStats(stats);

  std::vector<double> rates;
  for (int round = 0; round < kRounds; ++round) {
    TIDEMILL_ASSIGN_OR_RETURN(const double seconds, Feed(fleet, *learner, work.timed));
    rates.push_back(seconds > 0 ? work.timed / seconds : 0);
  }
  std::ranges::sort(rates);
  std::cout << R"({"rate": )" << rates[kRounds / 2] << R"(, "resident": )" << bytes << R"(, "seasonal": )"
            << static_cast<double>(stats.seasonal_devices) / work.devices << "}\n";
  return absl::OkStatus();
}

}  // namespace
}  // namespace tidemill

int main(int argc, char** argv) {
  const absl::Status status = tidemill::Drive({argv, argv + argc});
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
