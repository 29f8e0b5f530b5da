#include <absl/strings/str_replace.h>

#include <algorithm>
#include <cmath>
#include <iterator>

#include "app/init/names.h"
#include "app/init/survey.h"
#include "base/limits.h"
#include "formats/text/text.h"

namespace tidemill {
namespace {

constexpr size_t kMostPlaces = 16, kMostLists = 16;

size_t CountReadings(const std::vector<NamedText>& values) {
  return std::ranges::count_if(values, [](const NamedText& value) {
    return !std::isnan(ParseNumber(value.text)) && !IsHousekeeping(value.name) && !SuggestsTime(value.name);
  });
}

// Whether the entries differ only by their place, as the phases of a meter do: none has a name or a time.
bool GoByPlace(const Readings& entries) {
  const auto plain = [](const NamedText& value) {
    const double number = ParseNumber(value.text);
    const bool time = SuggestsTime(value.name) || (IsOneOf(value.name, "t") && number > 1e9);
    return !std::isnan(number) && !time && NamingOf(value.name) >= Naming::kUnknown;
  };
  return entries.size() <= kMostPlaces &&
         std::ranges::all_of(entries, [&](const auto& values) { return std::ranges::all_of(values, plain); });
}

std::string AsPointer(const std::string& name) {
  return name.starts_with('/') ? name : "/" + absl::StrReplaceAll(name, {{"~", "~0"}, {"/", "~1"}});
}

Readings EntriesOf(std::string_view text, const std::string& list) {
  const auto records = JsonRecords::Create({{.name = list, .list = true}}, {});
  return records->Read(text).value_or(0) == 1 ? ListJsonValues(records->record(0)[0]) : Readings();
}

// Such as the power of each of a plug's channels. Nothing if it is longer, or holds anything but numbers.
std::vector<NamedText> NumbersOf(std::string_view text, const std::string& list) {
  std::vector<Field> places;
  for (size_t place = 0; place <= kMostPlaces; ++place) places.push_back({absl::StrCat(AsPointer(list), "/", place)});
  const auto records = JsonRecords::Create(places, {});
  if (records->Read(text).value_or(0) != 1 || !records->record(0)[kMostPlaces].empty()) return {};
  std::vector<NamedText> numbers;
  for (size_t place = 0; place < kMostPlaces; ++place) {
    const std::string_view number = records->record(0)[place];
    if (number.empty()) continue;
    if (std::isnan(ParseNumber(number))) return {};
    numbers.push_back({places[place].name, std::string(number)});
  }
  return numbers;
}

}  // namespace

Readings ListJsonReadings(std::string_view text, std::string& list) {
  if (!text.starts_with('{')) return ListJsonValues(text);
  Readings whole = ListJsonValues(text, /*with_lists=*/true);
  if (whole.empty()) return whole;
  std::vector<NamedText>& beside = whole.front();
  Texts lists;
  std::erase_if(beside, [&](const NamedText& value) {
    const bool is_list = value.text == "[";
    // LoRaWAN's lists of the gateways that heard a message hold no readings.
    if (is_list && lists.size() < kMostLists && !IsOneOf(value.name, "rxmetadata rxinfo gateways")) {
      lists.push_back(value.name);
    }
    return is_list;
  });

  Readings chosen;
  for (const std::string& name : lists) {
    Readings entries = EntriesOf(text, name);
    size_t count = 0;
    for (const std::vector<NamedText>& values : entries) count += CountReadings(values);
    if (name != list && count == 0) {
      std::ranges::move(NumbersOf(text, name), std::back_inserter(beside));
    } else if (name != list && GoByPlace(entries)) {
      for (size_t place = 0; place < entries.size(); ++place) {
        for (NamedText& value : entries[place]) {
          beside.push_back({absl::StrCat(AsPointer(name), "/", place, AsPointer(value.name)), std::move(value.text)});
        }
      }
    } else if (name == list || (list.empty() && count > CountReadings(beside))) {
      list = name;
      chosen = std::move(entries);
    }
  }
  if (chosen.empty()) return whole;
  chosen.resize(std::min<size_t>(chosen.size(), kMaxBatchSamples));
  // What a reading lacks may stand beside the list. Of two values of one name, a table takes the later.
  if (beside.size() > kMostLists * kMostPlaces) beside.resize(kMostLists * kMostPlaces);
  for (std::vector<NamedText>& values : chosen) values.insert(values.begin(), beside.begin(), beside.end());
  return chosen;
}

}  // namespace tidemill
