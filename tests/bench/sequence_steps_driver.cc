// Times the steps that sequence_steps.py asks for. Sizes come as arguments. Each line of standard input is a number of
// steps, and is answered by their median time in microseconds; the back end lives on between them, as PyTorch's does.

#include <iostream>
#include <string>
#include <vector>

#include "base/status.h"
#include "compute/bench/step_benchmark.h"
#include "compute/open_backend.h"
#include "tests/bench/network_arguments.h"

namespace tidemill {
namespace {

absl::Status Drive(const std::vector<std::string>& args) {
  if (args.size() != 7 + kNetworkArguments) return absl::InvalidArgumentError("run this through sequence_steps.py");
  const auto size = [&](int i) { return std::stoi(args[i]); };
  BackendOptions options{.network = NetworkFrom(std::span(args).last(kNetworkArguments)),
                         .window = size(2),
                         .max_rows = size(3),
                         .max_windows = size(4),
                         .threads = size(5)};
  TIDEMILL_ASSIGN_OR_RETURN(const OpenedBackend opened, OpenBackend(args[1], options));
  for (int steps = 0; std::cin >> steps;) {
    ++options.seed;  // for other tokens than last time
    TIDEMILL_ASSIGN_OR_RETURN(const StepTimes times,
                              TimeSteps(*opened.backend, options, steps, options.max_rows, size(6)));
    std::cout << times.median_us << '\n' << std::flush;
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace tidemill

int main(int argc, char** argv) {
  const absl::Status status = tidemill::Drive({argv, argv + argc});
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
