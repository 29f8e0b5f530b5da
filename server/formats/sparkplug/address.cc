#include "formats/sparkplug/address.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "base/limits.h"
#include "base/status.h"
#include "base/utf8.h"

namespace tidemill::sparkplug {
namespace {

constexpr std::string_view kNamespace = "spBv1.0/";

// Where the group begins, or npos.
size_t FindGroup(std::string_view topic) {
  if (topic.starts_with(kNamespace)) return kNamespace.size();
  const size_t at = topic.find("/spBv1.0/");
  return at == std::string_view::npos ? at : at + 1 + kNamespace.size();
}

std::string_view TakeLevel(std::string_view& rest) {
  const std::string_view level = rest.substr(0, rest.find('/'));
  rest.remove_prefix(std::min(rest.size(), level.size() + 1));
  return level;
}

}  // namespace

std::optional<Address> Address::Parse(std::string_view topic) {
  constexpr std::array<std::pair<std::string_view, Kind>, 5> kKinds = {{{"DATA", Kind::kData},
                                                                        {"BIRTH", Kind::kBirth},
                                                                        {"DEATH", Kind::kDeath},
                                                                        {"RECORD", Kind::kRecord},
                                                                        {"CMD", Kind::kForOthers}}};
  const size_t start = FindGroup(topic);
  if (start == std::string_view::npos || topic.size() > 4 * kMaxNameBytes || !IsUtf8(topic)) return std::nullopt;
  std::string_view rest = topic.substr(start);
  const std::string_view group = TakeLevel(rest), type = TakeLevel(rest), node = TakeLevel(rest);
  if (group == "STATE" && node.empty()) return Address{};
  if (group.empty() || node.empty() || !type.starts_with(rest.empty() ? 'N' : 'D')) return std::nullopt;
  for (const auto& [name, kind] : kKinds) {
    if (type.substr(1) == name) return Address{kind, topic.substr(0, start + group.size()), node, rest};
  }
  return std::nullopt;
}

void WriteNodeKey(const Address& address, std::string& key) {
  key.assign(address.group).append("/").append(address.node);
}

std::string TopicOf(std::string_view node_key, std::string_view type, std::string_view device) {
  const size_t node = node_key.rfind('/') + 1;
  std::string topic(node_key.substr(0, node));
  topic.append(type).append("/").append(node_key.substr(node));
  if (!device.empty()) topic.append("/").append(device);
  return topic;
}

void WriteName(std::string_view node_key, std::string_view device, std::string& name) {
  name = node_key.substr(std::min(FindGroup(node_key), node_key.size()));
  if (!device.empty()) name.append("/").append(device);
}

absl::StatusOr<std::string> WholeNodes(std::string_view pattern) {
  if (pattern.starts_with("$share/")) {
    return absl::InvalidArgumentError(
        "cannot be a shared subscription, since a Sparkplug node's data can be read only with its births");
  }
  const size_t start = FindGroup(pattern);
  std::vector<std::string> levels = absl::StrSplit(ToAbsl(pattern.substr(std::min(start, pattern.size()))), '/');
  const bool open_ended = levels.back() == "#";
  if (open_ended) levels.back() = "+";
  if (start == std::string_view::npos || (!open_ended && levels.size() < 3) || levels.size() > 4 + open_ended) {
    return absl::InvalidArgumentError(
        R"(must have the levels spBv1.0/GROUP/TYPE/NODE/DEVICE, as in "spBv1.0/plant/#" or "spBv1.0/+/+/+/{device}")");
  }
  levels.resize(3, "+");
  if (levels[1] != "+") {
    return absl::InvalidArgumentError(
        R"(must have + for the type of message, as in "spBv1.0/plant/+/edge1/#", since births and deaths are needed too)");
  }
  if (levels[2] == "{device...}") levels[2] = "+";
  return std::string(pattern.substr(0, start)) + absl::StrJoin(levels, "/") + "/#";
}

}  // namespace tidemill::sparkplug
