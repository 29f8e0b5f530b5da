#include <absl/strings/str_cat.h>

#include <algorithm>
#include <atomic>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/log.h"
#include "base/random.h"
#include "base/status.h"
#include "formats/mapping/topic.h"
#include "formats/messages/decoder_session.h"
#include "formats/messages/message_decoder.h"
#include "formats/sparkplug/address.h"
#include "formats/sparkplug/node_table.h"
#include "formats/sparkplug/payload.h"
#include "formats/sparkplug/sample_maker.h"

namespace tidemill::sparkplug {
namespace {

// A node is asked for its births at most this often. All nodes together are asked so many times a second.
constexpr Nanos kRebirthPause = 60 * kSecond;
constexpr int kRebirthsPerSecond = 20;

// Follows each node's session: its births, the run of its messages' numbers, and its death.
class SparkplugDecoder final : public MessageDecoder, private DecoderSession {
 public:
  SparkplugDecoder(const Schema& schema, const SourceOptions& source)
      : model_(schema.model),
        most_samples_(MaxReadings(schema)),
        rebirth_(source.rebirth),
        wanted_(TopicPattern::Parse(source.topic.empty() ? kAllTopics : source.topic).value()),
        topic_(WholeNodes(source.topic.empty() ? kAllTopics : source.topic).value()),
        maker_(schema, source),
        table_(schema.model, maker_.Columns()) {}

  void Decode(const MessageTopic& topic, std::string_view payload, Reusable<Sample>& samples) override {
    asking_.clear();
    dying_.clear();
    const std::optional<Address> address = Address::Parse(topic.name);
    if (!address) {
      return AddProblem("", "the topic " + Quoted(topic.name) + " is not spBv1.0/GROUP/TYPE/NODE[/DEVICE]", samples);
    }
    if (address->kind == Address::Kind::kForOthers) return;
    WriteNodeKey(*address, key_);
    const bool wanted = FindName(topic.name, address->device);
    if (const absl::Status read = payload_.Read(payload); !read.ok()) {
      if (wanted || address->device.empty()) AddProblem(name_, Message(read), samples);
      if (address->kind == Address::Kind::kBirth) LoseBirth(address->device);
    } else if (!IsRepeat(*address, StableHash(payload, StableHash(topic.name)))) {
      Follow(*address, wanted, samples);
    }
    payload_.Release();
    table_.Trim();
  }

  DecoderSession* session() override { return this; }

 private:
  const std::string& topic() const override { return topic_; }
  void KeepIn(SessionRecords& records, size_t most_bytes) override { table_.KeepIn(records, most_bytes); }
  bool Load(std::string_view key, std::string_view value) override { return table_.Load(key, value); }
  void PutAll() override { table_.PutAll(); }
  uint64_t gaps() const override { return gaps_; }

  bool More(Reusable<Sample>& samples) override {
    const size_t count = std::min(dying_.size(), most_samples_);
    for (size_t i = 0; i < count; ++i, dying_.pop_back())
      maker_.AddDeath(dying_.back().first, dying_.back().second, samples);
    return count > 0;
  }

  // One that has to wait is made after the node's next message.
  std::optional<Request> TakeRequest(Nanos now) override {
    if (asking_.empty()) return std::nullopt;
    Node& node = table_.NodeOf(asking_);
    const Nanos turn = std::max(next_turn_, now - kSecond) + kSecond / kRebirthsPerSecond;
    if (now < node.next_request || turn > now) return std::nullopt;
    next_turn_ = turn;
    node.next_request = now + kRebirthPause;
    node.wants_birth = false;
    return Request{TopicOf(std::exchange(asking_, {}), "NCMD"), RebirthCommand(WallTime())};
  }

  // Sets `name_`. False if the source's topic leaves the device out.
  bool FindName(std::string_view topic, std::string_view device) {
    const auto named = wanted_.Match(topic);
    name_ = named ? *named : "";
    if (name_.empty()) WriteName(key_, device, name_);
    return named.has_value();
  }

  // A broker sends again what it has not seen acknowledged. Read a second time, such a message would void later births
  // and bring back old values. Without a timestamp a message may well be like an earlier one, and so may any will.
  bool IsRepeat(const Address& address, uint64_t fingerprint) {
    const bool will = address.kind == Address::Kind::kDeath && address.device.empty();
    const bool seen = table_.HasSeen(fingerprint);
    if (!seen && (will || payload_.time() != kNoTime)) table_.NoteSeen(fingerprint);
    repeating_ = seen && (repeating_ || !will);
    return repeating_;
  }

  // The aliases of the birth before may now mean other metrics.
  void LoseBirth(std::string_view device) {
    Node& node = table_.NodeOf(key_);
    if (device.empty()) {
      table_.EndSession(key_, node);
    } else if (const auto found = node.devices.find(device); found != node.devices.end()) {
      found->second.born = false;
      table_.Changed(key_, device, found->second);
    }
  }

  void Follow(const Address& address, bool wanted, Reusable<Sample>& samples) {
    Node& node = table_.NodeOf(key_);
    const bool own = address.device.empty();
    if (own && address.kind == Address::Kind::kDeath) {
      EndNode(node);
      More(samples);
      return;
    }
    if (own && address.kind == Address::Kind::kBirth) {
      BeginNode(node);
    } else {
      CheckNumber(node);
    }
    node.dead = false;
    node.next_seq = static_cast<int16_t>(payload_.seq() ? (*payload_.seq() + 1) % 256 : Node::kUnknown);
    node.heard = WallTime();
    if (wanted && address.kind != Address::Kind::kRecord) ReadDevice(address, node, samples);
    table_.Changed(key_, node);
    if (rebirth_ && node.wants_birth) asking_ = key_;
  }

  void BeginNode(Node& node) {
    table_.EndSession(key_, node);
    const std::optional<uint64_t> session = payload_.bd_seq();
    node.bd_seq = static_cast<int16_t>(session ? static_cast<int>(*session % 256) : Node::kUnknown);
    node.wants_birth = false;
  }

  // If a node's numbers run on after its death, the will was most likely an earlier session's, and its births hold.
  void CheckNumber(Node& node) {
    node.wants_birth |= node.dead;
    const std::optional<uint8_t> seq = payload_.seq();
    if (!seq || node.next_seq == Node::kUnknown || *seq == node.next_seq) return;
    ++gaps_;
    gap_log_(Severity::kWarning, [&] {
      return absl::StrCat("model ", model_, " missed messages of the Sparkplug node ", Quoted(key_), ": seq is ", *seq,
                          " where ", node.next_seq, " was due, so some of its values may be out of date",
                          rebirth_ ? "" : "; set rebirth = true to ask for them all");
    });
    if (node.dead) table_.EndSession(key_, node);
    node.bd_seq = Node::kUnknown;  // a birth may be among those that were missed
    node.wants_birth = true;
  }

  void ReadDevice(const Address& address, Node& node, Reusable<Sample>& samples) {
    Device& device = NodeTable::DeviceOf(node, address.device);
    const bool birth = address.kind == Address::Kind::kBirth;
    if (address.kind != Address::Kind::kData) {
      device.values.clear();
      device.past.clear();
    }
    if (birth) {
      table_.Declare(key_, address.device, device, SampleMaker::DeclaredIn(payload_));
      device.born = true;
    }
    if (address.kind == Address::Kind::kDeath) {
      EndDevice(device, payload_.time());
      More(samples);
    } else {
      maker_.Read(table_, payload_, birth, name_, device, samples);
      // Without a birth, the metrics that never change would stay unknown.
      node.wants_birth |= !birth && (maker_.lacked_birth() || (!device.born && device.alive));
    }
    table_.Changed(key_, address.device, device);
  }

  // Of the device that `name_` names.
  void EndDevice(Device& device, Nanos time) {
    if (!std::exchange(device.alive, false)) return;
    if (time != kNoTime) device.newest = time = std::max(time, device.newest);
    dying_.emplace_back(name_, time);
  }

  // A will may come after the next session's birth. Some nodes that leave of their own accord give the number of the
  // session to come, which cannot be such a will.
  bool EndsThisSession(const Node& node) const {
    const std::optional<uint64_t> session = payload_.bd_seq();
    return !session || node.bd_seq == Node::kUnknown || (*session - node.bd_seq) % 256 <= 1;
  }

  // A will was written when the node connected, so its timestamp is of no use. The model dates it by its arrival.
  void EndNode(Node& node) {
    if (node.dead || !EndsThisSession(node)) return;
    node.dead = true;
    for (auto& [id, device] : node.devices) {
      if (!device.alive || !FindName(TopicOf(key_, id.empty() ? "NDEATH" : "DDEATH", id), id)) continue;
      EndDevice(device, kNoTime);
      table_.Changed(key_, id, device);
    }
    table_.Changed(key_, node);
  }

  const std::string model_;
  const size_t most_samples_;
  const bool rebirth_;
  const TopicPattern wanted_;
  const std::string topic_;
  SampleMaker maker_;
  NodeTable table_;
  std::atomic<uint64_t> gaps_ = 0;
  LimitedLog gap_log_;
  Nanos next_turn_ = kNoTime;  // for a request

  // Of the last message.
  Payload payload_;
  std::string key_, name_;
  std::string asking_;                                // the key of its node, if that should be asked for its births
  std::vector<std::pair<std::string, Nanos>> dying_;  // devices whose deaths are still to be added
  bool repeating_ = false;
};

}  // namespace
}  // namespace tidemill::sparkplug

namespace tidemill {

constinit const MessageFormat kSparkplugFormat{
    .name = "sparkplug", .make_decoder = ConstructDecoder<sparkplug::SparkplugDecoder>, .sessions = true};

}  // namespace tidemill
