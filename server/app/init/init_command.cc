#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <thread>

#include "app/config/config.h"
#include "app/init/judge.h"
#include "app/init/start_commands.h"
#include "app/init/trial.h"
#include "base/log.h"
#include "base/random.h"
#include "base/status.h"
#include "formats/files/file_reader.h"
#include "formats/files/input_file.h"
#include "formats/mapping/topic.h"
#include "formats/text/json_text.h"
#include "transport/mqtt/broker_connection.h"

namespace tidemill {
namespace {

constexpr size_t kMaxHeard = 20'000, kMaxHeardBytes = size_t{8} << 20;
constexpr size_t kMaxPipeBytes = size_t{128} << 20;
constexpr Nanos kPatience = 5 * kSecond;  // for the broker

std::string Toml(const std::string& text) {
  std::string quoted;
  AppendJsonString(text, quoted);
  return absl::StrReplaceAll(quoted, {{"\x7f", "\\u007f"}});
}

std::string TomlList(const std::vector<std::string>& texts) {
  return "[" + absl::StrJoin(texts, ", ", [](std::string* out, const std::string& text) { *out += Toml(text); }) + "]";
}

// Appends nothing for an empty text or list.
void Key(std::string& out, const char* key, const std::string& text, const char* comment) {
  if (!text.empty()) absl::StrAppend(&out, key, " = ", Toml(text), "  # ", comment, "\n");
}
void Key(std::string& out, const char* key, const std::vector<std::string>& texts, const char* comment) {
  if (texts.size() == 1) Key(out, key, texts.front(), comment);
  if (texts.size() > 1) absl::StrAppend(&out, key, " = ", TomlList(texts), "  # ", comment, "\n");
}

// Each entry is NAME = VALUE.
void TableKey(std::string& out, const char* key, const Texts& entries, const char* comment) {
  if (!entries.empty()) absl::StrAppend(&out, key, " = { ", absl::StrJoin(entries, ", "), " }  # ", comment, "\n");
}

std::string BrokerTable(const InitArgs& args) {
  if (args.broker.empty()) return "";
  std::string out = "[mqtt]\n";
  Key(out, "url", args.broker.find("://") == std::string::npos ? "tcp://" + args.broker : args.broker, "the broker");
  Key(out, "username", args.username, "for the broker");
  Key(out, "password_file", args.password_file, "holds the password");
  Key(out, "tls.ca", args.ca, "vouches for the broker");
  return out + "\n";
}

std::string ModelTables(const InitArgs& args, const Findings& findings) {
  const SourceOptions& source = findings.source;
  std::string out = absl::StrCat("[models.", args.model, "]\n");
  Key(out, "task", "forecast", "or regress or classify, with a label");
  absl::StrAppend(&out, "inputs = ", TomlList(findings.inputs), "\n# targets = ", TomlList({findings.inputs.front()}),
                  "  # to forecast only some of them\n# horizon = ", std::max<size_t>(findings.horizon, 1),
                  "  # how many steps ahead", findings.horizon > 0 ? ": these are " : "", findings.horizon_length,
                  "\n");
  if (!findings.resample.empty() && !findings.needs_resample) out += "# ";
  Key(out, "resample", findings.resample, "gathers readings into one row for each such time");
  Texts aggregate, cyclic;
  for (const auto& [input, how] : findings.aggregate) aggregate.push_back(Toml(input) + " = " + Toml(how));
  for (const std::string& input : findings.cyclic) cyclic.push_back(Toml(input) + " = 360");
  TableKey(out, "aggregate", aggregate, "how readings become a row's value; by default, their mean");
  TableKey(out, "cyclic", cyclic, "a full turn");

  absl::StrAppend(&out, "\n[models.", args.model, ".source]\n");
  if (!source.topic.empty()) Key(out, "format", source.format->name, "of the payloads");
  Key(out, "topic", source.topic, "what to subscribe to");
  Key(out, "readings", source.readings, "the list of readings");
  Key(out, "device", source.device, "each device gets its own forecasts");
  Key(out, "field", source.field, "says which input a value is");
  Key(out, "value", source.value, "holds the value");
  Key(out, "quality", source.quality, "a value is missing unless this is good");
  if (!source.good.empty()) absl::StrAppend(&out, "good = ", TomlList(source.good), "\n");
  Key(out, "time", source.time, "when a reading was taken");
  Key(out, "time_format", source.time_format, "as for strptime");
  if (findings.local_times) out += "# time_zone = \"Europe/Rome\"  # if the times are local ones\n";
  Key(out, "missing", source.missing, "stands for no value");
  Key(out, "decimal", args.decimal, "the decimal mark");
  Key(out, "encoding", source.encoding, "of the text");
  if (!source.fields.empty()) absl::StrAppend(&out, "\n[models.", args.model, ".source.fields]  # JSON pointers\n");
  for (const auto& [name, pointer] : source.fields) absl::StrAppend(&out, Toml(name), " = ", Toml(pointer), "\n");
  return out;
}

// Under a topic that the model does not read, if there is one.
std::string OutputTable(const InitArgs& args, const SourceOptions& source) {
  if (source.topic.empty()) return "";
  const TopicPattern read = TopicPattern::Parse(source.topic).value();
  for (const char* end : {"", "/forecast", "/forecast/json"}) {
    const std::string topic = absl::StrCat("tidemill/", args.model, "/{device}", end);
    if (TopicTemplate::Parse(topic)->CanMatch(read)) continue;
    std::string out = absl::StrCat("\n[models.", args.model, ".output]\n");
    Key(out, "topic", topic, "where forecasts are published");
    return out;
  }
  return "";
}

absl::StatusOr<std::vector<HeardMessage>> Listen(MqttOptions broker, const InitArgs& args) {
  TIDEMILL_ASSIGN_OR_RETURN(const TopicPattern pattern, TopicPattern::Parse(args.topic));
  broker.session_expiry = 0;
  broker.client_id = absl::StrCat("tidemill-init-", absl::Hex(Mix(WallTime()) >> 32));
  std::vector<HeardMessage> heard;
  size_t bytes = 0;
  const auto hear = [&](std::span<const BrokerConnection::Message> messages) {
    for (const BrokerConnection::Message& message : messages) {
      if (heard.size() == kMaxHeard || bytes + message.payload.size() > kMaxHeardBytes) continue;
      bytes += message.topic.size() + message.payload.size();
      heard.push_back({std::string(message.topic), std::string(message.payload), WallTime()});
    }
  };
  TIDEMILL_ASSIGN_OR_RETURN(const auto connection, BrokerConnection::Open(broker, {{pattern.filter(), 0}}, hear));
  for (const Nanos deadline = SteadyTime() + kPatience; !connection->ready();) {
    if (SteadyTime() > deadline) return absl::UnavailableError("no answer from the MQTT broker at " + broker.url);
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  std::cerr << "Listening to " << Quoted(pattern.filter()) << " for " << args.seconds << " s.\n";
  std::this_thread::sleep_for(std::chrono::duration<double>(args.seconds));
  connection->Close();
  if (!heard.empty()) return heard;
  return absl::FailedPreconditionError("no message came: check --topic, or listen for longer with --seconds");
}

// A pipe can be read only once, and the data are read twice. `copy` is the descriptor of an empty file.
absl::Status CopyPipe(const std::string& path, int copy, Findings& findings) {
  TIDEMILL_ASSIGN_OR_RETURN(const std::unique_ptr<InputFile> pipe, InputFile::Open(path, ""));
  std::string bytes(size_t{1} << 20, '\0');
  for (size_t copied = 0; copied < kMaxPipeBytes; copied += bytes.size()) {
    TIDEMILL_ASSIGN_OR_RETURN(const size_t count, pipe->ReadBytes(bytes));
    if (write(copy, bytes.data(), count) != static_cast<ssize_t>(count)) {
      return absl::ResourceExhaustedError("there is no memory for a copy of the pipe: name a file");
    }
    if (count < bytes.size()) return absl::OkStatus();
  }
  findings.Note("Only the first ", kMaxPipeBytes >> 20, " MiB of the pipe were read.");
  return absl::OkStatus();
}

std::string ConfigText(const InitArgs& args, const Findings& findings) {
  std::string text = "# Written by `tidemill init`. `tidemill decode` shows what it reads.\n";
  for (const std::string& note : findings.notes) absl::StrAppend(&text, "# ", note, "\n");
  return absl::StrCat(text, "\n", BrokerTable(args), ModelTables(args, findings), OutputTable(args, findings.source));
}

absl::StatusOr<ModelConfig> ParseDraft(const InitArgs& args, const Findings& findings) {
  TIDEMILL_ASSIGN_OR_RETURN(Config config, ParseConfig(ConfigText(args, findings), "the inferred configuration"));
  return std::move(config.models.front());
}

Hints HintsOf(const InitArgs& args) { return {args.device, args.field, args.ignore, args.merge}; }

absl::Status ExamineBroker(const MqttOptions& broker, const InitArgs& args, Findings& findings) {
  TIDEMILL_ASSIGN_OR_RETURN(const std::vector<HeardMessage> heard, Listen(broker, args));
  TIDEMILL_ASSIGN_OR_RETURN(const SurveyTable table, SurveyMessages(heard, args.topic, args.ignore, findings));
  const bool settled = !findings.inputs.empty();
  if (settled && !(args.device.empty() && args.field.empty())) {
    return absl::InvalidArgumentError("Sparkplug B names its own devices and metrics: leave out --device and --field");
  }
  if (!settled) TIDEMILL_RETURN_IF_ERROR(JudgeColumns(table, args.topic, HintsOf(args), findings));
  TIDEMILL_ASSIGN_OR_RETURN(const ModelConfig model, ParseDraft(args, findings));
  Trial trial(model);
  trial.Read(heard);
  return trial.Conclude(args.merge || settled, findings);
}

absl::Status ExamineFile(const std::string& path, const InitArgs& args, Findings& findings) {
  {
    TIDEMILL_ASSIGN_OR_RETURN(const SurveyTable table, SurveyFile(path, findings));
    TIDEMILL_RETURN_IF_ERROR(JudgeColumns(table, "", HintsOf(args), findings));
  }
  TIDEMILL_ASSIGN_OR_RETURN(const ModelConfig model, ParseDraft(args, findings));
  Trial trial(model);
  if (const absl::Status status = trial.Read(path); !status.ok()) {
    return {status.code(), absl::StrReplaceAll(status.message(), {{AboutFile(path, ""), ""},
                                                                  {"set decimal =", "give --decimal"},
                                                                  {"or decimal =", "or"}})};
  }
  return trial.Conclude(args.merge, findings);
}

absl::Status ExamineFileOrPipe(const InitArgs& args, Findings& findings) {
  if (std::error_code absent; args.file != "-" && std::filesystem::is_regular_file(args.file, absent)) {
    return ExamineFile(args.file, args, findings);
  }
  const int copy = memfd_create("pipe", MFD_CLOEXEC);
  const absl::Cleanup closing = [copy] { close(copy); };
  TIDEMILL_RETURN_IF_ERROR(CopyPipe(args.file, copy, findings));
  return ExamineFile(absl::StrCat("/proc/self/fd/", copy), args, findings);
}

}  // namespace

absl::Status RunInit(const InitArgs& args) {
  if (args.file.empty() && args.broker.empty())
    return absl::InvalidArgumentError("name a FILE, or give --broker and --topic");
  const bool to_file = !args.output.empty() && args.output != "-";
  if (std::error_code absent; to_file && std::filesystem::exists(args.output, absent)) {
    return absl::InvalidArgumentError(args.output + " exists already: remove it, or choose another --output");
  }
  Findings findings{.inputs = {"x"}};
  findings.source.encoding = args.encoding;
  findings.source.time_format = args.time_format;
  // The flags are checked as the keys that they will be, before any waiting.
  const auto flags = ParseConfig(BrokerTable(args) + ModelTables(args, findings), "the configuration from the flags");
  TIDEMILL_RETURN_IF_ERROR(flags.status());
  findings.inputs.clear();

  if (flags->mqtt) {
    TIDEMILL_RETURN_IF_ERROR(ExamineBroker(*flags->mqtt, args, findings));
  } else if (const absl::Status status = ExamineFileOrPipe(args, findings); !status.ok()) {
    return InFile(args.file, status);
  }
  TIDEMILL_RETURN_IF_ERROR(ParseDraft(args, findings).status());

  std::ofstream file;
  if (to_file) file.open(args.output);
  if (!((to_file ? file : std::cout) << ConfigText(args, findings) << std::flush)) {
    return absl::UnavailableError("cannot write to " + (to_file ? args.output : "standard output"));
  }
  std::cerr << absl::StrJoin(findings.notes, "\n") << "\n";
  return absl::OkStatus();
}

}  // namespace tidemill
