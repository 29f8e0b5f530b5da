#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/archive.h"
#include "base/log.h"
#include "formats/messages/decoder_session.h"

namespace tidemill::sparkplug {

// One metric of a birth. All are kept, so that an input that is added to the model needs no new birth.
struct Declared {
  uint64_t alias = 0;
  uint64_t path = 0;  // PathOf its name
  uint8_t type = 0;

  void Transfer(Archive& archive) { archive(alias, path, type); }
};

// A device, or a node's own metrics. A column is a metric that the model reads.
struct Device {
  // Null if the birth has no metric with that alias, or several.
  const Declared* Find(uint64_t alias) const;

  std::vector<Declared> declared;  // in the order of their aliases
  std::vector<uint8_t> types;      // by column, from `declared`; empty if that has none of them
  // By column, or empty: the current values, and the historical ones that have come since the last current one.
  std::vector<std::string> values, past;
  Nanos newest = kNoTime;  // of its last sample
  bool born = false;       // in the node's present session, so that its aliases hold
  bool alive = false;      // it has given samples, and no death since
  size_t bytes = 0;        // as last counted
};

struct Node {
  static constexpr int kUnknown = -1;

  std::map<std::string, Device, std::less<>> devices;  // its own metrics are under ""
  int16_t next_seq = kUnknown;
  int16_t bd_seq = kUnknown;  // its lowest 8 bits
  bool dead = false;
  Nanos heard = 0;  // the WallTime of its last message
  // These are not stored.
  bool wants_birth = false;
  Nanos next_request = kNoTime;  // a SteadyTime
};

// What a decoder remembers of its nodes, within a bound, and how that is stored: see docs/internals/storage-format.md.
class NodeTable {
 public:
  // A broker sends no more messages again than it has in flight.
  static constexpr size_t kRememberedMessages = 16384;

  // `columns` has the PathOf each.
  NodeTable(std::string model, std::vector<uint64_t> columns);

  // -1 if the model does not read that metric.
  int ColumnOf(uint64_t path) const;

  // These make one that is new. It stays in place until it is erased, or until Trim.
  Node& NodeOf(const std::string& key);
  static Device& DeviceOf(Node& node, std::string_view name);

  // Each change ends with one of these.
  void Declare(const std::string& key, std::string_view name, Device& device, std::vector<Declared> declared);
  void Changed(const std::string& key, std::string_view name, Device& device);
  void Changed(const std::string& key, Node& node);
  // Voids the aliases and values of all its devices, and forgets those that had already left.
  void EndSession(const std::string& key, Node& node);
  // If it is over its bound, forgets the nodes that have been quiet for longest.
  void Trim();

  // By fingerprint, among the last messages.
  bool HasSeen(uint64_t message) const { return seen_.contains(message); }
  void NoteSeen(uint64_t message);

  // As those of DecoderSession.
  void KeepIn(SessionRecords& records, size_t most_bytes);
  bool Load(std::string_view key, std::string_view value);
  void PutAll();

 private:
  void Index(Device& device) const;
  void Count(std::string_view name, Device& device);
  void Erase(const std::string& key, std::string_view name, const Device& device);
  void TransferValues(Archive& archive, Device& device) const;
  void LoadSeen(Archive& archive);
  void PutSeen(uint64_t number);
  const std::string& RecordKey(char kind, std::string_view key, std::string_view name = {});
  template <typename Transfer>
  void Put(const std::string& record_key, Transfer transfer);

  const std::string model_;
  const std::vector<uint64_t> paths_;
  absl::flat_hash_map<uint64_t, int> columns_;
  std::map<std::string, Node> nodes_;
  size_t bytes_ = 0, most_bytes_ = size_t{256} << 20;

  absl::flat_hash_set<uint64_t> seen_;
  std::vector<uint64_t> ring_;  // the same, each at its number modulo kRememberedMessages
  uint64_t seen_count_ = 0;

  SessionRecords* records_ = nullptr;
  std::string record_key_, record_;
  LimitedLog log_{60 * kSecond};
};

}  // namespace tidemill::sparkplug
