// A model's MQTT messages, in and out, whatever carries them.
#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/log.h"
#include "formats/mapping/topic.h"
#include "formats/messages/message_decoder.h"
#include "pipeline/model.h"

namespace tidemill {

// Turns messages into commands. One thread at a time may use it.
class TopicReader {
 public:
  static absl::StatusOr<TopicReader> Create(const Schema& schema, const SourceOptions& source);

  // What to subscribe to.
  std::vector<std::string> filters() const;
  bool in_use() const { return sample_pattern_ || label_pattern_; }
  // False if the topic is not this model's. One that matches both of its patterns carries labels.
  bool Read(std::string_view topic, std::string_view payload, Nanos arrival, Command& command);

 private:
  std::optional<TopicPattern> sample_pattern_, label_pattern_;
  std::unique_ptr<MessageDecoder> decoder_;
  std::unique_ptr<LabelDecoder> label_decoder_;
};

// Turns results, alerts and answers to labels into messages.
class TopicWriter final : public Watcher {
 public:
  using Publish = std::function<void(const std::string& topic, const std::string& payload)>;

  // `schema` must outlive it.
  static absl::StatusOr<std::unique_ptr<TopicWriter>> Create(const Schema& schema, const OutputOptions& output,
                                                             Publish publish);

  void OnResults(std::span<const Result> results) override;
  void OnBrokerCommand(const Command& command) override;
  void LogLoss(const absl::Status& why);

 private:
  TopicWriter(const Schema& schema, Publish publish) : schema_(schema), publish_(std::move(publish)) {}

  template <typename... Answer>
  void Write(const TopicTemplate& topic, const std::string& device, const Answer&... answer);

  const Schema& schema_;
  const Publish publish_;
  std::optional<TopicTemplate> result_topic_, alert_topic_, answer_topic_;
  std::string topic_, payload_;  // of the answer being made
  LimitedLog log_;
};

}  // namespace tidemill
