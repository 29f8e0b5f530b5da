#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/clock.h"

namespace tidemill {

class ConfigFile;

// One table of a ConfigFile, which must outlive it. Reading a key makes it a known one. A key that is absent or wrong
// leaves `value` alone and gives false; mistakes are kept by the file, so that all of them can be shown at once.
class ConfigTable {
 public:
  bool Read(const std::string& key, bool& value);
  bool Read(const std::string& key, int& value);
  bool Read(const std::string& key, uint64_t& value);
  bool Read(const std::string& key, double& value);
  bool Read(const std::string& key, float& value);
  bool Read(const std::string& key, std::string& value);
  // A list of strings, or one alone.
  bool Read(const std::string& key, std::vector<std::string>& value);
  // A list of whole numbers, or one alone.
  bool Read(const std::string& key, std::vector<int>& value);
  // Likewise of any numbers.
  bool Read(const std::string& key, std::vector<double>& value);
  bool ReadDuration(const std::string& key, Nanos& value);
  // Such as "500MB" or "1.5GiB".
  bool ReadBytes(const std::string& key, uint64_t& value);

  // The place of the key's value among `names`, or -1.
  int Choose(const std::string& key, const std::vector<std::string>& names);

  template <typename Choice, typename Value>
  bool ReadChoice(const std::string& key, Value& value, const std::vector<std::pair<const char*, Choice>>& choices) {
    std::vector<std::string> names;
    names.reserve(choices.size());
    for (const auto& choice : choices) names.emplace_back(choice.first);
    const int chosen = Choose(key, names);
    if (chosen >= 0) value = choices.begin()[chosen].second;
    return chosen >= 0;
  }

  // An absent table reads as an empty one. Asking again gives the same table.
  ConfigTable Table(const std::string& key);
  bool Has(const std::string& key) const;
  bool HasText(const std::string& key) const;
  bool HasNumber(const std::string& key) const;
  // In the file's order.
  std::vector<std::string> keys() const;

  // Notes a mistake, at the key's line or, if it is absent, the table's.
  void Refuse(const std::string& key, std::string_view why);
  // The same for a check's error, which goes at the first of its BlamedKeys that the file has, or else at this table.
  void Refuse(const absl::Status& status);

 private:
  friend class ConfigFile;
  struct State;

  explicit ConfigTable(State* state) : state_(state) {}
  // Refuses the key and gives false.
  bool Wrong(const std::string& key, const std::string& wanted);

  State* state_;
};

// A parsed TOML file.
class ConfigFile {
 public:
  // A key or a table. Equal values have equal texts, and that of a string is `"` and the string.
  struct Entry {
    std::vector<std::string> path;
    std::optional<std::string> value;  // none for a table
  };

  // `path` is for messages.
  static absl::StatusOr<ConfigFile> Parse(std::string_view text, const std::string& path);

  ConfigTable root();
  // All that the file has, known or not.
  std::vector<Entry> entries() const;
  // The mistakes so far, a line each. Any key that nothing has read is one.
  absl::Status status() const;
  // The paths of the keys that have been read, whether or not the file has them. Tables are not among them.
  std::vector<std::string> known_keys() const;

 private:
  friend class ConfigTable;
  struct State;

  std::shared_ptr<State> state_;
};

}  // namespace tidemill
