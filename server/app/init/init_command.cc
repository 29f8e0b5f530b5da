#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <thread>

#include "app/config/config.h"
#include "app/init/init_survey.h"
#include "app/init/start_commands.h"
#include "base/log.h"
#include "base/random.h"
#include "base/status.h"
#include "formats/files/file_reader.h"
#include "formats/mapping/topic.h"
#include "formats/messages/message_decoder.h"
#include "formats/text/json_text.h"
#include "transport/mqtt/broker_connection.h"

namespace tidemill {
namespace {

constexpr size_t kMaxHeard = 20'000, kMaxHeardBytes = size_t{8} << 20;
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
                  "  # to forecast only some of them\n# horizon = 1  # how many steps ahead; with resample, a time "
                  "such as \"1h\"\n");
  if (!findings.resample.empty() && !findings.partial) out += "# ";
  Key(out, "resample", findings.resample, "gathers readings into one row for each such time");

  absl::StrAppend(&out, "\n[models.", args.model, ".source]\n");
  if (!source.topic.empty()) Key(out, "format", source.format->name, "of the payloads");
  Key(out, "topic", source.topic, "what to subscribe to");
  Key(out, "device", source.device, "each device gets its own forecasts");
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
  IgnoreWebProxy();
  broker.session_expiry = 0;
  broker.client_id = absl::StrCat("tidemill-init-", absl::Hex(Mix(WallTime()) >> 32));
  std::vector<HeardMessage> heard;
  size_t bytes = 0;
  const auto hear = [&](const BrokerConnection::Message& message) {
    if (heard.size() == kMaxHeard || bytes + message.payload.size() > kMaxHeardBytes) return;
    bytes += message.topic.size() + message.payload.size();
    heard.push_back({std::string(message.topic), std::string(message.payload), WallTime()});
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

// Reads the data again as the new configuration says.
class Trial {
 public:
  absl::Status Read(const std::string& path, const ModelConfig& model) {
    if (std::error_code absent; !std::filesystem::is_regular_file(path, absent)) return absl::OkStatus();
    TIDEMILL_ASSIGN_OR_RETURN(const auto reader, OpenSampleFile(path, model.learner.schema, model.files));
    for (Sample sample; read_ + skipped_ < kMaxHeard; Count(sample)) {
      TIDEMILL_ASSIGN_OR_RETURN(const bool more, reader->Next(sample));
      if (!more) break;
    }
    return absl::OkStatus();
  }

  void Read(const std::vector<HeardMessage>& messages, const ModelConfig& model) {
    const TopicPattern pattern = TopicPattern::Parse(model.source.topic).value();
    const auto decoder = MakeDecoder(model.learner.schema, model.source);
    for (const HeardMessage& message : messages) {
      Reusable<Sample> samples;
      if (const auto device = pattern.Match(message.topic))
        decoder->Decode({message.topic, *device, pattern.FieldOf(message.topic)}, message.payload, samples);
      for (const Sample& sample : samples) Count(sample);
    }
  }

  // An error if nothing could be read.
  absl::StatusOr<std::string> Verdict() const {
    if (read_ + skipped_ == 0) return "";
    if (read_ == 0) return absl::FailedPreconditionError("no sample can be read: " + first_problem_);
    return absl::StrCat("Tried on the same data, it reads ", read_, " samples and skips ", skipped_,
                        skipped_ > 0 ? "; the first because " : "", first_problem_, ".\n");
  }

 private:
  void Count(const Sample& sample) {
    read_ += sample.problem.empty();
    if (!sample.problem.empty() && skipped_++ == 0) first_problem_ = sample.problem;
  }

  size_t read_ = 0, skipped_ = 0;
  std::string first_problem_;
};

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

  std::vector<HeardMessage> heard;
  if (flags->mqtt) {
    TIDEMILL_ASSIGN_OR_RETURN(heard, Listen(*flags->mqtt, args));
  }
  const auto table = flags->mqtt ? SurveyMessages(heard, args.topic, findings) : SurveyFile(args.file, findings);
  if (const absl::Status status = table.ok() ? JudgeColumns(*table, findings) : table.status(); !status.ok()) {
    return flags->mqtt ? status : InFile(args.file, status);
  }

  std::string text = "# Written by `tidemill init`. `tidemill decode` shows what it reads.\n";
  for (const std::string& note : findings.notes) absl::StrAppend(&text, "# ", note, "\n");
  absl::StrAppend(&text, "\n", BrokerTable(args), ModelTables(args, findings), OutputTable(args, findings.source));
  TIDEMILL_ASSIGN_OR_RETURN(const Config config, ParseConfig(text, "the inferred configuration"));
  Trial trial;
  if (flags->mqtt) {
    trial.Read(heard, config.models.front());
  } else if (const absl::Status status = trial.Read(args.file, config.models.front()); !status.ok()) {
    return {status.code(),
            absl::StrReplaceAll(status.message(), {{"set decimal =", "give --decimal"}, {"or decimal =", "or"}})};
  }
  TIDEMILL_ASSIGN_OR_RETURN(const std::string verdict, trial.Verdict());

  std::ofstream file;
  if (to_file) file.open(args.output);
  if (!((to_file ? file : std::cout) << text << std::flush)) {
    return absl::UnavailableError("cannot write to " + (to_file ? args.output : "standard output"));
  }
  std::cerr << absl::StrJoin(findings.notes, "\n") << "\n" << verdict;
  return absl::OkStatus();
}

}  // namespace tidemill
