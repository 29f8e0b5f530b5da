#include "app/config/config_changes.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <initializer_list>
#include <map>
#include <set>
#include <utility>

#include "app/config/config_file.h"

namespace tidemill {
namespace {

using TableId = std::pair<std::string, std::string>;  // its section and name
using KeysOfTable = std::map<std::string, std::string>;

bool IsAmong(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

std::map<TableId, KeysOfTable> TablesIn(std::string_view text) {
  std::map<TableId, KeysOfTable> tables = {{{"server", ""}, {}}, {{"incidents", ""}, {}}};  // which always apply
  const absl::StatusOr<ConfigFile> file = ConfigFile::Parse(text, "");
  if (!file.ok()) return tables;
  for (const ConfigFile::Entry& entry : file->entries()) {
    const std::vector<std::string>& path = entry.path;
    const size_t depth = IsAmong(path[0], {"models", "tokens", "sinks"}) ? 2 : 1;
    if (path.size() < depth) continue;
    KeysOfTable& keys = tables[{path[0], depth == 2 ? path[1] : ""}];
    if (entry.value) keys[absl::StrJoin(path.begin() + depth, path.end(), ".")] = *entry.value;
  }
  return tables;
}

// What some keys come to, so that writing a default out, or a value in other words, does not ask for a restart.
std::map<std::string, std::string> MeaningsIn(const Config& config) {
  const ServerOptions& server = config.server;
  const StoreOptions& store = config.store;
  const MqttOptions mqtt = config.mqtt.value_or(MqttOptions());
  const ClusterOptions cluster = config.cluster.value_or(ClusterOptions());
  return {{"server.grpc", server.grpc},
          {"server.http", server.http},
          {"server.max_streams", absl::StrCat(server.max_streams)},
          {"server.max_memory", absl::StrCat(server.max_memory)},
          {"server.tls.https", absl::StrCat(server.https)},
          {"server.data_dir", store.data_dir},
          {"server.checkpoint_interval", absl::StrCat(store.checkpoint_interval)},
          {"server.keep_checkpoints", absl::StrCat(store.keep_checkpoints)},
          {"server.keep_days", absl::StrCat(store.keep_days)},
          {"server.journal", absl::StrCat(store.journal)},
          {"server.sync_interval", absl::StrCat(store.sync_interval)},
          {"server.min_free", absl::StrCat(store.min_free)},
          {"mqtt.url", mqtt.url},
          {"mqtt.version", absl::StrCat(static_cast<int>(mqtt.version))},
          {"mqtt.keep_alive", absl::StrCat(mqtt.keep_alive)},
          {"mqtt.session_expiry", absl::StrCat(mqtt.session_expiry)},
          {"mqtt.max_outbox", absl::StrCat(mqtt.max_outbox)},
          {"mqtt.connections", absl::StrCat(mqtt.connections)},
          {"cluster.urls", absl::StrJoin(cluster.urls, " ")},
          {"cluster.name", cluster.name},
          {"cluster.partitions", absl::StrCat(cluster.partitions)},
          {"cluster.replicas", absl::StrCat(cluster.replicas)},
          {"cluster.workers", absl::StrCat(cluster.workers)},
          {"cluster.averaging_interval", absl::StrCat(cluster.averaging_interval)},
          {"cluster.retention", absl::StrCat(cluster.retention)},
          {"cluster.answer_timeout", absl::StrCat(cluster.answer_timeout)},
          {"cluster.handover_timeout", absl::StrCat(cluster.handover_timeout)}};
}

// The Helm chart's tidemill.fixedConfig has the same rules, to decide when pods must be replaced.
class ConfigComparer {
 public:
  ConfigComparer(const Config& before, const Config& after)
      : before_(before), after_(after), meant_before_(MeaningsIn(before)), meant_after_(MeaningsIn(after)) {}

  // Whether such a table can come or go while the service runs.
  bool CanComeOrGo(const std::string& section) const {
    return section == "models" ? !before_.cluster : IsAmong(section, {"tokens", "sinks"});
  }

  void Compare(const TableId& table, KeysOfTable before, KeysOfTable after, std::vector<TableChange>& changes) const {
    TableChange live{.section = table.first, .name = table.second}, fixed = live;
    fixed.needs_restart = true;
    std::set<std::string> keys;
    for (const KeysOfTable* each : {&before, &after}) {
      for (const auto& entry : *each) keys.insert(entry.first);
    }
    for (const std::string& key : keys) {
      if (before.contains(key) == after.contains(key) && before[key] == after[key]) continue;
      if (MeansTheSame(live.table() + "." + key)) continue;
      (CanChange(table.first, key) ? live : fixed).keys.push_back(key);
    }
    if (!live.keys.empty()) changes.push_back(std::move(live));
    if (!fixed.keys.empty()) changes.push_back(std::move(fixed));
  }

 private:
  bool MeansTheSame(const std::string& path) const {
    return meant_before_.contains(path) && meant_before_.at(path) == meant_after_.at(path);
  }

  // A key that is not named here needs a restart.
  bool CanChange(const std::string& section, const std::string& key) const {
    if (section == "models") {
      // The workers of a cluster must agree on all that decides what is read, learnt and answered.
      return !before_.cluster || !ReopensModel(key) || key.starts_with("alerts.") || key == "alert_threshold";
    }
    if (section == "server") {
      const TlsFiles &was = before_.server.tls, &is = after_.server.tls;
      if (IsAmong(key, {"tls.certificate", "tls.key"})) return was.key.empty() == is.key.empty();
      return key == "tls.client_ca" ? was.ca.empty() == is.ca.empty() : key == "allow_anonymous" || key == "http_api";
    }
    if (section == "mqtt")
      return IsAmong(key, {"username", "password_file", "password_env", "tls.ca", "tls.certificate", "tls.key"});
    return IsAmong(section, {"tokens", "sinks", "incidents"});
  }

  const Config &before_, &after_;
  const std::map<std::string, std::string> meant_before_, meant_after_;
};

}  // namespace

std::vector<TableChange> CompareConfigs(const ConfigAndText& before, const ConfigAndText& after) {
  const ConfigComparer comparer(before.config, after.config);
  const std::map<TableId, KeysOfTable> was = TablesIn(before.text), is = TablesIn(after.text);
  std::vector<TableChange> changes;
  const auto whole = [&](const TableId& table, TableChange::Kind kind) {
    changes.push_back({table.first, table.second, kind, {}, !comparer.CanComeOrGo(table.first)});
  };
  for (const auto& [table, keys] : is) {
    const auto old = was.find(table);
    old == was.end() ? whole(table, TableChange::Kind::kAdded) : comparer.Compare(table, old->second, keys, changes);
  }
  for (const auto& [table, keys] : was) {
    if (!is.contains(table)) whole(table, TableChange::Kind::kRemoved);
  }
  return changes;
}

bool ReopensModel(std::string_view key) { return !key.starts_with("output.") && !key.starts_with("history."); }

std::vector<std::string> FilesNamedIn(std::string_view text) {
  std::vector<std::string> files;
  const absl::StatusOr<ConfigFile> file = ConfigFile::Parse(text, "");
  if (!file.ok()) return files;
  for (const ConfigFile::Entry& entry : file->entries()) {
    const std::vector<std::string>& path = entry.path;
    if (!entry.value || !entry.value->starts_with('"') || path.size() < 2 || path[0] == "models") continue;
    if (path.back() == "file" || path.back().ends_with("_file") || path[path.size() - 2] == "tls")
      files.push_back(entry.value->substr(1));
  }
  return files;
}

}  // namespace tidemill
