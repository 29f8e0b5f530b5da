#include "formats/sparkplug/node_table.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>

#include "base/utf8.h"

namespace tidemill::sparkplug {
namespace {

// The first byte of a record's key.
constexpr char kNodeRecord = 'n', kBirthRecord = 'b', kValuesRecord = 'v', kSeenRecord = 's';
// What a map and the allocator add to an entry.
constexpr size_t kEntryBytes = 160;

size_t NodeBytes(const std::string& key) { return kEntryBytes + sizeof(Node) + key.size(); }

size_t TextBytes(const std::vector<std::string>& texts) {
  size_t bytes = texts.capacity() * sizeof(std::string);
  for (const std::string& text : texts) bytes += text.capacity() < 16 ? 0 : text.capacity() + 16;
  return bytes;
}

void TransferNode(Archive& archive, Node& node) {
  archive.Within(node.next_seq, Node::kUnknown, UINT8_MAX);
  archive.Within(node.bd_seq, Node::kUnknown, UINT8_MAX);
  archive(node.dead);
  archive.Within(node.heard, 0, kNever);
}

}  // namespace

const Declared* Device::Find(uint64_t alias) const {
  const auto found = std::ranges::equal_range(declared, alias, {}, &Declared::alias);
  return born && found.size() == 1 ? &found.front() : nullptr;
}

NodeTable::NodeTable(std::string model, std::vector<uint64_t> columns)
    : model_(std::move(model)), paths_(std::move(columns)), ring_(kRememberedMessages) {
  for (int column = 0; column < paths_.size(); ++column) columns_[paths_[column]] = column;
}

int NodeTable::ColumnOf(uint64_t path) const {
  const auto found = columns_.find(path);
  return found == columns_.end() ? -1 : found->second;
}

Node& NodeTable::NodeOf(const std::string& key) {
  const auto [entry, is_new] = nodes_.try_emplace(key);
  if (is_new) bytes_ += NodeBytes(key);
  return entry->second;
}

Device& NodeTable::DeviceOf(Node& node, std::string_view name) {
  const auto found = node.devices.find(name);
  return found != node.devices.end() ? found->second : node.devices[std::string(name)];
}

const std::string& NodeTable::RecordKey(char kind, std::string_view key, std::string_view name) {
  return record_key_.assign(1, kind).append(key).append(1, '\0').append(name);
}

template <typename Transfer>
void NodeTable::Put(const std::string& record_key, Transfer transfer) {
  if (records_ == nullptr) return;
  record_.assign(1, static_cast<char>(kFormatVersion));
  Archive archive = Archive::Writing(record_);
  transfer(archive);
  records_->Put(record_key, record_);
  if (record_.capacity() > 65536) std::string().swap(record_);
}

void NodeTable::Index(Device& device) const {
  std::ranges::sort(device.declared, {}, &Declared::alias);
  device.types.clear();
  for (const Declared& metric : device.declared) {
    const int column = ColumnOf(metric.path);
    if (column < 0) continue;
    device.types.resize(paths_.size());
    device.types[column] = metric.type;
  }
}

void NodeTable::Count(std::string_view name, Device& device) {
  bytes_ -= device.bytes;
  device.bytes = kEntryBytes + sizeof(Device) + name.size() + device.declared.capacity() * sizeof(Declared) +
                 device.types.capacity() + TextBytes(device.values) + TextBytes(device.past);
  bytes_ += device.bytes;
}

void NodeTable::Declare(const std::string& key, std::string_view name, Device& device, std::vector<Declared> declared) {
  device.declared = std::move(declared);
  Index(device);
  Count(name, device);
  Put(RecordKey(kBirthRecord, key, name), [&](Archive& archive) { archive(device.declared); });
}

// Values are stored under their metrics' paths, since the model's columns may change.
void NodeTable::TransferValues(Archive& archive, Device& device) const {
  archive(device.newest, device.born, device.alive);
  const size_t count = archive.Count(device.values.size(), sizeof(uint64_t));
  for (size_t i = 0; i < count; ++i) {
    uint64_t path = archive.reading() ? 0 : paths_[i];
    std::string read;
    archive(path, archive.reading() ? read : device.values[i]);
    if (const int column = archive.reading() ? ColumnOf(path) : -1; column >= 0) {
      device.values.resize(paths_.size());
      device.values[column] = std::move(read);
    }
  }
}

void NodeTable::Changed(const std::string& key, std::string_view name, Device& device) {
  Count(name, device);
  Put(RecordKey(kValuesRecord, key, name), [&](Archive& archive) { TransferValues(archive, device); });
}

void NodeTable::Changed(const std::string& key, Node& node) {
  Put(RecordKey(kNodeRecord, key), [&](Archive& archive) { TransferNode(archive, node); });
}

void NodeTable::Erase(const std::string& key, std::string_view name, const Device& device) {
  bytes_ -= device.bytes;
  if (records_ == nullptr) return;
  for (const char kind : {kBirthRecord, kValuesRecord}) records_->Delete(RecordKey(kind, key, name));
}

void NodeTable::EndSession(const std::string& key, Node& node) {
  for (auto entry = node.devices.begin(); entry != node.devices.end();) {
    auto& [name, device] = *entry;
    if (!device.born && !device.alive) {
      Erase(key, name, device);
      entry = node.devices.erase(entry);
      continue;
    }
    device.born = false;
    device.values.clear();
    device.past.clear();
    Changed(key, name, device);
    ++entry;
  }
}

void NodeTable::Trim() {
  if (bytes_ <= most_bytes_) return;
  std::vector<decltype(nodes_)::iterator> order;
  order.reserve(nodes_.size());
  for (auto entry = nodes_.begin(); entry != nodes_.end(); ++entry) order.push_back(entry);
  std::ranges::sort(order, {}, [](const auto& entry) { return entry->second.heard; });
  // An eighth at once, so that the sorting is rare.
  size_t forgotten = 0;
  for (; forgotten < order.size() && bytes_ > most_bytes_ / 8 * 7; ++forgotten) {
    const auto& [key, node] = *order[forgotten];
    for (const auto& [name, device] : node.devices) Erase(key, name, device);
    if (records_ != nullptr) records_->Delete(RecordKey(kNodeRecord, key));
    bytes_ -= NodeBytes(key);
    nodes_.erase(order[forgotten]);
  }
  log_(Severity::kWarning, [&] {
    return absl::StrCat("model ", model_, " has no memory for more Sparkplug births, and forgot those of the ",
                        forgotten, " quietest nodes; raise max_memory, or narrow its topic");
  });
}

void NodeTable::NoteSeen(uint64_t message) {
  uint64_t& slot = ring_[seen_count_ % kRememberedMessages];
  seen_.erase(slot);
  seen_.insert(slot = message);
  PutSeen(seen_count_++);
}

void NodeTable::PutSeen(uint64_t number) {
  const size_t slot = number % kRememberedMessages;
  Put(RecordKey(kSeenRecord, std::to_string(slot)), [&](Archive& archive) { archive(number, ring_[slot]); });
}

void NodeTable::LoadSeen(Archive& archive) {
  uint64_t number = 0, message = 0;
  archive(number, message);
  if (!archive.ok()) return;
  seen_.insert(ring_[number % kRememberedMessages] = message);
  seen_count_ = std::max(seen_count_, number + 1);
}

void NodeTable::KeepIn(SessionRecords& records, size_t most_bytes) {
  records_ = &records;
  most_bytes_ = most_bytes;
}

bool NodeTable::Load(std::string_view key, std::string_view value) {
  const size_t end = key.find('\0');
  if (end == std::string_view::npos || end == 0 || !IsUtf8(key) || value.empty()) return false;
  const auto version = static_cast<uint8_t>(value.front());
  if (version > kFormatVersion) return false;
  Archive archive = Archive::Reading(value.substr(1), version);
  const std::string node_key(key.substr(1, end - 1));
  const std::string_view name = key.substr(end + 1);
  if (key.front() == kSeenRecord) {
    LoadSeen(archive);
  } else if (key.front() == kNodeRecord) {
    TransferNode(archive, NodeOf(node_key));
  } else if (key.front() == kValuesRecord) {
    Device& device = DeviceOf(NodeOf(node_key), name);
    device.values.clear();
    TransferValues(archive, device);
    Count(name, device);
  } else if (archive.Require(key.front() == kBirthRecord)) {
    Device& device = DeviceOf(NodeOf(node_key), name);
    device.declared.resize(archive.Count(0, 2 * sizeof(uint64_t)));
    archive.Each(device.declared);
    if (!archive.ok()) device.declared.clear();
    Index(device);
    Count(name, device);
  }
  return archive.ok();
}

void NodeTable::PutAll() {
  for (auto& [key, node] : nodes_) {
    Changed(key, node);
    for (auto& [name, device] : node.devices) {
      Declare(key, name, device, std::exchange(device.declared, {}));
      Changed(key, name, device);
    }
  }
  for (uint64_t left = std::min<uint64_t>(seen_count_, kRememberedMessages); left > 0; --left)
    PutSeen(seen_count_ - left);
}

}  // namespace tidemill::sparkplug
