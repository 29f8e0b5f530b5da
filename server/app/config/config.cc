#include "app/config/config.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>

#include "app/config/config_file.h"
#include "app/config/config_model.h"
#include "app/config/config_service.h"
#include "app/config/config_sinks.h"
#include "base/log.h"
#include "base/status.h"
#include "formats/mapping/record_mapper.h"
#include "formats/mapping/topic.h"

namespace tidemill {
namespace {

constexpr size_t kMaxConfigBytes = size_t{4} << 20;

// What a service publishes and then reads would circle for ever. The topics must have been checked.
void RefuseLoops(const ModelConfig& writer, const std::vector<ModelConfig>& models, ConfigTable table) {
  const OutputOptions& output = writer.output;
  for (const auto& [key, written] : {std::pair{"topic", output.topic},
                                     {"alert_topic", output.alert_topic},
                                     {"incident_topic", output.incident_topic},
                                     {"label_answer_topic", output.label_answer_topic}}) {
    if (written.empty()) continue;
    const TopicTemplate topics = TopicTemplate::Parse(written).value();
    for (const ModelConfig& reader : models) {
      for (const std::string& read : {reader.source.topic, reader.source.label_topic, reader.source.ahead_topic,
                                      reader.source.availability_topic}) {
        if (read.empty() || !topics.CanMatch(TopicPattern::Parse(read).value())) continue;
        table.Refuse(key, absl::StrCat("what is published to ", Quoted(written), " would come back in through ",
                                       Quoted(read), " of the model ", Quoted(reader.learner.schema.model),
                                       ": publish under a first level that no model reads"));
      }
    }
  }
}

}  // namespace

absl::StatusOr<Config> ParseConfig(std::string_view text, const std::string& path) {
  TIDEMILL_ASSIGN_OR_RETURN(ConfigFile file, ConfigFile::Parse(text, path));
  Config config;
  ConfigTable root = file.root();
  ReadService(root, config);

  ConfigTable models = root.Table("models");
  for (const std::string& name : models.keys()) {
    // The name goes into topics, paths and metric labels as it is.
    if (name.size() > 64 || !IsMadeOf(name, "-_") || name.front() == '-') {
      models.Refuse(name, "a model's name must be 1 to 64 ASCII letters, digits, _ and -, and not start with -");
    }
    config.models.emplace_back().learner.schema.model = name;
    ModelConfig& model = config.models.back();
    ReadModel(models.Table(name), model);
    model.learner.remembered_samples = SamplesToRemember(model.batch, config.cluster ? config.cluster->partitions : 1);
  }
  if (config.models.empty()) root.Refuse("models", "there must be at least one table [models.NAME]");
  ReadSinks(root, config);
  TIDEMILL_RETURN_IF_ERROR(file.status());

  // These checks would only repeat a mistake found above.
  for (const ModelConfig& model : config.models) {
    ConfigTable table = models.Table(model.learner.schema.model);
    table.Refuse(Check(model.learner));
    table.Table("batch").Refuse(Check(model.batch));
    RefuseLoops(model, config.models, table.Table("output"));
    if (config.cluster && model.source.format->sessions) {
      table.Table("source").Refuse("format",
                                   "cannot go with [cluster], which spreads a node's messages over workers that have "
                                   "not seen its births; read them with a single process");
    }
    if (config.cluster && model.output.retain) {
      table.Table("output").Refuse(
          "retain",
          "cannot go with [cluster], since NATS retains only what MQTT clients publish; use `tidemill predict`");
    }
  }
  TIDEMILL_RETURN_IF_ERROR(file.status());
  return config;
}

absl::StatusOr<std::string> ReadConfigText(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text(kMaxConfigBytes + 1, '\0');
  file.read(text.data(), static_cast<std::streamsize>(text.size()));
  if (file.good()) return absl::InvalidArgumentError(path + " is larger than 4 MiB: is it the configuration?");
  if (!file.eof()) return absl::InvalidArgumentError(absl::StrCat("cannot read ", path, ": ", std::strerror(errno)));
  return text.substr(0, file.gcount());
}

absl::StatusOr<Config> LoadConfig(const std::string& path) {
  TIDEMILL_ASSIGN_OR_RETURN(const std::string text, ReadConfigText(path));
  return ParseConfig(text, path);
}

std::vector<std::string> ConfigKeys() {
  // The keys of these tables are read only where the file has the table.
  constexpr char kTables[] = R"(
    cluster = {}
    tokens.NAME = {}
    sinks.NAME = { labels.NAME = "" }
    models.NAME = { aggregate.NAME = "", source.fields.NAME = "", history.fields.NAME = "" }
  )";
  ConfigFile file = ConfigFile::Parse(kTables, "").value();
  ConfigTable root = file.root();
  Config config;
  ReadService(root, config);
  ReadModel(root.Table("models").Table("NAME"), config.models.emplace_back());
  ReadSinks(root, config);
  return file.known_keys();
}

absl::StatusOr<ModelConfig> ChooseModel(const Config& config, const std::string& name) {
  if (name.empty() && config.models.size() == 1) return config.models.front();
  std::vector<std::string> names;
  for (const ModelConfig& model : config.models) {
    if (model.learner.schema.model == name) return model;
    names.push_back(model.learner.schema.model);
  }
  return absl::InvalidArgumentError(
      absl::StrCat(name.empty() ? "there are several models" : "there is no model " + Quoted(name), ": choose one of ",
                   QuotedList(names), " with --model"));
}

}  // namespace tidemill
