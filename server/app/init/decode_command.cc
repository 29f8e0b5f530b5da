#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <filesystem>
#include <iostream>
#include <optional>

#include "app/config/config.h"
#include "app/init/start_commands.h"
#include "base/log.h"
#include "base/status.h"
#include "formats/files/file_reader.h"
#include "formats/files/json/json_rows.h"
#include "formats/files/row_audit.h"
#include "formats/mapping/json_records.h"
#include "formats/mapping/topic.h"
#include "formats/messages/decoder_session.h"
#include "formats/messages/message_decoder.h"
#include "formats/results/result_json.h"
#include "formats/text/json_text.h"
#include "formats/text/text.h"

namespace tidemill {
namespace {

absl::Status Print(const Schema& schema, const Sample& sample, std::string_view topic, bool flush) {
  std::string line;
  AppendJson(schema, sample, line);
  if (!topic.empty()) {
    line.pop_back();
    AppendJsonKey("topic", line);
    AppendJsonString(topic, line);
    line += '}';
  }
  std::cout << line << '\n';
  if (flush) std::cout.flush();
  return std::cout ? absl::OkStatus() : absl::UnavailableError("cannot write to standard output");
}

absl::Status DecodeFile(const std::string& path, const ModelConfig& model, bool sort) {
  SampleFiles files(model.learner.schema, model.files);
  TIDEMILL_ASSIGN_OR_RETURN(const auto reader, sort ? files.OpenSorted({path}) : files.Open(path));
  RowAudit audit(model.learner.schema, model.files);
  std::error_code absent;
  const bool pipe = !std::filesystem::is_regular_file(path, absent);
  for (Sample sample;;) {
    TIDEMILL_ASSIGN_OR_RETURN(const bool more, reader->Next(sample));
    if (!more) break;
    audit.Observe(sample);
    TIDEMILL_RETURN_IF_ERROR(Print(model.learner.schema, sample, "", pipe));
  }
  for (const std::string& warning : reader->warnings()) std::cerr << warning << "\n";
  for (const absl::Status& order : {audit.CheckSeries(/*ended=*/true), audit.CheckDirection()}) {
    if (!order.ok()) std::cerr << AboutFile(path, Message(order)) << "\n";
  }
  return std::cout.flush() ? absl::OkStatus() : absl::UnavailableError("cannot write to standard output");
}

// Reads lines of {"topic", "payload"} as a model's route would read the messages.
class MessageLines {
 public:
  explicit MessageLines(const ModelConfig& model)
      : source_(model.source), from_bytes_(MakeDecoder(model.learner.schema, source_)) {
    if (!source_.topic.empty()) samples_ = TopicPattern::Parse(source_.topic).value();
    if (!source_.label_topic.empty()) labels_ = TopicPattern::Parse(source_.label_topic).value();
    if (!source_.ahead_topic.empty()) ahead_ = TopicPattern::Parse(source_.ahead_topic).value();
    if (!source_.availability_topic.empty()) availability_ = TopicPattern::Parse(source_.availability_topic).value();
    source_.encoding.clear();
    from_text_ = MakeDecoder(model.learner.schema, source_);
    if (const DecoderSession* session = from_bytes_->session())
      samples_ = TopicPattern::Parse(session->topic()).value();
  }

  // An error says why the line is skipped.
  absl::Status Decode(std::string_view line, Reusable<Sample>& samples) {
    topic_ = {};
    const absl::StatusOr<size_t> count = envelope_->Read(line);
    if (count.value_or(0) != 1 || envelope_->record(0)[0].empty()) {
      return absl::InvalidArgumentError(
          absl::StrCat(count.ok() ? "the line has no \"topic\"" : count.status().message(),
                       "; give lines as `mosquitto_sub -F %j` prints them, or - for FILE if these are a file's rows",
                       IsUtf8(line) ? "" : "; a payload that is not UTF-8 goes in \"payload_hex\""));
    }
    const Record message = envelope_->record(0);
    topic_ = message[0];
    if (availability_ && availability_->Match(topic_))
      return absl::InvalidArgumentError("the topic carries availability");
    if (labels_ && labels_->Match(topic_)) return absl::InvalidArgumentError("the topic carries labels");
    if (ahead_ && ahead_->Match(topic_)) return absl::InvalidArgumentError("the topic carries values known ahead");
    const std::optional<std::string_view> device = samples_ ? samples_->Match(topic_) : "";
    if (!device) return absl::InvalidArgumentError("the topic does not match " + Quoted(source_.topic));
    const MessageTopic topic{topic_, *device, samples_ ? samples_->FieldOf(topic_) : ""};
    const std::string_view hex = message[2];
    DecoderSession* const session = from_bytes_->session();
    if (session != nullptr && !message[1].empty() && hex.empty()) {
      return absl::InvalidArgumentError(
          R"(the format is binary: give lines as `mosquitto_sub -F '{"topic":"%t","payload_hex":"%x"}'` prints them)");
    }
    if (hex.empty() && session == nullptr) {
      from_text_->Decode(topic, message[1], samples);
    } else if (hex.size() % 2 == 0 && std::ranges::all_of(hex, absl::ascii_isxdigit)) {
      from_bytes_->Decode(topic, absl::HexStringToBytes(ToAbsl(hex)), samples);
    } else {
      return absl::InvalidArgumentError("\"payload_hex\" is not pairs of hexadecimal digits");
    }
    for (bool more = session != nullptr; more;) more = session->More(samples);
    return absl::OkStatus();
  }

  std::string_view topic() const { return topic_; }

 private:
  SourceOptions source_;
  std::optional<TopicPattern> samples_, labels_, ahead_, availability_;
  // A payload within JSON is UTF-8 already.
  std::unique_ptr<MessageDecoder> from_bytes_, from_text_;
  const std::unique_ptr<JsonRecords> envelope_ =
      JsonRecords::Create({{"topic"}, {"payload"}, {"payload_hex"}}, {.noun = "line"});
  std::string_view topic_;
};

absl::Status DecodeMessages(const ModelConfig& model) {
  TIDEMILL_ASSIGN_OR_RETURN(std::unique_ptr<InputFile> input, InputFile::Open("-", ""));
  JsonRows rows(std::move(input));
  MessageLines lines(model);
  Reusable<Sample> samples;
  for (JsonRow row;; samples.Clear()) {
    TIDEMILL_ASSIGN_OR_RETURN(const bool more, rows.Next(row));
    if (!more) return absl::OkStatus();
    if (const absl::Status status = lines.Decode(row.text, samples); !status.ok())
      samples.Add().problem = Message(status);
    if (samples.empty() && !model.source.value.empty())
      samples.Add().problem = "the message has none of the model's series";
    for (const Sample& sample : samples) {
      TIDEMILL_RETURN_IF_ERROR(Print(model.learner.schema, sample, lines.topic(), /*flush=*/true));
    }
  }
}

}  // namespace

absl::Status RunDecode(const DecodeArgs& args) {
  TIDEMILL_ASSIGN_OR_RETURN(const Config config, LoadConfig(args.config));
  TIDEMILL_ASSIGN_OR_RETURN(const ModelConfig model, ChooseModel(config, args.model));
  return args.file.empty() ? DecodeMessages(model) : DecodeFile(args.file, model, args.sort);
}

}  // namespace tidemill
