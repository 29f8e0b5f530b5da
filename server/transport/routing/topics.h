// A model's MQTT messages, in and out, whatever carries them.
#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/log.h"
#include "formats/mapping/topic.h"
#include "formats/messages/message_decoder.h"
#include "formats/results/result_fields.h"
#include "pipeline/model.h"
#include "transport/service_state.h"

namespace tidemill {

class KnownDecoder;
class Outbox;

// Turns messages into commands. One thread at a time may use it.
class TopicReader {
 public:
  static absl::StatusOr<TopicReader> Create(const Schema& schema, const SourceOptions& source);

  // What to subscribe to.
  std::vector<std::string> filters() const;
  bool in_use() const { return sample_pattern_ || label_pattern_ || ahead_pattern_ || availability_pattern_; }
  bool carries_known_ahead(std::string_view topic) const { return ahead_pattern_ && ahead_pattern_->Match(topic); }
  // False if the topic is not this model's. One that matches two of its patterns carries no samples.
  bool Read(std::string_view topic, std::string_view payload, Nanos arrival, Command& command);
  // Samples of the last message that did not fit in its command, if there is a session and it has any.
  bool ReadMore(Nanos arrival, Command& command);
  // Null unless it reads samples in a format with sessions.
  DecoderSession* session() const { return decoder_ ? decoder_->session() : nullptr; }

 private:
  bool ReadIfAvailability(std::string_view topic, std::string_view payload, Nanos arrival, Command& command) const;

  std::optional<TopicPattern> availability_pattern_;
  Schema schema_;  // with that
  std::optional<TopicPattern> sample_pattern_, label_pattern_, ahead_pattern_;
  std::unique_ptr<MessageDecoder> decoder_;
  std::unique_ptr<LabelDecoder> label_decoder_;
  std::shared_ptr<KnownDecoder> known_decoder_;  // shared only so that its type need not be known here
};

// Says that `schema`'s model lost a message of the broker.
void LogLostMessage(LimitedLog& log, const Schema& schema, const absl::Status& why);

// The tag of a TopicWriter's record is its QoS, plus this if the broker is to retain it.
inline constexpr int kRetainTag = 4;
constexpr int QosOfTag(int tag) { return tag & ~kRetainTag; }

// Turns results, alerts and answers to labels into records: a topic, JSON and a tag.
class TopicWriter final : public Watcher {
 public:
  // As ResultSink::NewEncoder.
  static absl::StatusOr<std::unique_ptr<Watcher>> Create(const ServedModel& served, Outbox& outbox);

  void OnResults(std::span<const Result> results) override;
  void OnBrokerCommand(const Command& command) override;

 private:
  TopicWriter(const ServedModel& served, Outbox& outbox)
      : schema_(served.model->schema()),
        output_(served.output),
        resampled_(served.resampled),
        outbox_(outbox),
        unsent_(served.unsent_alerts) {}

  bool HasNewPrediction(const Result& result) const;
  void WriteResult(const TopicTemplate& topic, const Result& result);
  // As Outbox::Add.
  template <typename... Answer>
  uint64_t Write(const TopicTemplate& topic, const std::string& device, bool retain, const Answer&... answer);

  const Schema& schema_;
  const OutputOptions output_;
  const bool resampled_;
  Outbox& outbox_;
  UnsentAlerts* const unsent_;
  ResultFields fields_;
  std::optional<TopicTemplate> result_topic_, alert_topic_, answer_topic_;
  std::string topic_, payload_;  // of the answer being made
  LimitedLog log_;
};

}  // namespace tidemill
