// The entries of the keys, and the lines that their errors point at.
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <random>
#include <set>

#include "app/config/config.h"
#include "base/key_error.h"
#include "base/status.h"
#include "learn/keys/learner_keys.h"

namespace tidemill {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::IsSupersetOf;
using testing::Not;

// The keys of a model, each with its value as TOML spells it.
using ModelLines = std::map<std::string, std::string>;

std::map<std::string, ModelLines> ModelOfEachKind() {
  return {
      {"forecast", {{"task", "'forecast'"}, {"inputs", "['a', 'b']"}, {"categories", "'c'"}}},
      {"held", {{"task", "'forecast'"}, {"inputs", "'a'"}, {"resample", "'1h'"}, {"aggregate.a", "'hold'"}}},
      {"regress", {{"task", "'regress'"}, {"inputs", "'a'"}, {"label", "'y'"}}},
      {"classify", {{"task", "'classify'"}, {"inputs", "'a'"}, {"label", "'y'"}, {"classes", "['p', 'q']"}}},
      {"windows", {{"task", "'regress'"}, {"sample", "'sequence'"}, {"inputs", "1000"}, {"label", "'y'"}}},
      {"text", {{"task", "'classify'"}, {"text", "'t'"}, {"label", "'y'"}, {"classes", "['p', 'q']"}}},
      {"tokens", {{"task", "'next_token'"}, {"tokens", "'t'"}}},
      {"events", {{"task", "'next_token'"}, {"categories", "'c'"}}},
  };
}

ModelLines With(ModelLines lines, const ModelLines& changes) {
  for (const auto& [key, value] : changes) lines[key] = value;
  return lines;
}

absl::StatusOr<Config> ParseLines(const ModelLines& lines) {
  return ParseConfig("[models.m]\n" + absl::StrJoin(lines, "\n", absl::PairFormatter(" = ")), "c.toml");
}

// Whatever the order of `lines`, the file is refused, and `cause` is given at the line of `key`.
void ExpectRefusedAt(const std::string& heading, const ModelLines& lines, const std::string& key,
                     const std::string& cause) {
  std::mt19937 random(1);
  std::vector<std::pair<std::string, std::string>> order(lines.begin(), lines.end());
  for (int round = 0; round < 4; ++round) {
    std::shuffle(order.begin(), order.end(), random);
    const std::string text = heading + "\n" + absl::StrJoin(order, "\n", absl::PairFormatter(" = "));
    const auto at = std::ranges::find(order, key, [](const auto& line) { return line.first; }) - order.begin();
    const std::vector<std::string> mistakes = absl::StrSplit(ParseConfig(text, "c.toml").status().message(), '\n');
    EXPECT_THAT(mistakes, testing::Contains(
                              testing::AllOf(HasSubstr(absl::StrCat("c.toml, line ", at + 2, ": ")), HasSubstr(cause))))
        << text.substr(0, 500);
  }
}

// Gives `visit` the path and the entry of each key of the learner and of its batches.
template <typename Visit>
void VisitEntries(const ModelLines& lines, Visit visit) {
  ModelConfig model = ParseLines(lines).value().models.at(0);
  const auto plain = [&](const keys::Key& key) { visit(std::string(key.name), key); };
  keys::VisitSchemaKeys(model.learner.schema, plain);
  keys::VisitLearnerKeys(model.learner, plain);
  VisitBatchKeys(model.batch, model.learner.schema,
                 [&](const keys::Key& key) { visit(absl::StrCat("batch.", key.name), key); });
}

std::string LastPart(const std::string& path) { return path.substr(path.rfind('.') + 1); }

// A value of `field` that has `size` in the sense of Key::range.
std::string ValueOfSize(const keys::Field& field, double size) {
  if (std::holds_alternative<keys::Duration>(field)) return absl::StrFormat("'%.0fs'", size);
  if (std::holds_alternative<double*>(field) || std::holds_alternative<float*>(field)) {
    return absl::StrFormat("%f", size);
  }
  if (!std::holds_alternative<std::vector<std::string>*>(field)) return absl::StrFormat("%.0f", size);
  std::string list = "[";
  for (int i = 0; i < size; ++i) absl::StrAppend(&list, "'n", i, "', ");
  return list + "]";
}

TEST(ConfigKeys, ListsEachKeyOnce) {
  const std::vector<std::string> all = ConfigKeys();
  EXPECT_EQ(std::set(all.begin(), all.end()).size(), all.size());
  EXPECT_THAT(all,
              IsSupersetOf({"server.tls.key", "tokens.NAME.roles", "mqtt.url", "cluster.partitions", "models.NAME.task",
                            "models.NAME.aggregate.NAME", "models.NAME.training.window", "models.NAME.batch.max_size",
                            "models.NAME.source.topic", "models.NAME.history.fields.NAME", "models.NAME.output.qos"}));
  EXPECT_THAT(all, Not(testing::Contains("models.NAME.training")));
}

TEST(ConfigKeys, AValueOfTheWrongTypeIsRefusedAtItsLine) {
  const ModelLines model = {{"models.NAME.task", "'forecast'"}, {"models.NAME.inputs", "'NAME'"}};
  for (const std::string& key : ConfigKeys()) {
    ExpectRefusedAt("# No key takes a date.", With(model, {{key, "1979-05-27"}}), key, key + ": must be");
  }
}

TEST(ConfigKeys, AValueOutOfRangeIsRefusedAtItsLine) {
  std::set<std::string> tried;
  for (const auto& model : ModelOfEachKind()) {
    VisitEntries(model.second, [&](const std::string& path, const keys::Key& key) {
      if (!key.range || !key.scope.applies) return;
      tried.insert(path);
      for (const double size : {std::ceil(key.range->least) - 1, std::floor(key.range->most) + 1}) {
        if (size < 0) continue;
        ExpectRefusedAt("[models.m]", With(model.second, {{path, ValueOfSize(key.field, size)}}), path, LastPart(path));
      }
    });
  }
  EXPECT_THAT(tried,
              IsSupersetOf({"inputs", "horizon", "context", "network.dense", "training.clip", "batch.max_delay"}));
}

TEST(ConfigKeys, AKeyThatDoesNotApplyIsRefusedAtItsLine) {
  std::set<std::string> refused, allowed;
  for (const auto& model : ModelOfEachKind()) {
    VisitEntries(model.second, [&](const std::string& path, const keys::Key& key) {
      (key.scope.applies ? allowed : refused).insert(path);
      if (key.scope.applies) return;
      ExpectRefusedAt("[models.m]", With(model.second, {{path, "1"}}), path, path + ": " + key.scope.otherwise);
    });
  }
  EXPECT_THAT(refused, IsSupersetOf({"label", "horizon", "blend", "max_steps", "training.window", "alert_threshold"}));
  EXPECT_THAT(allowed, IsSupersetOf(refused));
}

TEST(ConfigKeys, ARuleIsRefusedAtTheLineOfItsKey) {
  struct Case {
    const char* model;
    ModelLines changes;
    const char *key, *cause;
  };
  const Case cases[] = {
      {"forecast", {{"targets", "'z'"}}, "targets", "not in inputs"},
      {"forecast", {{"sample", "'sequence'"}}, "sample", "one step a sample"},
      {"forecast", {{"text", "'t'"}}, "text", "one step a sample"},
      {"forecast", {{"resample", "'7m'"}}, "resample", "evenly"},
      {"forecast", {{"resample", "'1h'"}, {"horizon", "'90m'"}}, "horizon", "whole number of `resample`"},
      {"forecast", {{"grace", "'1s'"}}, "grace", "needs `resample`"},
      {"forecast",
       {{"resample", "'1h'"}, {"aggregate.a", "'sum'"}, {"aggregate.'z.z'", "'sum'"}},
       "aggregate.'z.z'",
       "not in inputs"},
      {"held", {{"hold_for", "'0s'"}}, "hold_for", "above 0"},
      {"held", {{"resample", "'1s'"}, {"hold_for", "'2d'"}}, "hold_for", "times resample"},
      {"held", {{"cyclic.a", "360"}, {"aggregate.a", "'max'"}}, "aggregate.a", "is cyclic"},
      {"forecast", {{"backend", "'abacus'"}}, "backend", "no back end"},
      {"forecast", {{"training.loss", "'cross_entropy'"}}, "training.loss", "huber"},
      {"forecast", {{"network.bidirectional", "true"}}, "network.bidirectional", "read the future"},
      {"forecast", {{"source.encoding", "'runes'"}}, "source.encoding", "not known"},
      {"forecast", {{"history.time_zone", "'Mars'"}}, "history.time_zone", "not known"},
      {"forecast", {{"source.time_format", "'%Y'"}, {"source.time_unit", "'s'"}}, "source.time_unit", "cannot go"},
      {"forecast", {{"batch.max_size", "9"}, {"batch.max_queued", "8"}}, "batch.max_queued", "from 9"},
      {"regress", {{"label", "'a'"}}, "label", "also an input"},
      {"classify", {{"default_class", "'p'"}}, "default_class", "needs label_wait"},
      {"windows", {{"training.scaling", "'device'"}}, "training.scaling", "for sequences"},
      {"text", {{"sample", "'step'"}}, "sample", "need sample"},
      {"text", {{"padding", "0"}}, "padding", "padding applies"},
      {"text", {{"training.weight_decay", "9"}, {"training.learning_rate", "9"}}, "training.learning_rate", "below 1"},
      {"text", {{"network.vocabulary", "16000000"}}, "network.vocabulary", "times embedding"},
      {"tokens", {{"inputs", "'a'"}}, "inputs", "reads one thing"},
      {"events", {{"label", "'y'"}}, "label", "only with `tokens`"},
      // The message names another key first, which the file has too.
      {"text", {{"tokens", "'ids'"}}, "tokens", "set `text` or `tokens`"},
      {"text", {{"tokens", "'ids'"}, {"sample", "'step'"}}, "sample", "`text` and `tokens` need"},
      {"classify", {{"source.window", "'w'"}, {"training.window", "8"}}, "source.window", "needs sample"},
      // The likeliest key has its default, so the line is that of the next.
      {"events", {{"network.hidden", "2048"}, {"network.layers", "8"}}, "network.hidden", "has room for"},
  };
  const auto models = ModelOfEachKind();
  for (const auto& [model, changes, key, cause] : cases) {
    ExpectRefusedAt("[models.m]", With(models.at(model), changes), key, cause);
  }
}

TEST(ConfigKeys, AMissingKeyIsRefusedAtItsTable) {
  EXPECT_THAT(Message(ParseConfig("\n[models.m]\ntask = 'regress'\ninputs = 'a'", "c.toml").status()),
              HasSubstr("line 2: in [models.m], label has 0 names"));
}

TEST(ConfigKeys, WithoutATaskNoKeyIsSaidNotToApply) {
  EXPECT_THAT(Message(ParseLines({{"task", "'clasify'"}, {"classes", "['p', 'q']"}}).status()),
              testing::AllOf(HasSubstr("task: must be one of"), Not(HasSubstr("does not apply"))));
}

TEST(ConfigKeys, AnErrorCarriesItsKeys) {
  LearnerOptions options = ParseLines(ModelOfEachKind().at("text")).value().models.at(0).learner;
  EXPECT_THAT(BlamedKeys(Check(options)), IsEmpty());
  options.training.learning_rate = 200;
  EXPECT_THAT(BlamedKeys(Check(options)), ElementsAre("training.learning_rate", "training.weight_decay"));
  options.network.hidden = 0;
  EXPECT_THAT(BlamedKeys(Check(options)), ElementsAre("network.hidden"));
  EXPECT_THAT(BlamedKeys(Blame({"outer"}, Check(options))), ElementsAre("network.hidden"));
  EXPECT_THAT(BlamedKeys(Check(BatchOptions{.max_delay = kDay})), ElementsAre("max_delay"));
}

TEST(ConfigKeys, AWholeNumberWithinItsRangeLandsInItsOwnField) {
  std::mt19937 random(2);
  for (const auto& model : ModelOfEachKind()) {
    for (int round = 0; round < 10; ++round) {
      // Near the lower limits, where no product of sizes is too large.
      std::map<std::string, int> written, read;
      ModelLines lines = model.second;
      VisitEntries(model.second, [&](const std::string& path, const keys::Key& key) {
        if (!key.range || !key.scope.applies || !std::holds_alternative<int*>(key.field)) return;
        written[path] = static_cast<int>(std::min(key.range->least + random() % 50, key.range->most));
        lines[path] = absl::StrCat(written[path]);
      });
      VisitEntries(lines, [&](const std::string& path, const keys::Key& key) {
        if (written.contains(path)) read[path] = *std::get<int*>(key.field);
      });
      EXPECT_THAT(written, Not(IsEmpty()));
      EXPECT_EQ(read, written) << model.first;
    }
  }
}

}  // namespace
}  // namespace tidemill
