// The flags of every command. Only this folder includes CLI11, which is slow to compile: a command's work is in
// NAME_command.cc, behind a struct of arguments.
#pragma once

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <CLI/CLI.hpp>
#include <functional>
#include <iostream>
#include <map>
#include <memory>
#include <string>

#include "app/version/version.h"
#include "base/status.h"
#include "formats/files/file_kinds.h"
#include "formats/text/text.h"

namespace tidemill {

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", VersionText);
    app_.footer("`tidemill COMMAND --help` shows a command's flags and an example.");
    app_.require_subcommand(0, 1);
  }

  // Gives the command, to declare flags on, and the arguments that they are to fill.
  template <typename Args>
  std::pair<CLI::App&, Args&> Add(const std::string& name, absl::Status (*run)(const Args&), const std::string& purpose,
                                  const std::string& example) {
    CLI::App* command = app_.add_subcommand(name, purpose)->footer("Example:\n  " + example);
    auto args = std::make_shared<Args>();
    runs_[command] = [run, args] { return run(*args); };
    return {*command, *args};
  }

  // The exit code: 2 for a wrong call or configuration, which a command reports as InvalidArgument, and 1 for any other
  // failure.
  int Run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? 0 : 2;
    }
    if (app_.get_subcommands().empty()) {
      std::cerr << app_.help();
      return 2;
    }
    const CLI::App* command = app_.get_subcommands().front();
    const absl::Status status = runs_.at(command)();
    if (status.ok()) return 0;
    std::cerr << "tidemill " << command->get_name() << ": " << status.message() << "\n";
    return absl::IsInvalidArgument(status) ? 2 : 1;
  }

 private:
  CLI::App app_{"Tidemill learns from live device streams, and answers while it learns.", "tidemill"};
  std::map<const CLI::App*, std::function<absl::Status()>> runs_;
};

// For the name of a file to write, which is packed if it ends in .gz and `gzip` allows that.
inline CLI::Validator Written(bool gzip) {
  return {[gzip](const std::string& path) { return Message(CheckWritableName(path, gzip)); }, ""};
}

inline constexpr char kSortHelp[] =
    "Take the rows of all files in the order of their times; large ones need room in TMPDIR";

template <typename Args>
void AddOutput(CLI::App& command, Args& args) {
  command.add_option("--output", args.output, "Where to write a result for each row (default: standard output)")
      ->check(Written(true));
  command.add_option("--output-format", args.output_format, "By default csv if --output ends in .csv or .csv.gz")
      ->check(CLI::IsMember({"jsonl", "csv"}));
}

// For text that goes to the service, which takes nothing else.
inline CLI::Validator Utf8() {
  return {[](const std::string& text) { return IsUtf8(text) ? "" : "is not UTF-8"; }, ""};
}

// Unlike CLI::Range, it refuses "nan".
inline CLI::Validator Within(double least, double most) {
  const std::string range = absl::StrCat("from ", least, " to ", most);
  return {[=](const std::string& text) {
            double value = 0;
            return absl::SimpleAtod(text, &value) && value >= least && value <= most ? "" : "must be " + range;
          },
          ""};
}

// The commands that work on files and configurations, or run the service.
void AddLocalCommands(CommandLine& line);
// Those that talk to a running service.
void AddRemoteCommands(CommandLine& line);

}  // namespace tidemill
