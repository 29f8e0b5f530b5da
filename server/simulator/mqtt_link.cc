#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <simdjson.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <thread>

#include "base/log.h"
#include "base/status.h"
#include "formats/proto/protobuf.h"
#include "formats/text/json_text.h"
#include "simulator/links.h"
#include "transport/mqtt/broker_connection.h"

namespace tidemill::simulator {
namespace {

constexpr Nanos kBrokerPatience = 5 * kSecond;

// Matches the topic of every device.
std::string FilterOf(const std::string& result_topic) {
  std::vector<std::string> levels = absl::StrSplit(result_topic, '/');
  for (std::string& level : levels) {
    if (level.find("{device") != std::string::npos) level = "+";
  }
  return absl::StrJoin(levels, "/");
}

absl::Status CheckImitable(const SourceOptions& source, const std::string& result_topic) {
  if (source.topic.empty() || result_topic.empty()) {
    return absl::InvalidArgumentError(
        "over MQTT the model needs a `topic` under both [source] and [output]; or give --topic and --result-topic");
  }
  if (source.topic.find("{device") != source.topic.rfind("{device")) {
    return absl::InvalidArgumentError("the simulator names a device by one level of the topic; use --via grpc");
  }
  if (source.format == &kProtobufFormat) return absl::OkStatus();
  const auto nested = [](const std::string& name) { return name.starts_with('/'); };
  if (source.format != &kJsonFormat || source.topic.find("{field}") != std::string::npos || !source.fields.empty() ||
      !source.value.empty() || !source.quality.empty() || std::ranges::any_of(source.device, nested)) {
    return absl::InvalidArgumentError(
        "the simulator writes only protobuf, or flat JSON with the inputs under their own names; use --via grpc");
  }
  if (source.topic.find("{device") == std::string::npos && source.device.size() != 1) {
    return absl::InvalidArgumentError(absl::StrCat("the topic ", Quoted(source.topic),
                                                   " has no {device}; give a --config whose source has one `device` "
                                                   "key, or use --via grpc"));
  }
  return absl::OkStatus();
}

class MqttLink final : public Link {
 public:
  MqttLink(SourceOptions source, Fleet& fleet, Simulation& simulation)
      : source_(std::move(source)), fleet_(fleet), simulation_(simulation) {
    for (const std::string& device : fleet.devices()) {
      next_number_[device] = topics_.size();
      topics_.push_back(
          absl::StrReplaceAll(WithoutShare(source_.topic),
                              {{"{device}", device}, {"{device...}", device}, {"+", "simulated"}, {"#", "simulated"}}));
    }
    StartBatch(fleet.schema(), batch_);
  }

  ~MqttLink() override { Close(); }

  absl::Status Connect(MqttOptions broker, const std::string& result_topic) {
    url_ = broker.url;
    broker.session_expiry = 0;
    broker.client_id = absl::StrCat("simulate-", absl::Hex(Mix(WallTime() + getpid()) >> 24));
    const auto receive = [this](auto messages) {
      for (const auto& message : messages) Receive(message);
    };
    TIDEMILL_ASSIGN_OR_RETURN(subscriber_,
                              BrokerConnection::Open(broker, {{FilterOf(result_topic), source_.qos}}, receive));
    broker.client_id += "-out";
    TIDEMILL_ASSIGN_OR_RETURN(publisher_, BrokerConnection::Open(broker));
    for (const Nanos deadline = SteadyTime() + kBrokerPatience; !subscriber_->ready() || !publisher_->ready();) {
      if (SteadyTime() > deadline) return Unreachable();
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
    return absl::OkStatus();
  }

  absl::Status Send(int count) override {
    for (int i = 0; i < count; ++i) {
      const Sample& sample = fleet_.Next();
      source_.format == &kProtobufFormat ? WriteProtobuf(sample) : WriteJson(sample);
      const BrokerConnection::Outgoing message{topics_[sent_++ % topics_.size()], payload_, source_.qos};
      if (publisher_->Publish({&message, 1}, kBrokerPatience) == 0) return Unreachable();
    }
    return absl::OkStatus();
  }

  absl::Status Finish() override {
    Close();
    return absl::OkStatus();
  }

 private:
  absl::Status Unreachable() const { return absl::UnavailableError("no answer from the MQTT broker at " + url_); }

  void Close() {
    if (publisher_) publisher_->Close();
    if (subscriber_) subscriber_->Close();
  }

  void WriteProtobuf(const Sample& sample) {
    batch_.clear_samples();
    ToProto(fleet_.schema(), sample, *batch_.add_samples());
    batch_.SerializeToString(&payload_);
  }

  template <typename T>
  void WriteList(const std::string& key, const std::vector<T>& values, size_t first, size_t stride) {
    AppendJsonKey(key, payload_);
    for (size_t i = first; i < values.size(); i += stride) {
      payload_ += i == first ? '[' : ',';
      AppendJsonNumber(std::round(values[i] * 1000) / 1000, payload_);
    }
    payload_ += ']';
  }

  void WriteJson(const Sample& sample) {
    const Schema& schema = fleet_.schema();
    const auto text = [&](const std::string& key, std::string_view value) {
      AppendJsonKey(key, payload_);
      AppendJsonString(value, payload_);
    };
    const auto number = [&](const std::string& key, double value) {
      AppendJsonKey(key, payload_);
      AppendJsonNumber(std::round(value * 1000) / 1000, payload_);
    };
    payload_ = "{";
    if (source_.device.size() == 1) text(source_.device[0], sample.device);
    if (!schema.kind().windows()) {
      for (size_t i = 0; i < sample.values.size(); ++i) number(schema.inputs[i], sample.values[i]);
    } else if (source_.window.empty()) {
      for (size_t i = 0; i < schema.inputs.size(); ++i)
        WriteList(schema.inputs[i], sample.values, i, schema.inputs.size());
    } else {
      WriteList(source_.window, sample.values, 0, 1);
    }
    if (!schema.text.empty()) text(schema.text, sample.text);
    if (!schema.tokens.empty()) WriteList(schema.tokens, sample.tokens, 0, 1);
    for (size_t i = 0; i < sample.categories.size(); ++i) text(schema.categories[i], sample.categories[i]);
    for (size_t i = 0; i < sample.label.size(); ++i) {
      if (schema.kind().label == LabelForm::kClass) {
        text(schema.labels[i], schema.classes[std::lround(sample.label[i])]);
      } else {
        number(schema.labels[i], sample.label[i]);
      }
    }
    payload_ += '}';
  }

  // The topic may also carry the results of other models and devices, and those retained from an earlier run.
  void Receive(const BrokerConnection::Message& message) {
    if (message.retained) return;
    const auto result = parser_.parse(message.payload.data(), message.payload.size());
    const auto field = [&](const char* key) {
      std::string_view text;
      return result[key].get(text) == simdjson::SUCCESS ? text : std::string_view();
    };
    const auto device = next_number_.find(ToAbsl(field("device")));
    if (device == next_number_.end() || field("model") != fleet_.schema().model) return;
    if (device->second >= simulation_.sent()) return;
    if (field("outcome") != "accepted") simulation_.OnRefused(field("outcome"), field("reason"));
    simulation_.OnAnswered(device->second, 1);
    device->second += topics_.size();
  }

  const SourceOptions source_;
  Fleet& fleet_;
  Simulation& simulation_;
  std::string url_;

  std::vector<std::string> topics_;  // by device
  uint64_t sent_ = 0;
  v1::SampleBatch batch_;
  std::string payload_;

  absl::flat_hash_map<std::string, uint64_t> next_number_;  // of the sample that a device's next result answers
  simdjson::dom::parser parser_;
  std::unique_ptr<BrokerConnection> subscriber_, publisher_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Link>> OpenMqttLink(const MqttOptions& broker, const SourceOptions& source,
                                                   const std::string& result_topic, Fleet& fleet,
                                                   Simulation& simulation) {
  TIDEMILL_RETURN_IF_ERROR(CheckImitable(source, result_topic));
  auto link = std::make_unique<MqttLink>(source, fleet, simulation);
  TIDEMILL_RETURN_IF_ERROR(link->Connect(broker, result_topic));
  return link;
}

}  // namespace tidemill::simulator
