#include <absl/strings/ascii.h>

#include <algorithm>

#include "app/flags/command_line.h"
#include "app/remote/fleet/fleet_commands.h"
#include "app/remote/incident_commands.h"
#include "app/remote/reload_command.h"
#include "app/remote/remote_commands.h"
#include "app/serve/check_command.h"
#include "base/fleet.h"
#include "base/limits.h"

namespace tidemill {
namespace {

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
                                      "tidemill incidents --state open --pattern 'pump-*'"));
  list.add_option("ID", which.id, "Only this one")->check(Utf8());
  list.add_option("--pattern", which.devices, "Only the devices that match this pattern")->check(Utf8());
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

void AddRemoteCommands(CommandLine& line) {
  AddReload(line);
  AddSend(line);
  AddAhead(line);
  AddPredict(line);
  AddWatch(line);
  AddStatus(line);
  AddProfile(line);
  AddLabel(line);
  AddControls(line);
  AddFleet(line);
  AddIncidents(line);
  AddCheckpoints(line);
  AddSimulate(line);
}

}  // namespace tidemill
