// How one configuration differs from another, key by key. It goes by the text, so that no new key can be overlooked.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "app/config/config.h"

namespace tidemill {

struct TableChange {
  enum class Kind { kAdded, kRemoved, kChanged };

  // Such as "server" or "models.pumps".
  std::string table() const { return name.empty() ? section : section + "." + name; }

  std::string section;
  std::string name;  // of a model, token or sink
  Kind kind = Kind::kChanged;
  std::vector<std::string> keys;  // of one that is changed, such as "output.topic"
  // Whether a running service cannot follow. Its keys that can be followed are then in a change of their own.
  bool needs_restart = false;
};

// A configuration, and the text that it was parsed from.
struct ConfigAndText {
  const Config& config;
  std::string_view text;
};

std::vector<TableChange> CompareConfigs(const ConfigAndText& before, const ConfigAndText& after);

// Whether a model must be closed and opened again for this key of its table to take effect.
bool ReopensModel(std::string_view key);

// The files of secrets and certificates that a configuration names. None if it is not TOML.
std::vector<std::string> FilesNamedIn(std::string_view text);

}  // namespace tidemill
