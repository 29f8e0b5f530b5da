#include "app/config/key_reader.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <climits>

#include "base/status.h"
#include "formats/mapping/record_mapper.h"

namespace tidemill {
namespace {

// Reads one key into whichever type of field it has. Like ConfigTable::Read, it says whether it did.
struct FieldReader {
  ConfigTable& table;
  const std::string& name;

  template <typename Value>
  bool operator()(Value* field) const {
    return table.Read(name, *field);
  }
  template <typename Value>
  bool operator()(std::optional<Value>* field) const {
    Value value{};
    if (!table.Read(name, value)) return false;
    *field = value;
    return true;
  }
  bool operator()(const keys::Duration& field) const { return table.ReadDuration(name, *field.value); }
  bool operator()(const keys::Bytes& field) const { return table.ReadBytes(name, *field.value); }

  bool operator()(const keys::NonEmpty& field) const {
    return table.Read(name, *field.value) && Holds(!field.value->empty(), "has an empty name");
  }

  bool operator()(const keys::NamesOrCount& field) const {
    if (!table.HasNumber(name)) return table.Read(name, *field.value);
    int count = 0;
    if (!table.Read(name, count) || !Holds(count <= field.most, absl::StrCat("must be at most ", field.most))) {
      return false;
    }
    field.value->clear();
    for (int i = 0; i < count; ++i) field.value->push_back(absl::StrCat(i));
    return true;
  }

  bool operator()(const keys::Steps& field) const {
    if (field.period <= 0 || !table.HasText(name)) return table.Read(name, *field.value);
    Nanos length = 0;
    if (!table.ReadDuration(name, length)) return false;
    *field.value = static_cast<int>(std::min<Nanos>(length / field.period, INT_MAX));
    return Holds(length % field.period == 0, "must be a whole number of `resample` periods");
  }

  bool operator()(const keys::Choice& field) const {
    const int chosen = table.Choose(name, field.names);
    if (chosen >= 0) field.set(chosen);
    return chosen >= 0;
  }

  bool operator()(const keys::ChoiceTable& field) const {
    ConfigTable choices = table.Table(name);
    for (const std::string& key : choices.keys()) {
      if (const int chosen = choices.Choose(key, field.names); chosen >= 0) field.set(key, chosen);
    }
    return table.Has(name);
  }

  bool operator()(const keys::SamplesOrTime& field) const {
    if (!table.HasText(name)) return table.Read(name, *field.samples);
    *field.samples = 0;
    return table.ReadDuration(name, *field.time);
  }

  bool operator()(keys::NumberTable field) const {
    ConfigTable numbers = table.Table(name);
    for (const std::string& key : numbers.keys()) {
      if (double number = 0; numbers.Read(key, number)) (*field)[key] = number;
    }
    return table.Has(name);
  }

  bool operator()(const keys::RangeTable& field) const {
    ConfigTable ranges = table.Table(name);
    for (const std::string& key : ranges.keys()) {
      ConfigTable range = ranges.Table(key);
      const auto end = [&](const char* which) {
        double number = 0;
        return range.Read(which, number) ? std::optional(number) : std::nullopt;
      };
      field.set(key, end("min"), end("max"));
    }
    return table.Has(name);
  }

  bool Holds(bool condition, std::string_view otherwise) const {
    if (!condition) table.Refuse(name, otherwise);
    return condition;
  }
};

// Moves `table` down to the one that holds the key at `path`, and gives the key's name there.
std::string Descend(ConfigTable& table, std::string_view path) {
  for (size_t dot = path.find('.'); dot != std::string_view::npos; dot = path.find('.')) {
    table = table.Table(std::string(path.substr(0, dot)));
    path.remove_prefix(dot + 1);
  }
  return std::string(path);
}

}  // namespace

bool KeyReader::Read(ConfigTable table, const keys::Key& key) {
  const std::string name = Descend(table, key.name);
  keys::SetDefault(key);
  const bool read = std::visit(FieldReader{table, name}, key.field);
  if (key.required && !read) kind_known_ = false;
  if (key.required && !table.Has(name)) {
    const auto* choice = std::get_if<keys::Choice>(&key.field);
    table.Refuse(name, choice != nullptr ? "is required: one of " + QuotedList(choice->names) : "is required");
  }
  if (kind_known_ && !key.scope.applies && table.Has(name)) table.Refuse(name, key.scope.otherwise);
  return read && key.scope.applies;
}

void KeyReader::ReadAndCheck(ConfigTable table, const keys::Key& key) {
  if (!Read(table, key)) return;
  const std::string name = Descend(table, key.name);
  if (const absl::Status status = keys::CheckLimits(key); !status.ok()) table.Refuse(name, Message(status));
}

}  // namespace tidemill
