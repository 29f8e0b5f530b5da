#include "formats/mapping/topic.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "base/limits.h"
#include "base/log.h"
#include "base/status.h"
#include "formats/text/text.h"

namespace tidemill {
namespace {

constexpr size_t kMaxTopicBytes = 4096;
constexpr size_t kMaxLevels = 128;  // Mosquitto disconnects a client at 200
constexpr std::string_view kDevice = "{device}";
constexpr size_t kNone = std::string_view::npos;

// The bytes of the first character of `text`, or 0 if MQTT forbids it or lets a broker refuse it: invalid UTF-8,
// control characters and non-characters.
size_t AllowedLength(std::string_view text) {
  const unsigned char lead = text.front();
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7f;
  const size_t length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  if (!IsUtf8(text.substr(0, length))) return 0;
  uint32_t code = lead & (0x7f >> length);
  for (size_t i = 1; i < length; ++i) code = code << 6 | (text[i] & 0x3f);
  return code < 0xa0 || (code >= 0xfdd0 && code <= 0xfdef) || (code & 0xfffe) == 0xfffe ? 0 : length;
}

void AppendEncoded(std::string_view device, std::string& topic) {
  device = device.empty() ? "default" : device.substr(0, kMaxNameBytes);
  for (size_t at = 0; at < device.size();) {
    const unsigned char byte = device[at];
    const bool special = byte == '/' || byte == '+' || byte == '#' || byte == '%' || (byte == '$' && at == 0);
    const size_t length = special ? 0 : AllowedLength(device.substr(at));
    if (length > 0) {
      topic.append(device, at, length);
    } else {
      topic += {'%', "0123456789ABCDEF"[byte >> 4], "0123456789ABCDEF"[byte & 15]};
    }
    at += std::max<size_t>(length, 1);
  }
}

std::string Decoded(std::string_view encoded) {
  std::string device;
  for (size_t at = 0; at < encoded.size(); ++at) {
    if (encoded[at] == '%') {
      device += absl::HexStringToBytes(ToAbsl(encoded.substr(at + 1, 2)));
      at += 2;
    } else {
      device += encoded[at];
    }
  }
  return device;
}

absl::Status Refuse(std::string_view topic, const char* why) {
  return absl::InvalidArgumentError(absl::StrCat("the topic ", Quoted(topic), " ", why));
}

absl::Status CheckText(std::string_view topic) {
  if (topic.empty()) return Refuse(topic, "is empty");
  if (topic.size() > kMaxTopicBytes || std::ranges::count(topic, '/') >= kMaxLevels) {
    return Refuse(topic, "has more than 4096 bytes or 128 levels");
  }
  for (size_t at = 0, length = 0; at < topic.size(); at += length) {
    length = AllowedLength(topic.substr(at));
    if (length == 0) return Refuse(topic, "holds a character that MQTT forbids");
  }
  return absl::OkStatus();
}

// `topic` must have those `levels`. With `with_rest`, the last of them runs to its end.
std::string_view JoinLevels(std::string_view topic, const std::vector<int>& levels, bool with_rest,
                            std::string& joined) {
  joined.clear();
  int reached = 0;
  for (const int level : levels) {
    for (; reached < level; ++reached) topic.remove_prefix(topic.find('/') + 1);
    const std::string_view text = with_rest && level == levels.back() ? topic : topic.substr(0, topic.find('/'));
    if (levels.size() == 1) return text;
    if (level != levels.front()) joined += '/';
    joined += text;
  }
  return joined;
}

}  // namespace

absl::StatusOr<TopicPattern> TopicPattern::Parse(std::string_view text) {
  TIDEMILL_RETURN_IF_ERROR(CheckText(text));
  TopicPattern pattern;
  std::vector<std::string> levels = absl::StrSplit(ToAbsl(text), '/');
  if (levels.front() == "$share") {
    if (levels.size() < 3 || levels[1].empty() || levels[1].find_first_of("+#{}") != kNone) {
      return Refuse(text, "must have the form $share/GROUP/TOPIC");
    }
    pattern.filter_ = absl::StrCat("$share/", levels[1], "/");
    levels.erase(levels.begin(), levels.begin() + 2);
  }
  for (const std::string& level : levels) {
    const bool rest = level == "{device...}";
    if ((rest || level == "#") && &level != &levels.back()) return Refuse(text, "may have # or {device...} only last");
    if (rest || level == kDevice) {
      pattern.device_levels_.push_back(static_cast<int>(pattern.levels_.size()));
      pattern.device_takes_rest_ = rest;
      pattern.levels_.emplace_back("+");
      if (rest) pattern.levels_.emplace_back("#");
    } else if (level == "{field}") {
      pattern.field_levels_.push_back(static_cast<int>(pattern.levels_.size()));
      pattern.levels_.emplace_back("+");
    } else if (level == "+" || level == "#" || level.find_first_of("+#{}") == kNone) {
      pattern.levels_.push_back(level);
    } else {
      return Refuse(text, "may have only {device}, {device...}, {field}, + and # for wildcards, each as a whole level");
    }
  }
  pattern.filter_ += absl::StrJoin(pattern.levels_, "/");
  return pattern;
}

std::optional<std::string_view> TopicPattern::Match(std::string_view topic) const {
  // MQTT hides topics that start with $ from a leading wildcard.
  if (topic.starts_with('$') && !levels_.front().starts_with('$')) return std::nullopt;
  const auto device = [&] { return JoinLevels(topic, device_levels_, device_takes_rest_, device_); };
  size_t at = 0;  // of the topic's next level; past its end once there is none
  for (int i = 0; i < levels_.size(); ++i) {
    if (levels_[i] == "#") return device();
    if (at > topic.size()) return std::nullopt;
    const std::string_view rest = topic.substr(at), level = rest.substr(0, rest.find('/'));
    if (levels_[i] != "+" && levels_[i] != level) return std::nullopt;
    at += level.size() + 1;
  }
  return at > topic.size() ? std::optional(device()) : std::nullopt;
}

std::string_view TopicPattern::FieldOf(std::string_view topic) const {
  return JoinLevels(topic, field_levels_, /*with_rest=*/false, field_);
}

absl::StatusOr<TopicTemplate> TopicTemplate::Parse(std::string_view text) {
  TIDEMILL_RETURN_IF_ERROR(CheckText(text));
  TopicTemplate made;
  const size_t at = text.find(kDevice);
  made.has_device_ = at != kNone;
  made.before_ = text.substr(0, at);
  if (made.has_device_) made.after_ = text.substr(at + kDevice.size());
  if ((made.before_ + made.after_).find_first_of("+#{}") != kNone) {
    return Refuse(text, "is published to, so it may hold {device} once and no other wildcard");
  }
  return made;
}

void TopicTemplate::Render(std::string_view device, std::string& topic) const {
  topic = before_;
  if (has_device_) AppendEncoded(device, topic);
  topic += after_;
}

bool TopicTemplate::CanMatch(const TopicPattern& pattern) const {
  // The name affects one level. If the pattern has a wildcard there, any name will do; if it has text, only the name
  // that spells it.
  std::string device;
  if (const size_t index = std::ranges::count(before_, '/'); index < pattern.levels_.size()) {
    const std::string_view level = pattern.levels_[index];
    const size_t prefix = before_.size() - (before_.rfind('/') + 1), suffix = std::min(after_.find('/'), after_.size());
    if (level.size() > prefix + suffix) device = Decoded(level.substr(prefix, level.size() - prefix - suffix));
  }
  std::string topic;
  Render(device, topic);
  return pattern.Match(topic).has_value();
}

}  // namespace tidemill
