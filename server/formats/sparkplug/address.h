// Sparkplug B's topics: spBv1.0/GROUP/TYPE/NODE[/DEVICE], perhaps after the levels that a bridge adds.
#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <string>
#include <string_view>

namespace tidemill::sparkplug {

inline constexpr char kAllTopics[] = "spBv1.0/#";

struct Address {
  // kRecord is a vendor's kind of message, which is numbered with the others. kForOthers is a command or a state.
  enum class Kind { kBirth, kData, kDeath, kRecord, kForOthers };

  // Nothing if it is no topic of Sparkplug's.
  static std::optional<Address> Parse(std::string_view topic);

  Kind kind = Kind::kForOthers;
  std::string_view group;  // with the levels before it
  std::string_view node;
  std::string_view device;  // empty for the node's own
};

// A node's key is its topic without the type: spBv1.0/GROUP/NODE.
void WriteNodeKey(const Address& address, std::string& key);
std::string TopicOf(std::string_view node_key, std::string_view type, std::string_view device = {});
// GROUP/NODE[/DEVICE].
void WriteName(std::string_view node_key, std::string_view device, std::string& name);

// The pattern of all messages of the nodes that the source's `pattern` reads from, since their births, their deaths and
// the run of their numbers are needed whichever devices are wanted. An error says why `pattern` will not do.
absl::StatusOr<std::string> WholeNodes(std::string_view pattern);

}  // namespace tidemill::sparkplug
