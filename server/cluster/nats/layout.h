// Where things are in NATS. Workers of different releases must agree on all of it.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "formats/source_options.h"

namespace tidemill::cluster {

// Which partition a device belongs to: as NATS's own partition() has it for the device's level of a subject.
struct Placement {
  int Of(std::string_view device) const;
  // Values known ahead for the whole fleet have a stream that every worker reads. It is numbered as one more partition.
  int OfKnown(std::string_view device) const { return device.empty() ? partitions : Of(device); }

  int partitions = 1;
  // Whether a dot counts as the "//" that NATS writes for it. Not in a cluster that was set up before it did.
  bool dots_as_nats = true;
  // Whether a "/" parts the levels of a name, which NATS runs together. Only if JoinsLevels, since it moves devices.
  bool levels = false;
};

template <bool kLevels>
int PartitionOf(std::string_view device, int partitions) {
  return Placement{.partitions = partitions, .levels = kLevels}.Of(device);
}

// Whether any of a model's topics names the device by several levels.
inline bool JoinsLevels(const SourceOptions& source) {
  const auto several = [](const std::string& topic) { return topic.find("{device") != topic.rfind("{device"); };
  return several(source.topic) || several(source.label_topic) || several(source.ahead_topic) ||
         several(source.availability_topic);
}

// The worker that should own each partition. Their shares differ by one at most, and from one count to the next only
// the last worker's partitions move.
std::vector<int> OwnersAmong(int workers, int partitions);

// One model's streams and subjects.
class Names {
 public:
  Names(const std::string& cluster, const std::string& model, int partitions)
      : stream_(cluster + "_" + model + "_"),
        subject_("$TIDEMILL." + cluster + "." + model + "."),
        partitions_(partitions) {}

  // `part` is "roster", "copies", "weights", "incidents", "fleet" or a partition's number.
  std::string Stream(const std::string& part) const { return stream_ + part; }
  std::string Stream(int partition) const { return Stream(Partition(partition)); }
  std::string Partition(int partition) const { return partition == partitions_ ? "fleet" : std::to_string(partition); }
  std::string Subject(const std::string& rest) const { return subject_ + rest; }
  // Into a partition's stream.
  std::string In(int partition, const std::string& rest) const {
    return Subject("in." + Partition(partition) + "." + rest);
  }
  // To one process.
  std::string To(uint64_t session, const std::string& rest) const {
    return Subject("to." + std::to_string(session) + "." + rest);
  }

 private:
  std::string stream_, subject_;
  int partitions_;
};

// What NATS's MQTT listener keeps messages of QoS 1 and 2 in, and the header that gives their QoS.
inline constexpr const char* kMqttStream = "$MQTT_msgs";
inline constexpr const char* kMqttPrefix = "$MQTT.msgs.";
inline constexpr const char* kMqttQosHeader = "Nmqtt-Pub";

// As that listener converts them. What nats-server 2.9 would refuse in a topic, such as a dot, is percent-encoded.
std::string SubjectOfTopic(std::string_view topic);
std::string TopicOfSubject(std::string_view subject);

struct ModelTopics {
  std::string model;
  SourceOptions source;
  OutputOptions output;
};

inline bool NamesDevice(const std::string& topic) { return topic.find("{device") != std::string::npos; }

// Whether the MQTT messages of QoS 1 that are for the model's partitions go through a Relay.
inline bool Relays(const SourceOptions& source) {
  return source.qos > 0 && (!source.topic.empty() || !source.label_topic.empty() ||
                            !source.availability_topic.empty() || NamesDevice(source.ahead_topic));
}

struct SubjectMapping {
  std::string from, to;
};

// What sends the models' topics to their partitions. InvalidArgument names a topic that a cluster cannot serve.
absl::StatusOr<std::vector<SubjectMapping>> MappingsFor(const std::string& cluster, int partitions,
                                                        const std::vector<ModelTopics>& models);

}  // namespace tidemill::cluster
