#include "app/config/config_file.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <toml++/toml.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <limits>
#include <map>
#include <numeric>
#include <sstream>

#include "base/key_error.h"
#include "base/log.h"
#include "base/status.h"
#include "formats/mapping/record_mapper.h"
#include "formats/text/time_text.h"

namespace tidemill {

struct ConfigTable::State {
  ConfigFile::State* file;
  const toml::table* table;  // null if absent
  std::string prefix;        // such as "models.boiler."
  uint32_t line;
  std::vector<std::string> known;
  std::map<std::string, State*> children;  // the known keys that are tables

  const toml::node* Find(std::string_view key) const { return table != nullptr ? table->get(key) : nullptr; }
  const toml::node* Ask(const std::string& key) {
    known.push_back(key);
    return Find(key);
  }
  bool Knows(std::string_view key) const { return std::ranges::find(known, key) != known.end(); }
};

struct ConfigFile::State {
  std::string path;
  toml::table document;
  std::deque<ConfigTable::State> tables;
  std::multimap<uint32_t, std::string> mistakes;  // by line
};

namespace {

size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = diagonal + (absl::ascii_tolower(letter) != b[j - 1]);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

// The last part of `path` may be a name of the user's, with dots of its own.
const toml::node* FindPath(const toml::table* table, std::string_view path) {
  if (table == nullptr) return nullptr;
  if (const toml::node* node = table->get(path)) return node;
  const size_t dot = path.find('.');
  if (dot == std::string_view::npos) return nullptr;
  return FindPath(table->get_as<toml::table>(path.substr(0, dot)), path.substr(dot + 1));
}

// The index of the last character of the string that opens at `at`.
size_t EndOfTomlString(std::string_view text, size_t at) {
  const char quote = text[at];
  const std::string triple(3, quote);
  const bool multiline = text.substr(at, 3) == triple;
  for (at += multiline ? 3 : 1; at < text.size(); ++at) {
    if (text[at] == '\\' && quote == '"') {
      ++at;
    } else if (!multiline && (text[at] == quote || text[at] == '\n')) {
      return at;
    } else if (multiline && text.substr(at, 3) == triple) {
      return std::min(text.find_first_not_of(quote, at), text.size()) - 1;  // its own last quotes may come first
    }
  }
  return text.size();
}

// toml++ bounds how deep lists and inline tables go, but recurses for each part of a dotted key without a bound.
absl::Status CheckKeyDepth(std::string_view text, const std::string& path) {
  constexpr int kMostParts = 16;
  int parts = 1;
  for (size_t at = 0; at < text.size(); ++at) {
    const char character = text[at];
    if (character == '"' || character == '\'') {
      at = EndOfTomlString(text, at);
    } else if (character == '#') {
      at = std::min(text.find('\n', at), text.size()) - 1;
    } else if (std::string_view("\n=,[]{}").find(character) != std::string_view::npos) {
      parts = 1;
    } else if (character == '.' && ++parts > kMostParts) {
      return absl::InvalidArgumentError(absl::StrCat(path, ", line ", 1 + std::ranges::count(text.substr(0, at), '\n'),
                                                     ": a key may have ", kMostParts,
                                                     " parts at most; put a name that has dots in quotes"));
    }
  }
  return absl::OkStatus();
}

void AddEntries(const toml::table& table, std::vector<std::string> path, std::vector<ConfigFile::Entry>& entries) {
  path.emplace_back();
  for (const auto& [key, node] : table) {
    path.back() = key.str();
    if (node.is_table()) {
      entries.push_back({path, std::nullopt});
      AddEntries(*node.as_table(), path, entries);
    } else if (node.is_string()) {
      entries.push_back({path, "\"" + node.as_string()->get()});
    } else {
      std::ostringstream text;
      text << toml::json_formatter(node);
      entries.push_back({path, text.str()});
    }
  }
}

std::string Heading(const std::string& prefix) { return "[" + prefix.substr(0, prefix.size() - 1) + "]"; }

}  // namespace

bool ConfigTable::Read(const std::string& key, bool& value) {
  const toml::node* node = state_->Ask(key);
  if (node == nullptr) return false;
  if (!node->is_boolean()) return Wrong(key, "true or false, without quotes");
  value = node->as_boolean()->get();
  return true;
}

bool ConfigTable::Read(const std::string& key, uint64_t& value) {
  const toml::node* node = state_->Ask(key);
  if (node == nullptr) return false;
  if (!node->is_integer()) return Wrong(key, "a whole number, without quotes");
  if (node->as_integer()->get() < 0) return Wrong(key, "0 or more");
  value = node->as_integer()->get();
  return true;
}

bool ConfigTable::Read(const std::string& key, int& value) {
  uint64_t wide = 0;
  if (!Read(key, wide)) return false;
  if (wide > std::numeric_limits<int>::max()) return Wrong(key, "less than 2^31");
  value = static_cast<int>(wide);
  return true;
}

bool ConfigTable::Read(const std::string& key, double& value) {
  const toml::node* node = state_->Ask(key);
  if (node == nullptr) return false;
  const std::optional<double> number = node->is_number() ? node->value<double>() : std::nullopt;
  if (!number || !std::isfinite(*number)) return Wrong(key, "a finite number, without quotes");
  value = *number;
  return true;
}

bool ConfigTable::Read(const std::string& key, float& value) {
  double wide = 0;
  if (!Read(key, wide)) return false;
  if (std::abs(wide) > std::numeric_limits<float>::max()) return Wrong(key, "less than 1e38");
  value = static_cast<float>(wide);
  return true;
}

bool ConfigTable::Read(const std::string& key, std::string& value) {
  const toml::node* node = state_->Ask(key);
  if (node == nullptr) return false;
  if (!node->is_string()) return Wrong(key, "a string, in quotes");
  value = node->as_string()->get();
  return true;
}

bool ConfigTable::Read(const std::string& key, std::vector<std::string>& value) {
  const toml::node* node = state_->Ask(key);
  if (node == nullptr) return false;
  if (node->is_string()) {
    value = {node->as_string()->get()};
    return true;
  }
  const toml::array* list = node->as_array();
  if (list == nullptr || !(list->empty() || list->is_homogeneous(toml::node_type::string))) {
    return Wrong(key, "a string or a list of strings, each in quotes");
  }
  value.clear();
  for (const toml::node& item : *list) value.push_back(item.as_string()->get());
  return true;
}

bool ConfigTable::Read(const std::string& key, std::vector<int>& value) {
  const toml::node* node = state_->Ask(key);
  if (node == nullptr) return false;
  std::vector<int> numbers;
  const auto take = [&](const toml::node& item) {
    const std::optional<int> number = item.is_integer() ? item.value<int>() : std::nullopt;
    numbers.push_back(number.value_or(-1));
    return numbers.back() >= 0;
  };
  const toml::array* list = node->as_array();
  if (!(list != nullptr ? std::all_of(list->begin(), list->end(), take) : take(*node))) {
    return Wrong(key, "a list of whole numbers, such as [128]");
  }
  value = std::move(numbers);
  return true;
}

bool ConfigTable::Read(const std::string& key, std::vector<double>& value) {
  const toml::node* node = state_->Ask(key);
  if (node == nullptr) return false;
  std::vector<double> numbers;
  const auto take = [&](const toml::node& item) {
    numbers.push_back(item.is_number() ? item.value_or<double>(NAN) : NAN);
    return std::isfinite(numbers.back());
  };
  const toml::array* list = node->as_array();
  if (!(list != nullptr ? std::all_of(list->begin(), list->end(), take) : take(*node))) {
    return Wrong(key, "a list of numbers, such as [0.1, 0.9]");
  }
  value = std::move(numbers);
  return true;
}

bool ConfigTable::ReadDuration(const std::string& key, Nanos& value) {
  const toml::node* node = state_->Ask(key);
  if (node == nullptr) return false;
  if (!node->is_string()) return Wrong(key, "a length of time in quotes, such as \"1ms\" or \"15m\"");
  const absl::StatusOr<Nanos> length = ParseDuration(node->as_string()->get());
  if (length.ok()) {
    value = *length;
  } else {
    Refuse(key, Message(length.status()));
  }
  return length.ok();
}

bool ConfigTable::ReadBytes(const std::string& key, uint64_t& value) {
  static const std::map<std::string, double> kUnits = {{"b", 1},        {"kb", 1e3},     {"mb", 1e6},
                                                       {"gb", 1e9},     {"tb", 1e12},    {"kib", 0x1p10},
                                                       {"mib", 0x1p20}, {"gib", 0x1p30}, {"tib", 0x1p40}};
  const toml::node* node = state_->Ask(key);
  if (node == nullptr) return false;
  const std::string text = absl::AsciiStrToLower(node->value_or(std::string()));
  const size_t unit_at = std::min(text.find_first_not_of("0123456789. "), text.size());
  const auto unit = kUnits.find(text.substr(unit_at));
  double count = 0;
  if (unit == kUnits.end() || !absl::SimpleAtod(text.substr(0, unit_at), &count) || count * unit->second > 0x1p60) {
    return Wrong(key, "a size in quotes, such as \"500MB\" or \"2GiB\"");
  }
  value = static_cast<uint64_t>(count * unit->second);
  return true;
}

int ConfigTable::Choose(const std::string& key, const std::vector<std::string>& names) {
  const toml::node* node = state_->Ask(key);
  if (node == nullptr) return -1;
  if (node->is_string()) {
    const auto found = std::ranges::find(names, node->as_string()->get());
    if (found != names.end()) return static_cast<int>(found - names.begin());
  }
  Wrong(key, "one of " + QuotedList(names));
  return -1;
}

ConfigTable ConfigTable::Table(const std::string& key) {
  State*& child = state_->children[key];
  if (child != nullptr) return ConfigTable(child);
  const toml::node* node = state_->Ask(key);
  const std::string prefix = state_->prefix + key + ".";
  if (node != nullptr && !node->is_table()) Wrong(key, "a table: " + Heading(prefix));
  state_->file->tables.push_back({.file = state_->file,
                                  .table = node != nullptr ? node->as_table() : nullptr,
                                  .prefix = prefix,
                                  .line = node != nullptr ? node->source().begin.line : state_->line});
  child = &state_->file->tables.back();
  return ConfigTable(child);
}

bool ConfigTable::Has(const std::string& key) const { return state_->Find(key) != nullptr; }
bool ConfigTable::HasText(const std::string& key) const { return Has(key) && state_->Find(key)->is_string(); }
bool ConfigTable::HasNumber(const std::string& key) const { return Has(key) && state_->Find(key)->is_number(); }

std::vector<std::string> ConfigTable::keys() const {
  if (state_->table == nullptr) return {};
  std::multimap<toml::source_position, std::string_view> by_position;
  for (const auto& [key, node] : *state_->table) by_position.emplace(key.source().begin, key.str());
  std::vector<std::string> keys;
  keys.reserve(by_position.size());
  for (const auto& [position, key] : by_position) keys.emplace_back(key);
  return keys;
}

bool ConfigTable::Wrong(const std::string& key, const std::string& wanted) {
  Refuse(key, "must be " + wanted);
  return false;
}

void ConfigTable::Refuse(const std::string& key, std::string_view why) {
  const toml::node* node = state_->Find(key);
  state_->file->mistakes.emplace(node != nullptr ? node->source().begin.line : state_->line,
                                 absl::StrCat(state_->prefix, key, ": ", ToAbsl(why)));
}

void ConfigTable::Refuse(const absl::Status& status) {
  if (status.ok()) return;
  const auto line = [&] {
    for (const std::string& key : BlamedKeys(status)) {
      if (const toml::node* node = FindPath(state_->table, key)) return node->source().begin.line;
    }
    return state_->line;
  };
  state_->file->mistakes.emplace(line(), absl::StrCat("in ", Heading(state_->prefix), ", ", status.message()));
}

absl::StatusOr<ConfigFile> ConfigFile::Parse(std::string_view text, const std::string& path) {
  TIDEMILL_RETURN_IF_ERROR(CheckKeyDepth(text, path));
  ConfigFile file;
  file.state_ = std::make_shared<State>();
  file.state_->path = path;
  try {
    file.state_->document = toml::parse(text);
  } catch (const toml::parse_error& error) {
    return absl::InvalidArgumentError(
        absl::StrCat(path, ", line ", error.source().begin.line, ": ", ToAbsl(error.description())));
  }
  file.state_->tables.push_back({.file = file.state_.get(), .table = &file.state_->document, .line = 1});
  return file;
}

ConfigTable ConfigFile::root() { return ConfigTable(&state_->tables.front()); }

std::vector<ConfigFile::Entry> ConfigFile::entries() const {
  std::vector<Entry> all;
  AddEntries(state_->document, {}, all);
  return all;
}

std::vector<std::string> ConfigFile::known_keys() const {
  std::vector<std::string> paths;
  for (const ConfigTable::State& table : state_->tables) {
    for (const std::string& key : table.known) {
      if (!table.children.contains(key)) paths.push_back(table.prefix + key);
    }
  }
  return paths;
}

absl::Status ConfigFile::status() const {
  constexpr size_t kShown = 20;
  std::multimap<uint32_t, std::string> mistakes = state_->mistakes;
  for (const ConfigTable::State& table : state_->tables) {
    if (table.table == nullptr) continue;
    for (const auto& [key, node] : *table.table) {
      const std::string_view name = key.str();
      if (table.Knows(name)) continue;
      std::string message = absl::StrCat("unknown key ", Quoted(name));
      if (!table.prefix.empty()) absl::StrAppend(&message, " in ", Heading(table.prefix));
      const auto distance = [&](const std::string& known) { return EditDistance(name, known); };
      absl::StrAppend(&message, "; the nearest known key is ", Quoted(std::ranges::min(table.known, {}, distance)));
      const auto home = std::ranges::find_if(state_->tables, [&](const auto& other) { return other.Knows(name); });
      if (home != state_->tables.end() && !home->prefix.empty()) {
        absl::StrAppend(&message, ", and ", Heading(home->prefix), " has this one");
      }
      mistakes.emplace(key.source().begin.line, message);
    }
  }
  std::string report;
  size_t shown = 0;
  for (const auto& [line, message] : mistakes) {
    if (shown++ == kShown) break;
    absl::StrAppend(&report, report.empty() ? "" : "\n", state_->path, ", line ", line, ": ", message);
  }
  return report.empty() ? absl::OkStatus() : absl::InvalidArgumentError(report);
}

}  // namespace tidemill
