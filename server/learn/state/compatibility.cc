#include "learn/state/compatibility.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/time/time.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/limits.h"
#include "base/log.h"

namespace tidemill {
namespace {

// The settings that some stored state lacks, with the value that such state was made under.
constexpr std::array<std::pair<std::string_view, std::string_view>, 6> kUnlistedSettings = {{
    {"sample", "step"},
    {"text", "unset"},
    {"tokens", "unset"},
    {"network.bidirectional", "false"},
    {"network.pooling", "last"},
    {"network.dense", ""},
}};

std::string Listed(const std::vector<std::string>& names) { return absl::StrJoin(names, "\x1f"); }

std::string Shown(std::string value) {
  std::ranges::replace(value, '\x1f', ',');
  return Quoted(value);
}

bool Overlap(const std::vector<std::string>& some, const std::vector<std::string>& others) {
  return std::ranges::find_first_of(some, others) != some.end();
}

std::vector<std::string> TablesOf(const Compatibility& compatibility) {
  return std::vector<std::string>(compatibility.categories.empty() ? 0 : 1);
}

// 0 if it is none that a model can have.
size_t StatedHorizon(const Compatibility& compatibility) {
  size_t horizon = 0;
  return absl::SimpleAtoi(std::string(compatibility.ValueOf("horizon")), &horizon) && horizon <= kMaxHorizon ? horizon
                                                                                                             : 0;
}

}  // namespace

Compatibility Compatibility::Of(const LearnerOptions& options) {
  const Schema& schema = options.schema;
  const Loss loss = BackendOptionsFor(options).network.loss;
  const Scaling scaling = ScalingOf(options);
  Compatibility compatibility{
      schema.inputs,
      schema.categories,
      schema.targets,
      {{"task", Name(schema.task)},
       {"horizon", absl::StrCat(schema.horizon)},
       {"resample", absl::FormatDuration(absl::Nanoseconds(options.resample))},
       {"label", Listed(schema.labels)},
       {"classes", Listed(schema.classes)},
       {"calendar", UsesCalendar(options) ? "true" : "false"},
       {"blend", options.blend ? "true" : "false"},
       {"network.hidden", absl::StrCat(options.network.hidden)},
       {"network.layers", absl::StrCat(options.network.layers)},
       {"network.vocabulary", absl::StrCat(options.network.vocabulary)},
       {"network.embedding", absl::StrCat(options.network.embedding)},
       {"training.window", absl::StrCat(options.training.window)},
       {"training.optimizer", options.training.optimizer.kind == Optimizer::Kind::kSgd ? "sgd" : "adamw"},
       {"training.loss", loss == Loss::kHuber     ? "huber"
                         : loss == Loss::kSquared ? "squared"
                                                  : "cross_entropy"},
       {"training.scaling", scaling == Scaling::kDevice  ? "device"
                            : scaling == Scaling::kFleet ? "fleet"
                                                         : "none"}}};
  compatibility.known_ahead = schema.known_ahead;
  if (!schema.kind().sequence_network()) return compatibility;
  // Its columns cannot change.
  compatibility.fixed.insert(compatibility.fixed.end(),
                             {{"inputs", Listed(std::exchange(compatibility.inputs, {}))},
                              {"categories", Listed(std::exchange(compatibility.categories, {}))},
                              {"sample", schema.sequence ? "sequence" : "step"},
                              {"text", schema.text.empty() ? "unset" : "set"},
                              {"tokens", schema.tokens.empty() ? "unset" : "set"},
                              {"context", absl::StrCat(options.context)},
                              {"network.bidirectional", options.network.bidirectional ? "true" : "false"},
                              {"network.pooling", options.network.pooling == Pooling::kMax ? "max" : "last"},
                              {"network.dense", absl::StrJoin(options.network.dense, ",")}});
  return compatibility;
}

std::string_view Compatibility::ValueOf(std::string_view key) const {
  if (const auto listed = std::ranges::find(fixed, key, &Setting::key); listed != fixed.end()) return listed->value;
  for (const auto& [name, value] : kUnlistedSettings) {
    if (name == key) return value;
  }
  return "";
}

Renaming::Renaming(const std::vector<std::string>& stored, const std::vector<std::string>& now)
    : size_(now.size()), same_(stored == now) {
  for (const std::string& name : stored) places_.push_back(std::ranges::find(now, name) - now.begin());
}

absl::StatusOr<Renamings> Renamings::Between(const Compatibility& stored, const Compatibility& now) {
  if (std::max({stored.inputs.size(), stored.categories.size(), stored.targets.size(), stored.known_ahead.size()}) >
      kMaxInputs) {
    return absl::DataLossError("it names more columns than a model can have");
  }
  std::vector<std::string> differences;
  const auto differs = [&](const std::string& key, const std::string& before, const std::string& after) {
    differences.push_back(absl::StrCat(key, " was ", Shown(before), " and is now ", Shown(after)));
  };
  for (const auto& [key, value] : now.fixed) {
    if (key != "horizon" && stored.ValueOf(key) != value) differs(key, std::string(stored.ValueOf(key)), value);
  }
  for (const auto& [name, usual] : kUnlistedSettings) {
    const std::string key(name), before(stored.ValueOf(key));
    const bool listed = std::ranges::find(now.fixed, key, &Compatibility::Setting::key) != now.fixed.end();
    if (!listed && before != usual) differs(key, before, std::string(usual));
  }
  const bool has_columns = !now.inputs.empty() || !now.categories.empty();
  if (has_columns && !Overlap(stored.inputs, now.inputs) && !Overlap(stored.categories, now.categories)) {
    differs("inputs, of which none is left,", Listed(stored.inputs), Listed(now.inputs));
  }
  if (!differences.empty()) return absl::InvalidArgumentError(absl::StrJoin(differences, "; "));
  if (StatedHorizon(stored) == 0) return absl::DataLossError("its horizon is none that a model can have");
  return Renamings{{stored.inputs, now.inputs},
                   {stored.categories, now.categories},
                   {stored.targets, now.targets},
                   {TablesOf(stored), TablesOf(now)},
                   {stored.known_ahead, now.known_ahead},
                   stored.version,
                   StatedHorizon(stored),
                   StatedHorizon(now)};
}

}  // namespace tidemill
