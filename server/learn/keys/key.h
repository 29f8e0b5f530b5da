// The description of one configuration key of a model. A function such as VisitLearnerKeys has an entry for each member
// of an options struct. Reading a file, setting defaults and checking limits are each a visit to those entries.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "base/clock.h"
#include "base/model_kind.h"

namespace tidemill::keys {

// Such as "15m". Its range is in seconds, and its default in nanoseconds.
struct Duration {
  Nanos* value;
};
// Such as "500MB".
struct Bytes {
  uint64_t* value;
};
// A string that may be left out, but not written empty.
struct NonEmpty {
  std::string* value;
};
// A list of names, or a number of them up to `most`, which are then "0", "1" and so on.
struct NamesOrCount {
  std::vector<std::string>* value;
  int most;
};
// A number of steps. If `period` is positive, a length of time that is a whole number of periods will do too.
struct Steps {
  int* value;
  Nanos period;
};
// A number of samples, or a length of time.
struct SamplesOrTime {
  int* samples;
  Nanos* time;
};
// A table whose keys the user chooses, with a number for each, or with a table of `min` and `max`.
using NumberTable = std::map<std::string, double>*;
struct RangeTable {
  std::function<void(const std::string& key, std::optional<double> min, std::optional<double> max)> set;
};
// One of `names`.
struct Choice {
  std::vector<std::string> names;
  std::function<void(size_t chosen)> set;
};
// A table whose keys the user chooses, with one of `names` for each.
struct ChoiceTable {
  std::vector<std::string> names;
  std::function<void(const std::string& key, size_t chosen)> set;
};

// Where a key's value is kept, and how it is written.
using Field =
    std::variant<bool*, int*, uint64_t*, double*, float*, std::string*, std::vector<std::string>*, std::vector<int>*,
                 std::optional<bool>*, std::optional<double>*, Duration, Bytes, NonEmpty, NamesOrCount, Steps, Choice,
                 ChoiceTable, std::vector<double>*, SamplesOrTime, NumberTable, RangeTable>;

template <typename Value>
using Spellings = std::vector<std::pair<const char*, Value>>;

template <typename Value, typename Member>
Choice OneOf(Member& member, const Spellings<Value>& spellings) {
  Choice choice{.set = [&member, spellings](size_t chosen) { member = spellings[chosen].second; }};
  for (const auto& spelling : spellings) choice.names.emplace_back(spelling.first);
  return choice;
}

template <typename Value>
ChoiceTable EachOneOf(std::map<std::string, Value>& member, const Spellings<Value>& spellings) {
  ChoiceTable table{
      .set = [&member, spellings](const std::string& key, size_t chosen) { member[key] = spellings[chosen].second; }};
  for (const auto& spelling : spellings) table.names.emplace_back(spelling.first);
  return table;
}

// Whether a key does anything for the model at hand. One that does not is a mistake to write, since its author would
// never see it fail.
struct Scope {
  Scope() = default;
  Scope(bool holds, std::string why_not) : applies(holds), otherwise(std::move(why_not)) {}

  bool applies = true;
  std::string otherwise;  // follows the key's name in the message
};

// For a key that some tasks have no use for, whatever their samples.
Scope ForTask(const ModelKind& kind, bool applies);
Scope ForSequenceNetworks(const ModelKind& kind);
Scope ForStepNetworks(const ModelKind& kind, std::string otherwise = "does not apply to sequences or to next_token");
Scope ForAnomalyScores(const ModelKind& kind);

// A number (which also stands for true and false), the name of a choice, or a list of names.
using Default = std::variant<double, std::string, std::vector<std::string>>;

inline std::optional<Default> If(bool condition, double number) {
  return condition ? std::optional<Default>(number) : std::nullopt;
}
inline std::optional<Default> If(bool condition, Default value) {
  return condition ? std::optional(std::move(value)) : std::nullopt;
}

// Both ends are included.
struct Range {
  Range(double from, double to) : least(from), most(to) {}
  double least, most;
};

struct Key {
  const char* name;  // its path from the table that the options struct stands for, such as "training.window"
  Field field;
  bool required = false;
  Scope scope;
  // The default for the model at hand, where that is not the member's initial value.
  std::optional<Default> usual;
  // Of a number, of each number in a list, or of how many names a list has. Those must also be distinct and not empty.
  std::optional<Range> range;
  // Any other limit. It is asked only if the value is in range.
  std::function<absl::Status()> check;
};

// Is called with each entry in turn, and may change the entry's field. An entry is built after those before it have
// been visited, so it may depend on their values. It does not outlive the call.
using Visitor = absl::FunctionRef<void(const Key&)>;

// Gives the field the key's `usual` value, if it has one.
void SetDefault(const Key& key);
// Whether the field is within the key's `range` and passes its `check`. An error carries the key.
absl::Status CheckLimits(const Key& key);
// The first error of CheckLimits among the keys that `visit` gives and that apply.
absl::Status CheckLimits(absl::FunctionRef<void(Visitor)> visit);

// InvalidArgument unless `condition` holds.
absl::Status Require(bool condition, std::string_view otherwise);

}  // namespace tidemill::keys
