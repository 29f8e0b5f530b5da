// Sparkplug B's payloads, as far as a model needs them.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.h"

namespace tidemill::sparkplug {

inline constexpr size_t kMaxMetrics = 131072;  // of one payload, with the members of its templates
inline constexpr uint64_t kNoAlias = UINT64_MAX;
// The text of a metric that is null or of a bad quality.
inline constexpr std::string_view kNoValue = "unavailable";

struct Metric {
  // Which field holds the value.
  enum class Form : uint8_t { kNone, kInt, kLong, kFloat, kDouble, kBoolean, kText, kTemplate, kOther };

  std::string_view name;   // empty if it has only an alias
  std::string_view bytes;  // of kText and kTemplate
  uint64_t bits = 0;       // of a number
  uint64_t alias = kNoAlias;
  Nanos time = kNoTime;
  int parent = -1;   // the index of the template that it is a member of, which comes before it
  uint8_t type = 0;  // the specification's code; 0 if it states none
  Form form = Form::kNone;
  bool historical = false;
  bool unavailable = false;  // null, or of a quality other than good
};

// One message. Its metrics point into the bytes that were read, or into this object, which therefore stays in place.
class Payload {
 public:
  Payload() = default;
  Payload(const Payload&) = delete;
  Payload& operator=(const Payload&) = delete;

  // Unpacks one that is compressed, and leaves out the members of templates' definitions.
  absl::Status Read(std::string_view bytes);
  // Ends the use of what was read, and frees the memory that a large one took.
  void Release();

  Nanos time() const { return time_; }
  std::optional<uint8_t> seq() const { return seq_; }
  // The number of the node's session, in its birth and its death.
  std::optional<uint64_t> bd_seq() const;
  const std::vector<Metric>& metrics() const { return metrics_; }

 private:
  absl::Status ReadPlain(std::string_view bytes, std::optional<std::string_view>& compressed);
  absl::Status AddMetric(std::string_view bytes, int parent, int depth);
  absl::Status AddMembers(int parent, int depth);

  Nanos time_ = kNoTime;
  std::optional<uint8_t> seq_;
  std::vector<Metric> metrics_;
  std::string inflated_;
};

// Writes the value as RecordMapper reads it. `type` is the metric's own, or else its birth's. False if that is 0 and
// the value is a whole number that may be negative.
bool WriteValue(const Metric& metric, uint8_t type, std::string& text);

// Stands for a metric's name. A member of a template, whose `parent` is the template's, has that of "template/member".
uint64_t PathOf(std::string_view name, uint64_t parent = 0);

// The payload of an NCMD that asks a node for its births.
std::string RebirthCommand(Nanos now);

// The names of a birth's metrics that are numbers or truth values, apart from the protocol's own and the properties.
absl::StatusOr<std::vector<std::string>> NumericMetrics(std::string_view birth);

}  // namespace tidemill::sparkplug
