#include "app/replay/replay_checks.h"

#include <absl/strings/str_cat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <span>

#include "base/status.h"
#include "formats/files/file_reader.h"
#include "formats/files/row_audit.h"

namespace tidemill {
namespace {

absl::Status CheckFlags(const ReplayArgs& args, const Schema& schema) {
  if (!args.labels.empty() || !args.label_delay.empty()) {
    if (schema.kind().forecasts()) {
      return absl::InvalidArgumentError("a forecast takes no labels: leave out --labels and --label-delay");
    }
    if (!schema.kind().late_labels) {
      return absl::InvalidArgumentError(
          std::string(schema.kind().name) +
          " takes no labels apart from its samples: leave out --labels and --label-delay");
    }
  }
  if (args.shuffle > 0 && !schema.kind().standalone) {
    return absl::InvalidArgumentError(
        "model " + schema.model +
        " follows each device step by step, and --shuffle would destroy the order that it learns from; "
        "it needs sample = \"sequence\". --epochs works without it");
  }
  if (args.shuffle > 0 && !args.label_delay.empty()) {
    return absl::InvalidArgumentError("--label-delay goes by the order of the rows, which --shuffle destroys");
  }
  const auto pipe = std::ranges::find_if(args.files, IsPipe);
  if (args.epochs == 1 || pipe == args.files.end()) return absl::OkStatus();
  return InFile(*pipe, absl::InvalidArgumentError("a pipe can be read only once; for --epochs, save it as a file"));
}

absl::Status CheckAhead(const ReplayArgs& args, const ModelConfig& model) {
  if (args.ahead.empty()) return absl::OkStatus();
  const Schema& schema = model.learner.schema;
  if (schema.known_ahead.empty()) {
    return absl::InvalidArgumentError("model " + schema.model +
                                      " has no `known_ahead`: name the columns of --ahead there");
  }
  if (!model.files.time.empty()) return absl::OkStatus();
  return absl::InvalidArgumentError("the rows have no times for --ahead to go by: set the source's `time`");
}

// For the flag --`what`. A path that will not do is refused before any other is written.
absl::Status CheckOutputPath(const std::string& what, const std::string& file, const std::vector<std::string>& others) {
  namespace fs = std::filesystem;
  std::error_code absent;
  const auto resolved = [&](const std::string& name) {
    const fs::path whole = fs::absolute(name, absent), canonical = fs::weakly_canonical(whole, absent);
    return absent ? whole : canonical;  // a pipe has no path of its own
  };
  const fs::path path = resolved(file);
  for (const std::string& other : others) {
    if (path == resolved(other) || fs::equivalent(other == "-" ? "/dev/stdin" : other, file, absent)) {
      return absl::InvalidArgumentError(
          absl::StrCat("the ", what, " would overwrite ", other, ": choose another --", what));
    }
  }
  if (!fs::is_directory(path, absent) &&
      access((fs::exists(path, absent) ? path : path.parent_path()).c_str(), W_OK) == 0) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat("cannot write the ", what, " to ", file));
}

absl::Status CheckPaths(const ReplayArgs& args) {
  std::vector<std::string> inputs = args.files;
  if (!args.labels.empty()) inputs.push_back(args.labels);
  inputs.insert(inputs.end(), args.ahead.begin(), args.ahead.end());
  if (std::ranges::count(inputs, "-") > 1) return absl::InvalidArgumentError("standard input can be read only once");
  inputs.push_back(args.config);
  const std::string output = args.output.empty() || args.output == "-" ? "/dev/stdout" : args.output;
  for (const std::string& input : inputs) {
    std::error_code absent;
    if (std::filesystem::is_regular_file(output, absent) &&
        std::filesystem::equivalent(input == "-" ? "/dev/stdin" : input, output, absent)) {
      return absl::InvalidArgumentError("the results would overwrite the input " + input + ": choose another --output");
    }
  }
  std::vector<std::string> taken = std::move(inputs);
  taken.push_back(output);
  if (args.incidents == "-" && output == "/dev/stdout") {
    return absl::InvalidArgumentError("the results go to standard output: for --incidents -, give them an --output");
  }
  if (!args.incidents.empty()) {
    const std::string incidents = args.incidents == "-" ? "/dev/stdout" : args.incidents;
    TIDEMILL_RETURN_IF_ERROR(CheckOutputPath("incidents", incidents, taken));
    taken.push_back(incidents);
  }
  return args.report.empty() ? absl::OkStatus() : CheckOutputPath("report", args.report, taken);
}

// A mistake in the last file should not wait for the others to be learnt. A pipe can be opened only once.
absl::Status CheckLaterFiles(const ReplayArgs& args, const ModelConfig& model) {
  for (const std::string& path : std::span(args.files).subspan(args.shuffle > 0 ? 0 : 1)) {
    if (IsPipe(path)) continue;
    TIDEMILL_RETURN_IF_ERROR(OpenSampleFile(path, model.learner.schema, model.files).status());
  }
  return absl::OkStatus();
}

}  // namespace

bool IsPipe(const std::string& path) {
  std::error_code absent;
  return path == "-" || std::filesystem::is_other(path, absent);
}

absl::Status CheckReplay(const ReplayArgs& args, const ModelConfig& model) {
  TIDEMILL_RETURN_IF_ERROR(CheckFlags(args, model.learner.schema));
  TIDEMILL_RETURN_IF_ERROR(CheckAhead(args, model));
  TIDEMILL_RETURN_IF_ERROR(CheckPaths(args));
  TIDEMILL_RETURN_IF_ERROR(CheckLaterFiles(args, model));
  return AuditAhead(args.files, model.learner.schema, model.files, args.sort);
}

}  // namespace tidemill
