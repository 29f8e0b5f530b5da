#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <climits>
#include <map>
#include <set>

#include "app/init/judge.h"
#include "app/init/names.h"
#include "transport/mqtt/subscriptions.h"

namespace tidemill {
namespace {

constexpr char kDeviceLevel[] = "{device}", kFieldLevel[] = "{field}", kRestLevel[] = "{device...}";

// Whether a topic's level says what kind of message it is, and so names no device and no field.
bool IsCommonWord(const std::string& level) {
  return IsOneOf(
      level,
      "binarysensor data device devices event events me number rpc rtl433 sensor sensors shellies stat state "
      "status switch tele telegraf telemetry up v1 v3 value zigbee2mqtt");
}

}  // namespace

TopicLevels::TopicLevels(const SurveyTable& table, const std::string& pattern)
    : share_(pattern.substr(0, pattern.size() - WithoutShare(pattern).size())) {
  Texts texts = absl::StrSplit(pattern.substr(share_.size()), '/');
  for (const SurveyTable::Row& row : table.rows()) {
    // {device...} is one level here.
    const int splits = texts.back() == kRestLevel ? static_cast<int>(texts.size()) - 1 : INT_MAX;
    topics_.push_back(absl::StrSplit(row.topic, absl::MaxSplits('/', splits)));
  }
  if (texts.back() == "#") {
    texts.pop_back();
    texts.resize(topics_.front().size(), "+");
  }
  for (Texts& topic : topics_) topic.resize(texts.size());
  for (size_t i = 0; i < texts.size(); ++i) {
    std::set<std::string> seen;
    for (const Texts& topic : topics_) seen.insert(topic[i]);
    Level& level = levels_.emplace_back(Level{texts[i], seen.size()});
    for (const std::string& word : seen) {
      level.common &= IsCommonWord(word);
      level.digits |= std::ranges::any_of(word, absl::ascii_isdigit);
      level.numbers &= std::ranges::all_of(word, absl::ascii_isdigit);
    }
  }
}

void TopicLevels::ChooseField(bool bare) {
  if (has_field()) return;
  std::vector<size_t> open;
  for (size_t i = 0; i < levels_.size(); ++i) {
    if (IsOpen(i)) open.push_back(i);
  }
  // In "plant/b7", with {"value": 81}, the last level is likelier the device.
  const auto varying = std::ranges::count_if(open, [&](size_t i) { return levels_[i].distinct > 1; });
  if (!bare && !has_device() && varying < 2 && open.size() < 3) return;
  // In "meter/power/1", the number is a channel.
  const auto last = std::find_if(open.rbegin(), open.rend(), [&](size_t i) { return !levels_[i].numbers; });
  if (last != open.rend()) levels_[*last].text = kFieldLevel;
  // A value on .../command is no reading.
  if (Level& end = levels_.back(); bare && end.text == "+" && end.common && end.distinct == 1) {
    end.text = topics_.front().back();
  }
}

bool TopicLevels::PartsInputs(size_t level, const std::vector<Texts>& inputs) const {
  const Texts devices = Devices();
  std::map<std::pair<std::string_view, std::string_view>, std::string_view> words;
  for (size_t row = 0; row < topics_.size(); ++row) {
    const std::string& word = topics_[row][level];
    for (const std::string& input : inputs[row]) {
      if (words.try_emplace({devices[row], input}, word).first->second != word) return true;
    }
  }
  return false;
}

void TopicLevels::ChooseDevice(const std::vector<Texts>& inputs) {
  const bool given = has_device();
  const auto follows_devices = [&](size_t i) { return i > 0 && topics_.front()[i - 1] == "devices"; };
  // A serial number that did not vary while listening may vary later.
  for (size_t i = 0; i < levels_.size() && !given; ++i) {
    if (IsOpen(i) && (levels_[i].distinct > 1 || levels_[i].digits || follows_devices(i)))
      levels_[i].text = kDeviceLevel;
  }
  // Of equals the last, as in site/room/device.
  for (size_t i = levels_.size(); i-- > 0 && !has_device();) {
    if (IsOpen(i)) levels_[i].text = kDeviceLevel;
  }
  for (size_t i = 0; i < levels_.size(); ++i) {
    if (levels_[i].text != "+") continue;
    if (PartsInputs(i, inputs)) {
      levels_[i].text = kDeviceLevel;
    } else if (IsOpen(i) && levels_[i].distinct == 1) {
      levels_[i].text = topics_.front()[i];  // or another word there would join the series that were heard
    }
  }
}

void TopicLevels::DropDevice(bool sure) {
  for (size_t i = 0; i < levels_.size(); ++i) {
    Level& level = levels_[i];
    if (level.text == kRestLevel) level.text = "#";
    if (level.text == kDeviceLevel) level.text = (sure && i > 0) || level.distinct > 1 ? "+" : topics_.front()[i];
  }
}

bool TopicLevels::has_device() const {
  return std::ranges::any_of(levels_, [](const Level& level) { return level.text.starts_with("{device"); });
}

bool TopicLevels::has_field() const {
  return std::ranges::any_of(levels_, [](const Level& level) { return level.text == kFieldLevel; });
}

Texts TopicLevels::Marked(std::string_view mark) const {
  Texts texts(topics_.size());
  for (size_t i = 0; i < levels_.size(); ++i) {
    if (!levels_[i].text.starts_with(mark)) continue;
    for (size_t row = 0; row < texts.size(); ++row) {
      absl::StrAppend(&texts[row], texts[row].empty() ? "" : "/", topics_[row][i]);
    }
  }
  return texts;
}

Texts TopicLevels::Devices() const { return Marked("{device"); }
Texts TopicLevels::Fields() const { return Marked(kFieldLevel); }

std::string TopicLevels::Pattern() const {
  return share_ + absl::StrJoin(levels_, "/", [](std::string* out, const Level& level) { *out += level.text; });
}

}  // namespace tidemill
