#include "transport/routing/availability.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <array>
#include <string>

#include "base/utf8.h"
#include "formats/mapping/json_records.h"
#include "formats/text/text.h"

namespace tidemill {
namespace {

constexpr size_t kLongestAvailability = 4096;  // bytes
constexpr auto kGoneWords =
    std::to_array<std::string_view>({"offline", "false", "0", "unavailable", "disconnected", "lost"});
// An empty payload only clears what the broker retains.
constexpr auto kPresentWords =
    std::to_array<std::string_view>({"online", "true", "1", "available", "connected", "ready", ""});

// The payload itself, or an object's "state" or "status", in lower case.
std::string AvailabilityWord(std::string_view payload) {
  if (payload.size() > kLongestAvailability || !IsUtf8(payload)) return "?";
  std::string word(Trimmed(payload));
  if (word.starts_with('{')) {
    for (const auto& object : ListJsonValues(std::string(word))) {
      for (const auto& [name, text] : object) {
        if (name == "state" || name == "status") word = text;
      }
    }
  }
  absl::AsciiStrToLower(&word);
  return word;
}

}  // namespace

void ReadAvailability(const Schema& schema, std::string_view device, std::string_view payload, Nanos arrival,
                      Reusable<Sample>& samples) {
  const std::string word = AvailabilityWord(payload);
  if (std::ranges::count(kPresentWords, word) > 0) return;
  Sample& sample = samples.Add();
  sample.arrival = arrival;
  if (!IsUtf8(device)) {
    sample.problem = "the topic is not UTF-8";
    return;
  }
  sample.device = device;
  sample.values.assign(schema.inputs.size(), kUnavailable);
  sample.categories.resize(schema.categories.size());
  if (std::ranges::count(kGoneWords, word) == 0)
    sample.problem =
        R"(a message on availability_topic must say online or offline, or true or false, alone or as its "state")";
}

}  // namespace tidemill
