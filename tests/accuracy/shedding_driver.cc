// Feeds a forecasting learner the fleet that shedding.py writes to it, with as much spare time for rehearsal as that
// asks for, and prints the rate and the error as JSON. The rate is by the process's CPU time.

#include <absl/strings/str_cat.h>

#include <cmath>
#include <ctime>
#include <iostream>
#include <string>
#include <vector>

#include "base/status.h"
#include "learn/learner.h"

namespace tidemill {
namespace {

constexpr size_t kBatch = 256;  // as the service's

// The first line of the input. Times in seconds and values follow, as doubles: [rows, devices, 1 + values].
struct Trial {
  size_t rows = 0, devices = 0, values = 0;
  int horizon = 1;
  int rehearsals = 0;  // that there is time for after each batch; negative for a model that sheds nothing
};

// Absolute errors of one series, over its second half.
struct Errors {
  double ours = 0, last_value = 0;
};

void Score(const Trial& trial, const std::vector<double>& table, size_t number, const Result& result,
           std::vector<Errors>& errors) {
  const size_t row = number / trial.devices;
  if (row < trial.rows / 2 || row + trial.horizon >= trial.rows) return;
  for (size_t value = 0; value < trial.values; ++value) {
    const auto at = [&](size_t ahead) {
      return table[(number + ahead * trial.devices) * (1 + trial.values) + 1 + value];
    };
    Errors& own = errors[number % trial.devices * trial.values + value];
    for (int step = 0; step < trial.horizon; ++step) {
      if (std::isnan(at(0) + at(step + 1))) continue;
      own.ours += std::abs(result.values[value * trial.horizon + step] - at(step + 1));
      own.last_value += std::abs(at(0) - at(step + 1));
    }
  }
}

absl::StatusOr<std::unique_ptr<Learner>> LearnerFor(const Trial& trial) {
  LearnerOptions options;
  options.schema.model = "trial";
  for (size_t i = 0; i < trial.values; ++i) options.schema.inputs.push_back(absl::StrCat("x", i));
  options.schema.targets = options.schema.inputs;
  options.schema.horizon = trial.horizon;
  SetDefaults(options);
  options.backend = "cpu";
  options.threads = 1;
  return Learner::Create(options);
}

absl::Status Drive() {
  Trial trial;
  std::cin >> trial.rows >> trial.devices >> trial.values >> trial.horizon >> trial.rehearsals;
  const size_t count = trial.rows * trial.devices, width = 1 + trial.values;
  std::vector<double> table(count * width);
  std::cin.ignore().read(reinterpret_cast<char*>(table.data()), std::ssize(table) * std::streamsize{sizeof(double)});
  if (!std::cin || count == 0) return absl::InvalidArgumentError("run this through shedding.py");
  TIDEMILL_ASSIGN_OR_RETURN(const std::unique_ptr<Learner> learner, LearnerFor(trial));
  if (trial.rehearsals >= 0) learner->PutOffRehearsal();

  std::vector<Sample> samples;
  std::vector<Result> results(kBatch);
  std::vector<Errors> errors(trial.devices * trial.values);
  std::clock_t spent = 0;
  for (size_t first = 0; first < count; first += kBatch) {
    samples.resize(std::min(kBatch, count - first));
    for (size_t i = 0; i < samples.size(); ++i) {
      const double* const row = &table[(first + i) * width];
      samples[i].device = absl::StrCat((first + i) % trial.devices);
      samples[i].time = static_cast<Nanos>(row[0]) * kSecond;
      samples[i].values.assign(row + 1, row + width);
    }
    const std::clock_t began = std::clock();
    TIDEMILL_RETURN_IF_ERROR(learner->FeedAll(samples, results));
    for (int step = 0; step < trial.rehearsals; ++step) TIDEMILL_RETURN_IF_ERROR(learner->Rehearse());
    TIDEMILL_RETURN_IF_ERROR(learner->Drain());
    spent += std::clock() - began;
    for (size_t i = 0; i < samples.size(); ++i) {
      if (results[i].outcome != Outcome::kAccepted) return absl::InternalError("a sample was not accepted");
      Score(trial, table, first + i, results[i], errors);
    }
  }
  std::erase_if(errors, [](const Errors& each) { return each.last_value == 0; });
  double ratio = 0;
  for (const Errors& each : errors) ratio += each.ours / each.last_value / static_cast<double>(errors.size());
  std::cout << R"({"rate": )" << static_cast<double>(count) * CLOCKS_PER_SEC / static_cast<double>(spent)
            << R"(, "error": )" << ratio << "}\n";
  return absl::OkStatus();
}

}  // namespace
}  // namespace tidemill

int main() {
  const absl::Status status = tidemill::Drive();
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
