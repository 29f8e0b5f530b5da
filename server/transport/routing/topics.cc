#include "transport/routing/topics.h"

#include <absl/strings/str_cat.h>

#include "base/status.h"
#include "formats/messages/decoder_session.h"
#include "formats/messages/known_decoder.h"
#include "formats/results/result_json.h"
#include "transport/routing/availability.h"
#include "transport/sinks/outbox.h"
#include "transport/sinks/unsent_alerts.h"

namespace tidemill {
namespace {

template <typename Topic>
absl::Status ParseIfSet(const std::string& text, std::optional<Topic>& topic) {
  if (text.empty()) return absl::OkStatus();
  TIDEMILL_ASSIGN_OR_RETURN(topic, Topic::Parse(text));
  return absl::OkStatus();
}

void Begin(Command::Kind kind, Command& command) {
  command.kind = kind;
  command.from_broker = true;
  command.decode_time = 0;
  command.samples.Clear();
  command.labels.Clear();
  command.known.Clear();
}

}  // namespace

absl::StatusOr<TopicReader> TopicReader::Create(const Schema& schema, const SourceOptions& source) {
  TopicReader reader;
  TIDEMILL_RETURN_IF_ERROR(ParseIfSet(source.topic, reader.sample_pattern_));
  TIDEMILL_RETURN_IF_ERROR(ParseIfSet(source.label_topic, reader.label_pattern_));
  TIDEMILL_RETURN_IF_ERROR(ParseIfSet(source.ahead_topic, reader.ahead_pattern_));
  TIDEMILL_RETURN_IF_ERROR(ParseIfSet(source.availability_topic, reader.availability_pattern_));
  if (reader.availability_pattern_) reader.schema_ = schema;
  if (reader.ahead_pattern_) reader.known_decoder_ = std::make_shared<KnownDecoder>(schema, source);
  if (reader.sample_pattern_) reader.decoder_ = MakeDecoder(schema, source);
  if (reader.label_pattern_) reader.label_decoder_ = MakeJsonLabelDecoder(schema, source);
  if (reader.session() != nullptr)
    TIDEMILL_RETURN_IF_ERROR(ParseIfSet(reader.session()->topic(), reader.sample_pattern_));
  return reader;
}

std::vector<std::string> TopicReader::filters() const {
  std::vector<std::string> filters;
  if (sample_pattern_) filters.push_back(sample_pattern_->filter());
  if (label_pattern_) filters.push_back(label_pattern_->filter());
  if (ahead_pattern_) filters.push_back(ahead_pattern_->filter());
  if (availability_pattern_) filters.push_back(availability_pattern_->filter());
  return filters;
}

bool TopicReader::ReadIfAvailability(std::string_view topic, std::string_view payload, Nanos arrival,
                                     Command& command) const {
  const auto device = availability_pattern_->Match(topic);
  if (!device) return false;
  Begin(Command::Kind::kSamples, command);
  ReadAvailability(schema_, *device, payload, arrival, command.samples);
  return true;
}

bool TopicReader::Read(std::string_view topic, std::string_view payload, Nanos arrival, Command& command) {
  if (availability_pattern_ && ReadIfAvailability(topic, payload, arrival, command)) return true;
  const auto labelled = label_pattern_ ? label_pattern_->Match(topic) : std::nullopt;
  const auto ahead = ahead_pattern_ ? ahead_pattern_->Match(topic) : std::nullopt;
  const auto device = ahead ? ahead : labelled || !sample_pattern_ ? labelled : sample_pattern_->Match(topic);
  if (!device) return false;

  const Nanos start = SteadyTime();
  command.from_broker = true;
  command.samples.Clear();
  command.labels.Clear();
  command.known.Clear();
  if (ahead) {
    command.kind = Command::Kind::kKnownAhead;
    // An empty payload only clears what the broker retains.
    if (!payload.empty()) known_decoder_->Decode(*device, payload, command.known);
  } else if (labelled) {
    command.kind = Command::Kind::kLabels;
    const Nanos before = WallTime();
    label_decoder_->Decode(*device, payload, command.labels);
    const Nanos after = WallTime();
    // The decoder gives the present time to an event that states none, but the message may have waited in a stream.
    for (Label& label : command.labels) {
      if (label.time >= before && label.time <= after) label.time = arrival;
    }
  } else {
    command.kind = Command::Kind::kSamples;
    decoder_->Decode({topic, *device, sample_pattern_->FieldOf(topic)}, payload, command.samples);
    for (Sample& sample : command.samples) sample.arrival = arrival;
  }
  command.decode_time = SteadyTime() - start;
  return true;
}

bool TopicReader::ReadMore(Nanos arrival, Command& command) {
  Begin(Command::Kind::kSamples, command);
  if (session() == nullptr || !session()->More(command.samples)) return false;
  for (Sample& sample : command.samples) sample.arrival = arrival;
  return true;
}

absl::StatusOr<std::unique_ptr<Watcher>> TopicWriter::Create(const ServedModel& served, Outbox& outbox) {
  std::unique_ptr<TopicWriter> writer(new TopicWriter(served, outbox));
  const OutputOptions& output = served.output;
  TIDEMILL_ASSIGN_OR_RETURN(writer->fields_, ResultFields::Parse(output.fields, writer->schema_, served.resampled));
  TIDEMILL_RETURN_IF_ERROR(ParseIfSet(output.topic, writer->result_topic_));
  TIDEMILL_RETURN_IF_ERROR(ParseIfSet(output.alert_topic, writer->alert_topic_));
  TIDEMILL_RETURN_IF_ERROR(ParseIfSet(output.label_answer_topic, writer->answer_topic_));
  if (served.unsent_alerts != nullptr) outbox.Inform(*served.unsent_alerts);
  return writer;
}

template <typename... Answer>
uint64_t TopicWriter::Write(const TopicTemplate& topic, const std::string& device, bool retain,
                            const Answer&... answer) {
  if (device.empty()) return 0;  // the message was too broken to say whose it was
  topic.Render(device, topic_);
  payload_.clear();
  AppendJson(schema_, answer..., payload_);
  return outbox_.Add({topic_, payload_, output_.qos | (retain ? kRetainTag : 0)});
}

// A duplicate, a late sample and a reading that closes no row only repeat the device's last one.
bool TopicWriter::HasNewPrediction(const Result& result) const {
  if (result.outcome != Outcome::kAccepted || (resampled_ && result.row_time == kNoTime)) return false;
  return !schema_.kind().forecasts() || !result.values.empty();
}

// Any other result, if it were retained, would take the place of the prediction that a new subscriber wants.
void TopicWriter::WriteResult(const TopicTemplate& topic, const Result& result) {
  const bool is_new = HasNewPrediction(result);
  if (is_new || output_.publish == Published::kAll)
    Write(topic, result.device, is_new && output_.retain, result, fields_);
}

void TopicWriter::OnResults(std::span<const Result> results) {
  for (const Result& result : results) {
    if (!result.alert || !alert_topic_) continue;
    const uint64_t position = Write(*alert_topic_, result.device, /*retain=*/false, result);
    if (unsent_ != nullptr) unsent_->NoteAdded(position, outbox_.acknowledged());
  }
}

void TopicWriter::OnBrokerCommand(const Command& command) {
  if (!command.status.ok()) {
    LogLostMessage(log_, schema_, command.status);
  } else if (command.kind != Command::Kind::kLabels && result_topic_) {
    for (const Result& result : command.results) WriteResult(*result_topic_, result);
  } else if (command.kind == Command::Kind::kLabels && answer_topic_) {
    for (size_t i = 0; i < command.answers.size(); ++i) {
      Write(*answer_topic_, command.labels[i].device, /*retain=*/false, command.labels[i], command.answers[i]);
    }
  }
}

void LogLostMessage(LimitedLog& log, const Schema& schema, const absl::Status& why) {
  log(Severity::kError, [&] {
    return absl::StrCat("model ", Quoted(schema.model), " could not answer an MQTT message: ", why.message());
  });
}

}  // namespace tidemill
