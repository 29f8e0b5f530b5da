// The flags of every command. Only this file includes CLI11, which is slow to compile: a command's work is in
// NAME_command.cc, behind a struct of arguments.

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/synchronization/mutex.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <functional>
#include <iostream>
#include <map>
#include <memory>
#include <string>

#include "app/bench/bench_command.h"
#include "app/cluster/commands.h"
#include "app/init/start_commands.h"
#include "app/remote/fleet_commands.h"
#include "app/remote/incident_commands.h"
#include "app/remote/reload_command.h"
#include "app/remote/remote_commands.h"
#include "app/replay/replay_command.h"
#include "app/serve/check_command.h"
#include "app/serve/serve_command.h"
#include "app/version/version.h"
#include "app/weights/commands.h"
#include "base/fleet.h"
#include "base/limits.h"
#include "base/status.h"
#include "formats/files/file_kinds.h"
#include "formats/text/text.h"

namespace tidemill {
namespace {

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
CLI::Validator Written(bool gzip) {
  return {[gzip](const std::string& path) { return Message(CheckWritableName(path, gzip)); }, ""};
}

constexpr char kSortHelp[] = "Take the rows of all files in the order of their times; large ones need room in TMPDIR";

template <typename Args>
void AddOutput(CLI::App& command, Args& args) {
  command.add_option("--output", args.output, "Where to write a result for each row (default: standard output)")
      ->check(Written(true));
  command.add_option("--output-format", args.output_format, "By default csv if --output ends in .csv or .csv.gz")
      ->check(CLI::IsMember({"jsonl", "csv"}));
}

// One function for each command.

void AddReplay(CommandLine& line) {
  auto [command, args] = line.Add("replay", RunReplay, "Learn from files as if their rows came live",
                                  "tidemill replay history.csv --config tidemill.toml --output results.jsonl");
  command.add_option("FILE", args.files, "CSV, JSON Lines or TFRecord, read in this order; - is standard input")
      ->required();
  command.add_option("--config", args.config, "The configuration file")->required();
  command.add_option("--model", args.model, "The model to run, if there are several");
  AddOutput(command, args);
  command.add_option("--report", args.report, "An HTML page to write, with charts of predictions and of learning")
      ->check(Written(true));
  command.add_option("--report-at", args.report_times, "A time whose forecast the report draws; may be repeated")
      ->allow_extra_args(false)
      ->needs("--report");
  command.add_option("--report-device", args.report_devices, "A device that the report draws; may be repeated")
      ->allow_extra_args(false)
      ->needs("--report");
  command.add_option("--incidents", args.incidents, "A file to write incidents to, as JSON Lines")
      ->check(Written(true));
  command.add_option("--labels", args.labels, "A file of labels by id, or of events");
  command.add_option("--label-delay", args.label_delay,
                     "How long each label stays unknown: a time (2h), or a number of its device's samples (10)");
  command.add_option("--ahead", args.ahead, "A file of the model's known_ahead values; may be given several times")
      ->allow_extra_args(false);
  command.add_option("--epochs", args.epochs, "How many times to go through the files")
      ->check(CLI::Range(1, 1'000'000));
  command.add_option("--shuffle", args.shuffle, "For sequences: draw samples at random from a buffer of this many")
      ->check(CLI::Range(0, 100'000'000));
  command.add_flag("--sort", args.sort, kSortHelp)->excludes("--shuffle");
  command.add_option("--tensorboard", args.tensorboard, "A folder to write losses to, for TensorBoard");
  command.add_flag("--save", args.save, "Carry on from the model in data_dir, and store it there for `serve`");
}

void AddExport(CommandLine& line) {
  auto [command, args] = line.Add("export", RunExport, "Write a stored model's weights for other tools",
                                  "tidemill export --config tidemill.toml --output model.safetensors");
  command.add_option("--config", args.config, "The configuration file")->required();
  command.add_option("--model", args.model, "The model, if there are several");
  command.add_option("--checkpoint", args.checkpoint, "A checkpoint's file (default: the newest in data_dir)");
  command.add_option("--output", args.output, "The file to write")->required()->check(Written(false));
  command.add_option("--format", args.format, "word2vec writes only the embeddings, as text")
      ->capture_default_str()
      ->check(CLI::IsMember({"safetensors", "word2vec"}));
}

void AddImport(CommandLine& line) {
  auto [command, args] = line.Add("import", RunImport, "Start a model from weights that were trained elsewhere",
                                  "tidemill import model.safetensors --config tidemill.toml");
  command.add_option("FILE", args.file, "Weights as safetensors")->required();
  command.add_option("--config", args.config, "The configuration file")->required();
  command.add_option("--model", args.model, "The model, if there are several");
  command.add_option("--output", args.output, "Write a checkpoint for `tidemill load`, and leave data_dir alone")
      ->check(Written(false));
}

void AddBench(CommandLine& line) {
  auto [command, args] = line.Add("bench", RunBench, "Time one step of prediction and training on random data",
                                  "tidemill bench --config tidemill.toml");
  command.option_defaults()->always_capture_default();
  CLI::Option* config = command.add_option("--config", args.config, "Time a model of this file on each back end");
  command.add_option("--model", args.model, "The model to time, if there are several")->needs(config);
  command.add_option("--batch", args.batch, "Windows trained on in a step")->excludes(config);
  command.add_option("--window", args.window, "Time steps in a window")->excludes(config);
  command.add_option("--inputs", args.inputs, "Numbers that go in at each time step")->excludes(config);
  command.add_option("--outputs", args.outputs, "Numbers that come out (default: as many as go in)")->excludes(config);
  command.add_option("--hidden", args.hidden, "Units in a layer")->excludes(config);
  command.add_option("--layers", args.layers, "Stacked LSTM layers")->excludes(config);
  command.add_option("--rows", args.rows, "Devices that each step also answers")->excludes(config);
  command.add_option("--backend", args.backend, "auto, cpu, cuda, cuda:N or reference")->excludes(config);
  command.add_option("--threads", args.threads, "The most CPU threads to use; 0 chooses by the size of the network");
  command.add_option("--steps", args.steps, "Steps to time, after a warm-up")->check(CLI::Range(1, 10'000'000));
  command.add_flag("--json", args.json, "Print one line of JSON");
}

void AddServe(CommandLine& line) {
  auto [command, args] =
      line.Add("serve", RunServe, "Run the service until SIGTERM or Ctrl-C", "tidemill serve --config tidemill.toml");
  command.add_option("--config", args.config, "The configuration file")->required();
  command.add_option("--tensorboard", args.tensorboard, "A folder to write losses to, for TensorBoard");
  command.add_flag("--reload-on-change", args.reload_on_change,
                   "Reload when the configuration, or a secret or certificate that it names, has changed");
  command.add_option("--worker", args.worker, "In a cluster: this worker's number, from 0")->check(CLI::Range(0, 255));
  command.add_option("--workers", args.workers, "In a cluster: how many there are")->check(CLI::Range(1, 256));
}

// For text that goes to the service, which takes nothing else.
CLI::Validator Utf8() {
  return {[](const std::string& text) { return IsUtf8(text) ? "" : "is not UTF-8"; }, ""};
}

// Unlike CLI::Range, it refuses "nan".
CLI::Validator Within(double least, double most) {
  const std::string range = absl::StrCat("from ", least, " to ", most);
  return {[=](const std::string& text) {
            double value = 0;
            return absl::SimpleAtod(text, &value) && value >= least && value <= most ? "" : "must be " + range;
          },
          ""};
}

void AddNats(CommandLine& line) {
  auto [print, what] = line.Add("nats-config", RunNatsConfig, "Print what the NATS servers of a cluster must be told",
                                "tidemill nats-config --config tidemill.toml --node 0 > nats.conf");
  print.add_option("--config", what.config, "The configuration file")->required();
  print.add_option("--node", what.node, "Print a whole file, for this one of the `urls`, counted from 0")
      ->check(CLI::Range(0, 255));
  auto [set_up, how] =
      line.Add("nats-setup", RunNatsSetup, "Make a cluster's streams in NATS, or bring them up to date",
               "tidemill nats-setup --config tidemill.toml");
  set_up.add_option("--config", how.config, "The configuration file")->required();
  set_up.add_option("--wait", how.wait, "Seconds to wait for NATS")->capture_default_str()->check(Within(0, 86400));
}

void AddInit(CommandLine& line) {
  auto [command, args] =
      line.Add("init", RunInit, "Write a configuration for a file, or for what a broker carries",
               "tidemill init --broker tcp://127.0.0.1:1883 --topic 'tele/#' --output tidemill.toml");
  CLI::Option* file = command.add_option("FILE", args.file, "CSV or JSON Lines; - is standard input");
  CLI::Option* broker =
      command.add_option("--broker", args.broker, "tcp://HOST:PORT or ssl://HOST:PORT")->excludes(file);
  broker->needs(
      command.add_option("--topic", args.topic, "What to listen to; it may have {device} and {field}")->needs(broker));
  command.add_option("--seconds", args.seconds, "How long to listen")
      ->capture_default_str()
      ->check(Within(0.1, 3600))
      ->needs(broker);
  command.add_option("--username", args.username, "For the broker")->needs(broker);
  command.add_option("--password-file", args.password_file, "A file with the password")->needs(broker);
  command.add_option("--ca", args.ca, "The PEM file that vouches for the broker")->needs(broker);
  command.add_option("--model", args.model, "What to call the model")->capture_default_str();
  command.add_option("--time-format", args.time_format, "As for strptime, where dates could be read in two ways");
  command.add_option("--decimal", args.decimal, "The decimal mark, where numbers could be read in two ways")
      ->check(CLI::IsMember({".", ","}))
      ->excludes(broker);
  command.add_option("--encoding", args.encoding, "Of text that is not UTF-8, such as windows-1252");
  command.add_option("--device", args.device, "A column or key that names the device; may be repeated")
      ->allow_extra_args(false);
  command.add_option("--field", args.field, "One that says which input a value is; may be repeated")
      ->allow_extra_args(false);
  command.add_option("--ignore", args.ignore, "One to leave out; may be repeated")->allow_extra_args(false);
  command.add_flag("--merge", args.merge, "Take readings for one series where it cannot tell");
  command.add_option("--output", args.output, "A new file to write (default: standard output)")->check(Written(false));
}

void AddDecode(CommandLine& line) {
  auto [command, args] =
      line.Add("decode", RunDecode, "Show what is read from a file or from messages, and what is skipped",
               "mosquitto_sub -t 'tele/#' -F %j | tidemill decode --config tidemill.toml");
  command.add_option("FILE", args.file,
                     "CSV or JSON Lines; - is standard input. With none, lines of {\"topic\", \"payload\"} are read");
  command.add_flag("--sort", args.sort, "Take the file's rows in the order of their times")->needs("FILE");
  command.add_option("--config", args.config, "The configuration file")->required();
  command.add_option("--model", args.model, "The model, if there are several");
}

// A command that talks to a running service.
template <typename Args>
std::pair<CLI::App&, Args&> AddRemote(CommandLine& line, const std::string& name, absl::Status (*run)(const Args&),
                                      const std::string& purpose, const std::string& example) {
  auto [command, args] = line.Add(name, run, purpose, example);
  command.add_option("--server", args.server,
                     "HOST:PORT of its gRPC (default: the configuration's, or 127.0.0.1:50051)");
  command.add_option("--model", args.model, "The model, if there are several")->check(Utf8());
  command.add_option("--config", args.config, "A configuration file, for the address and the model's [source]");
  CLI::App& access = *command.add_option_group("Access");
  access.add_option("--token-file", args.token_file, "A file with the token (default: the variable TIDEMILL_TOKEN)");
  access.add_flag("--tls", args.tls, "Use TLS, as the next three imply");
  access.add_option("--ca", args.tls_files.ca, "The PEM file that vouches for the service (default: the system's)");
  access.add_option("--certificate", args.tls_files.certificate, "A PEM certificate, for a service that wants one");
  access.add_option("--key", args.tls_files.key, "Its key");
  return {command, args};
}

void AddSend(CommandLine& line) {
  auto [command, args] = AddRemote(line, "send", RunSend, "Stream files to a running service",
                                   "tidemill send today.csv --config tidemill.toml --output results.jsonl");
  command.get_option("--config")->required();
  command.add_option("FILE", args.files, "CSV or JSON Lines, sent in this order; - is standard input")->required();
  AddOutput(command, args);
  command.add_flag("--sort", args.sort, kSortHelp);
  command.add_option("--rate", args.rate, "Rows a second (default: as fast as they are answered)")
      ->check(Within(1e-3, 1e9));
}

void AddAhead(CommandLine& line) {
  auto [command, args] = AddRemote(line, "ahead", RunAhead, "Send values known ahead, such as a weather forecast",
                                   "tidemill ahead weather.csv --config tidemill.toml");
  command.get_option("--config")->required();
  command.add_option("FILE", args.files, "CSV or JSON Lines; - is standard input")->required();
  command.add_option("--device", args.device, "Send them for this device alone (default: as the rows say)")
      ->check(Utf8());
}

void AddPredict(CommandLine& line) {
  auto [command, args] = AddRemote(line, "predict", RunPredict, "Show a device's latest prediction, or one from a file",
                                   "tidemill predict --model boiler --device b7 --json");
  command.add_option("--device", args.device, "The device (default: the one called \"default\")")->check(Utf8());
  command.add_option("--history", args.history, "A file to predict from instead; nothing is learnt from it");
  command.add_option("--what-if", args.what_if, "A file that stands in for the values known ahead; nothing is kept")
      ->needs("--config");
  command.add_option("--top-k", args.top_k, "For next_token: how many of the likeliest tokens to show")
      ->check(Within(1, kMaxTopK));
  command.add_flag("--json", args.json, "Print the result as on MQTT");
}

void AddWatch(CommandLine& line) {
  auto [command, args] = AddRemote(line, "watch", RunWatch, "Follow a model's results and losses",
                                   "tidemill watch --model boiler --device b7");
  command.add_option("--device", args.devices, "Only these devices")->check(Utf8());
  command.add_flag("--alerts", args.alerts, "Only results with an alert");
  command.add_option("--count", args.count, "Stop after this many results")->check(Within(1, 1e18));
  command.add_flag("--json", args.json, "Print each result as on MQTT");
}

void AddStatus(CommandLine& line) {
  auto [command, args] =
      AddRemote(line, "status", RunStatus, "Show how the models are doing", "tidemill status --every 1");
  command.add_option("--every", args.every, "Print throughput, loss and error each this many seconds, until Ctrl-C")
      ->check(Within(0.01, 86400));
  command.add_flag("--json", args.json, "Print every figure, as JSON");
}

void AddProfile(CommandLine& line) {
  auto [command, args] = AddRemote(line, "profile", RunProfile, "Show where time goes, and which setting to change",
                                   "tidemill profile --seconds 5");
  command.add_option("--seconds", args.seconds, "How long to measure")->capture_default_str()->check(Within(0.1, 3600));
  command.add_flag("--json", args.json, "Print a line of JSON for each model");
}

void AddLabel(CommandLine& line) {
  auto [command, args] = AddRemote(line, "label", RunLabel, "Label samples that were sent earlier",
                                   "tidemill label --device pump7 --time 2026-02-11T06:40:00Z --class failed");
  CLI::Option* file = command.add_option("FILE", args.file, "A file of labels, in place of the flags for one");
  command.add_option("--device", args.device, "The device")->check(Utf8())->excludes(file);
  command.add_option("--id", args.id, "The sample's id; without one, the label is an event")
      ->check(Utf8())
      ->excludes(file);
  command.add_option("--time", args.time, "When the event happened, in ISO 8601 (default: now)")->excludes(file);
  CLI::Option* value = command.add_option("--value", args.values, "For regress: NAME=NUMBER, or just the number");
  command.add_option("--class", args.label_class, "For classify")->excludes(file)->excludes(value->excludes(file));
  command.add_flag("--json", args.json, "Print each answer as on MQTT");
}

void AddControls(CommandLine& line) {
  AddRemote(line, "pause", RunPause, "Freeze a model's weights; it goes on answering", "tidemill pause --model boiler");
  AddRemote(line, "resume", RunResume, "Let a paused model learn again", "tidemill resume --model boiler");
  auto [command, args] = AddRemote(line, "reset", RunReset, "Forget one device's state, scale and history",
                                   "tidemill reset --model boiler --device b7");
  command.add_option("--device", args.device, "The device")->required()->check(Utf8());
}

void AddFleet(CommandLine& line) {
  const auto formats = [](auto added, const std::string& csv) {
    added.first.add_flag("--csv", added.second.csv, csv)
        ->excludes(added.first.add_flag("--json", added.second.json, "Print one JSON object"));
    return added;
  };
  const auto selecting = [&](std::pair<CLI::App&, FleetArgs&> added) {
    auto [command, args] = formats(added, "Print CSV");
    command.add_option("DEVICE", args.names, "Only these devices (default: all)")->check(Utf8());
    // A variable that was not set must not select the whole fleet.
    const auto filled = [](const std::string& text) { return text.empty() ? "is empty" : ""; };
    command.add_option("--pattern", args.pattern, "Only names that match this, as in a shell")
        ->check(Utf8())
        ->check(filled);
    command.add_option("--search", args.search, "Only names that contain this, in any case")->check(Utf8());
    command.add_flag("--with-incidents", args.with_incidents, "Only those with an open incident");
    command
        .add_option("--seen-since", args.seen_since, "Only those seen since a time in ISO 8601, or this long ago (2h)")
        ->check(filled);
    command.add_option("--not-seen-since", args.not_seen_since, "Only those not seen since such a time")->check(filled);
    return added;
  };
  const auto paged = [&](std::pair<CLI::App&, FleetArgs&> added) {
    auto [command, args] = selecting(added);
    command.add_option("--order", args.order, "Names rise; by the others, the largest comes first")
        ->capture_default_str()
        ->check(CLI::IsMember(std::vector<std::string>(kDeviceOrderNames.begin(), kDeviceOrderNames.end())));
    command.add_flag("--reverse", args.reverse, "The other way round");
    command.add_option("--count", args.count, "The most to give; 0 for all")
        ->capture_default_str()
        ->check(Within(0, 1e9));
    command.add_option("--page-token", args.page_token, "Go on from where an earlier call stopped")->check(Utf8());
  };
  const auto one = [](std::pair<CLI::App&, OneDeviceArgs&> added) {
    added.first.add_option("DEVICE", added.second.device, "The device")->required()->check(Utf8());
  };
  paged(AddRemote(line, "devices", RunDevices, "List a model's devices", "tidemill devices --order error --count 20"));
  paged(AddRemote(line, "forecasts", RunForecasts, "Show many devices' latest predictions",
                  "tidemill forecasts --pattern 'feeder7/*' --count 0 --csv"));
  auto [sum, args] = selecting(AddRemote(line, "sum", RunSum, "Add up many devices' forecasts",
                                         "tidemill sum --pattern 'feeder7/*' --seen-since 2h --step 15m"));
  sum.add_option("--step", args.step, "Add up by periods of this length (default: by exact times)");
  one(formats(AddRemote(line, "inspect", RunInspect, "Show one device's figures, last week and latest result",
                        "tidemill inspect b7"),
              "Print its last week as CSV"));
  one(AddRemote(line, "delete-device", RunDelete, "Forget one device altogether", "tidemill delete-device b7"));
}

void AddIncidents(CommandLine& line) {
  const auto json = [](auto added) {
    added.first.add_flag("--json", added.second.json, "Print a line of JSON for each");
    return added;
  };
  const auto remark = [&](auto added) {
    added.first.add_option("--by", added.second.by, "Who does this (default: the variable USER)")->check(Utf8());
    added.first.add_option("--note", added.second.note, "Why")->check(Utf8());
    return json(added);
  };
  const auto id = [](auto added, const std::string& lister) {
    added.first.add_option("ID", added.second.id, "As `tidemill " + lister + "` lists it")->required()->check(Utf8());
  };
  auto [list, which] = json(AddRemote(line, "incidents", RunIncidents, "List a model's incidents, the latest first",
                                      "tidemill incidents --state open --device 'pump-*'"));
  list.add_option("ID", which.id, "Only this one")->check(Utf8());
  list.add_option("--device", which.devices, "Only the devices that match this pattern")->check(Utf8());
  list.add_option("--state", which.state, "Only those in this state")->check(CLI::IsMember({"open", "resolved"}));
  list.add_option("--kind", which.kind, "Only this kind, such as limit or silent")->check(Utf8());
  list.add_flag("--unacknowledged", which.unacknowledged, "Only those that nobody has acknowledged");
  list.add_option("--since", which.since, "Only those that opened since a time in ISO 8601, or this long ago (2h)");
  list.add_option("--until", which.until, "Only those that opened before such a time");
  list.add_option("--count", which.count, "The most to list; 0 for all")->capture_default_str()->check(Within(0, 1e9));
  id(remark(AddRemote(line, "acknowledge", RunAcknowledge, "Note that somebody is dealing with an incident",
                      "tidemill acknowledge b7-1042 --note 'crew sent'")),
     "incidents");
  id(remark(AddRemote(line, "mark-false", RunMarkFalse, "Resolve a false alarm, and make its like less likely",
                      "tidemill mark-false b7-1042")),
     "incidents");
  auto [silence, what] =
      remark(AddRemote(line, "silence", RunSilence, "Hold some devices' new incidents back for a time",
                       "tidemill silence 'pump-*' --for 2h --note 'flushing the main'"));
  silence.add_option("DEVICES", what.devices, "A pattern of names, as in a shell")->required()->check(Utf8());
  silence.add_option("--for", what.length, "How long, such as 30m or 2d")->required();
  json(AddRemote(line, "silences", RunSilences, "List a model's silences", "tidemill silences"));
  id(json(AddRemote(line, "unsilence", RunUnsilence, "End a silence now", "tidemill unsilence 5f3a09c41be7")),
     "silences");
}

void AddReload(CommandLine& line) {
  auto [reload, how] = AddRemote(line, "reload", RunReload, "Have a running service apply its configuration file again",
                                 "tidemill reload --config tidemill.toml");
  reload.remove_option(reload.get_option("--model"));
  reload.add_flag("--json", how.json, "Print the report as JSON");
  auto [check, what] = AddRemote(line, "check", RunCheck, "Say what a start or a reload would make of a configuration",
                                 "tidemill check --config tidemill.toml");
  check.remove_option(check.get_option("--model"));
  check.get_option("--config")->required()->description("The configuration file");
  check.add_flag("--offline", what.offline, "Do not ask the running service");
}

void AddCheckpoints(CommandLine& line) {
  const auto json = [](auto added) {
    added.first.add_flag("--json", added.second.json, "Print the answer as JSON");
    return added;
  };
  json(AddRemote(line, "checkpoint", RunCheckpoint, "Write a checkpoint now", "tidemill checkpoint --model boiler"));
  json(AddRemote(line, "checkpoints", RunCheckpoints, "List a model's checkpoints", "tidemill checkpoints"));
  auto [roll_back, to] = json(AddRemote(line, "rollback", RunRollback, "Put a model back as it was at a checkpoint",
                                        "tidemill rollback 41 --model boiler"));
  roll_back.add_option("ID", to.checkpoint, "As `tidemill checkpoints` lists it")->required()->check(Within(1, 1e18));
  auto [load, from] = json(AddRemote(line, "load", RunLoad, "Replace a running model with a checkpoint from elsewhere",
                                     "tidemill load trained/models/boiler/checkpoint-00000001 --model boiler"));
  load.add_option("FILE", from.file, "The checkpoint, on this machine")->required();
}

void AddSimulate(CommandLine& line) {
  auto [command, args] =
      AddRemote(line, "simulate", RunSimulate, "Feed a model from a simulated fleet; it learns from it",
                "tidemill simulate --via mqtt --devices 100 --seconds 10 --rate 1000");
  command.option_defaults()->always_capture_default();
  command.add_option("--via", args.via, "The transport")->check(CLI::IsMember({"grpc", "mqtt"}));
  command.add_option("--devices", args.devices, "How many devices")->check(Within(1, 1e7));
  command.add_option("--seconds", args.seconds, "How long to send")->check(Within(1e-3, 1e9));
  command.add_option("--warm-up", args.warm_up, "Leave the first of these seconds out of the latencies")
      ->check(Within(0, 1e9));
  command.add_option("--prefix", args.prefix, "Devices are called PREFIX-0, PREFIX-1 and so on")
      ->check([](const std::string& text) {
        const auto plain = [](char c) { return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.'; };
        return text.size() <= 64 && std::ranges::all_of(text, plain) ? ""
                                                                     : "must be up to 64 letters, digits and - _ .";
      });
  command.add_option("--seed", args.seed, "Chooses the signals");
  command.add_option("--batch", args.batch, "gRPC: the most samples in a request")->check(Within(1, 16384));
  command.add_option("--qos", args.qos, "MQTT: 0 or 1")->check(Within(0, 1));
  command.option_defaults()->always_capture_default(false);
  command.add_option("--broker", args.broker, "MQTT: tcp://HOST:PORT (default: the configuration's or the service's)");
  command.add_option("--topic", args.topic, "MQTT: where samples go, such as plant/{device}/data (likewise)");
  command.add_option("--result-topic", args.result_topic, "MQTT: where results come from (likewise)");
  command.add_option("--rate", args.rate, "Samples a second, of all devices (default: as fast as they are answered)")
      ->check(Within(1e-3, 1e9));
  command.add_option("--in-flight", args.in_flight, "Without --rate: unanswered samples (default: 4096, MQTT 512)")
      ->check(Within(1, 1e6));
  command.add_flag("--json", args.json, "Print the figures as JSON");
}

}  // namespace
}  // namespace tidemill

int main(int argc, char** argv) {
  // Debian's Abseil keeps a graph of all locks, gRPC's included, which is a debugging aid and costs each message time.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  tidemill::CommandLine line;
  tidemill::AddInit(line);
  tidemill::AddDecode(line);
  tidemill::AddServe(line);
  tidemill::AddReload(line);
  tidemill::AddReplay(line);
  tidemill::AddSend(line);
  tidemill::AddAhead(line);
  tidemill::AddPredict(line);
  tidemill::AddWatch(line);
  tidemill::AddStatus(line);
  tidemill::AddProfile(line);
  tidemill::AddLabel(line);
  tidemill::AddControls(line);
  tidemill::AddFleet(line);
  tidemill::AddIncidents(line);
  tidemill::AddCheckpoints(line);
  tidemill::AddExport(line);
  tidemill::AddImport(line);
  tidemill::AddSimulate(line);
  tidemill::AddBench(line);
  tidemill::AddNats(line);
  return line.Run(argc, argv);
}
