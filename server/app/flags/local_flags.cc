#include "app/bench/bench_command.h"
#include "app/cluster/commands.h"
#include "app/flags/command_line.h"
#include "app/init/start_commands.h"
#include "app/replay/replay_command.h"
#include "app/serve/serve_command.h"
#include "app/weights/commands.h"

namespace tidemill {
namespace {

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
  command
      .add_option("--precision", args.precision, "Of the factors of matrix products (default: the model's, or fp32)")
      ->check(CLI::IsMember({"fp32", "tf32", "bf16"}));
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

}  // namespace

void AddLocalCommands(CommandLine& line) {
  AddInit(line);
  AddDecode(line);
  AddServe(line);
  AddReplay(line);
  AddExport(line);
  AddImport(line);
  AddBench(line);
  AddNats(line);
}

}  // namespace tidemill
