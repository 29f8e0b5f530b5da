#pragma once

#include <absl/status/statusor.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tidemill {

// The topics that a model reads, such as "plant/+/{device}/data". It may hold {device}, {device...}, {field}, + and #.
// Several levels of the device, or of the field, are joined with "/". One thread at a time may use it.
class TopicPattern {
 public:
  static absl::StatusOr<TopicPattern> Parse(std::string_view text);

  // What to subscribe to.
  const std::string& filter() const { return filter_; }
  // Nothing if `topic` does not match. Otherwise the part of it that names the device, empty if the pattern has none.
  // It holds until the next call, as does the answer of FieldOf.
  std::optional<std::string_view> Match(std::string_view topic) const;
  // The part of a matching topic that {field} stands for; empty if the pattern has none.
  std::string_view FieldOf(std::string_view topic) const;

 private:
  friend class TopicTemplate;

  std::string filter_;
  std::vector<std::string> levels_;  // of the filter, after any "$share/GROUP/"
  std::vector<int> device_levels_, field_levels_;
  bool device_takes_rest_ = false;
  mutable std::string device_, field_;  // of several levels
};

// The topics that a model writes, such as "tidemill/boiler/{device}".
class TopicTemplate {
 public:
  static absl::StatusOr<TopicTemplate> Parse(std::string_view text);

  // Whatever the device is called, the topic is one that a broker accepts, with no wildcard. The name stays within
  // its level: / + # %, a leading $ and whatever MQTT forbids are percent-encoded. An empty name is "default".
  void Render(std::string_view device, std::string& topic) const;
  // Whether the topic of some device matches `pattern`.
  bool CanMatch(const TopicPattern& pattern) const;

 private:
  std::string before_, after_;  // the text around {device}
  bool has_device_ = false;
};

}  // namespace tidemill
