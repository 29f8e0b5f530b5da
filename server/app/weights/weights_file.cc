#include "app/weights/weights_file.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <simdjson.h>

#include <algorithm>
#include <array>
#include <iterator>

#include "base/log.h"
#include "base/status.h"
#include "formats/text/json_text.h"

namespace tidemill {
namespace {

using Json = simdjson::dom::element;

constexpr const char* kOwnMetadataKey = "tidemill";
constexpr int64_t kVersion = 1;
constexpr size_t kMostShownBytes = 200;

// The value of a configuration key, as JSON.
struct Setting {
  std::string key, json;
  bool binding = true;  // whether the weights would mean something else under another value
};

std::string Text(std::string_view text) {
  std::string json;
  AppendJsonString(text, json);
  return json;
}

// Not 1e+05, which a reader would take for no integer.
std::string Whole(int value) { return absl::StrCat(value); }

std::string Number(double value) {
  std::string json;
  AppendJsonNumber(value, json);
  return json;
}

std::string Truth(bool value) { return value ? "true" : "false"; }

std::string List(const std::vector<std::string>& names) {
  const auto append = [](std::string* json, const std::string& name) { AppendJsonString(name, *json); };
  return absl::StrCat("[", absl::StrJoin(names, ",", append), "]");
}

std::vector<Setting> SettingsOf(const LearnerOptions& options) {
  const Schema& schema = options.schema;
  const Network network = BackendOptionsFor(options).network;
  const bool sequences = schema.kind().sequence_network();
  std::vector<Setting> settings = {{"task", Text(Name(schema.task))},
                                   {"sample", Text(schema.sequence ? "sequence" : "step")},
                                   {"inputs", List(schema.inputs)},
                                   {"categories", List(schema.categories)},
                                   {"text", Truth(!schema.text.empty())},
                                   {"tokens", Truth(!schema.tokens.empty())},
                                   {"label", List(schema.labels), schema.kind().label == LabelForm::kNumbers},
                                   {"classes", List(schema.classes)},
                                   {"hidden", Whole(network.hidden)},
                                   {"layers", Whole(network.layers)},
                                   {"bidirectional", Truth(network.bidirectional)},
                                   {"dense", absl::StrCat("[", absl::StrJoin(network.dense, ","), "]")},
                                   // A step model hashes its categories into the rows.
                                   {"vocabulary", Whole(network.vocabulary), !sequences},
                                   {"embedding", Whole(network.embedding)}};
  if (schema.kind().forecasts()) {
    settings.insert(settings.end(), {{"targets", List(schema.targets)}, {"horizon", Whole(schema.horizon)}});
  }
  if (schema.kind().reads_context) settings.push_back({"context", Whole(options.context)});
  if (sequences) {
    settings.insert(settings.end(), {{"pooling", Text(network.pooling == Pooling::kMax ? "max" : "last")},
                                     {"padding", options.padding ? Number(*options.padding) : "null"}});
  } else {
    constexpr std::array kScalings = {"device", "fleet", "none"};
    settings.insert(settings.end(), {{"scaling", Text(kScalings[static_cast<size_t>(ScalingOf(options))])},
                                     {"calendar", Truth(UsesCalendar(options))},
                                     {"resample", Number(static_cast<double>(options.resample) / kSecond)}});
  }
  return settings;
}

std::string Shown(Json value) {
  std::string json = simdjson::minify(value);
  if (json.size() <= kMostShownBytes) return json;
  size_t end = kMostShownBytes;
  while ((json[end] & 0xC0) == 0x80) --end;  // to the start of a character
  return json.substr(0, end) + "...";
}

bool Same(Json one, Json other) {
  if (one.is_number() && other.is_number()) return one.get_double().value() == other.get_double().value();
  return simdjson::minify(one) == simdjson::minify(other);
}

// A file need not state a setting. One that it does state must agree.
absl::Status CheckSettings(simdjson::dom::object stated, const LearnerOptions& options) {
  std::vector<std::string> differences;
  simdjson::dom::parser parser;
  for (const Setting& setting : SettingsOf(options)) {
    Json theirs;
    if (!setting.binding || stated[setting.key].get(theirs) != simdjson::SUCCESS) continue;
    const Json ours = parser.parse(setting.json);
    if (Same(theirs, ours)) continue;
    differences.push_back(
        absl::StrCat(setting.key, " is ", Shown(theirs), " in the file and ", Shown(ours), " in the configuration"));
  }
  return differences.empty() ? absl::OkStatus() : absl::InvalidArgumentError(absl::StrJoin(differences, "; "));
}

absl::Status ReadWords(Json json, std::vector<std::string>& words) {
  simdjson::dom::array list;
  if (json.get(list) != simdjson::SUCCESS) return absl::InvalidArgumentError("its words are not a list");
  for (const Json item : list) {
    std::string_view word;
    if (item.get(word) != simdjson::SUCCESS) {
      return absl::InvalidArgumentError(absl::StrCat("word ", words.size(), " is ", Shown(item), ", and must be text"));
    }
    words.emplace_back(word);
  }
  return absl::OkStatus();
}

absl::Status ReadMetadata(const Metadata& metadata, const LearnerOptions& options, NamedWeights& weights) {
  if (!metadata.contains(kOwnMetadataKey)) return absl::OkStatus();
  simdjson::dom::parser parser;
  simdjson::dom::object stated;
  if (parser.parse(metadata.at(kOwnMetadataKey)).get(stated) != simdjson::SUCCESS) {
    return absl::DataLossError(absl::StrCat("its metadata ", Quoted(kOwnMetadataKey), " is not a JSON object"));
  }
  Json value;
  if (stated["version"].get(value) == simdjson::SUCCESS && Shown(value) != absl::StrCat(kVersion)) {
    return absl::FailedPreconditionError(absl::StrCat("it has version ", Shown(value),
                                                      " and this release reads version ", kVersion,
                                                      "; use the release that wrote it, or a later one"));
  }
  TIDEMILL_RETURN_IF_ERROR(CheckSettings(stated, options));
  return stated["words"].get(value) == simdjson::SUCCESS ? ReadWords(value, weights.words) : absl::OkStatus();
}

bool StartsWithAny(std::string_view name, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) { return name.starts_with(prefix); });
}
bool IsScale(std::string_view name) { return StartsWithAny(name, {"input.", "label.", "token.", "device."}); }
bool IsAboveLstm(std::string_view name) { return StartsWithAny(name, {"dense.", "head."}); }

// The state_dict of an LSTM that is no part of a larger module has no prefix.
std::string FullName(const std::string& name) {
  return StartsWithAny(name, {"weight_ih_l", "weight_hh_l", "bias_ih_l", "bias_hh_l"}) ? "lstm." + name : name;
}

absl::Status ReadTensors(const SafetensorsFile& file, NamedWeights& weights) {
  for (const auto& [name, entry] : file.entries()) {
    if (FullName(name) != name && file.entries().contains(FullName(name))) {
      return absl::InvalidArgumentError(absl::StrCat("it has both ", Quoted(name), " and ", Quoted(FullName(name))));
    }
    if (IsScale(name) || IsAboveLstm(name) || StartsWithAny(FullName(name), {"embedding.", "lstm."})) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("it has the tensor ", Quoted(name),
                     ", and the layers must be called embedding, lstm, dense.0, dense.1 and so on, and head"));
  }
  for (const auto& [name, entry] : file.entries()) {
    if (IsScale(name)) {
      TIDEMILL_ASSIGN_OR_RETURN(weights.scales[name], file.Read<double>(entry));
    } else {
      TIDEMILL_ASSIGN_OR_RETURN(weights.tensors[FullName(name)], file.Read<float>(entry));
    }
  }
  return absl::OkStatus();
}

// A softmax over two logits is the logistic function of their difference.
void FoldTwoLogits(NamedWeights& weights) {
  const auto weight = weights.tensors.find("head.weight"), bias = weights.tensors.find("head.bias");
  const auto has_two = [&](auto found) {
    return found != weights.tensors.end() && !found->second.shape.empty() && found->second.shape[0] == 2;
  };
  if (!has_two(weight) || !has_two(bias)) return;
  for (Array<float>* array : {&weight->second, &bias->second}) {
    const size_t width = array->values.size() / 2;
    for (size_t i = 0; i < width; ++i) array->values[i] = array->values[width + i] - array->values[i];
    array->values.resize(width);
    array->shape[0] = 1;
  }
}

}  // namespace

absl::Status WriteWeightsFile(const LearnerOptions& options, const NamedWeights& weights, ByteSink write) {
  std::vector<Setting> settings = SettingsOf(options);
  settings.push_back({"features", absl::StrCat(BackendOptionsFor(options).network.features)});
  settings.push_back({"outputs", absl::StrCat(weights.tensors.at("head.bias").values.size())});
  settings.push_back({"words", List(weights.words)});
  settings.push_back({"devices", List(weights.devices)});
  std::string json = absl::StrCat(R"({"version":)", kVersion);
  for (const Setting& setting : settings) absl::StrAppend(&json, ",\"", setting.key, "\":", setting.json);
  json += '}';
  return WriteSafetensors(weights.scales, weights.tensors, {{"format", "pt"}, {kOwnMetadataKey, std::move(json)}},
                          write);
}

absl::StatusOr<NamedWeights> ReadWeightsFile(const Path& path, const LearnerOptions& options) {
  TIDEMILL_ASSIGN_OR_RETURN(const SafetensorsFile file, SafetensorsFile::Open(path));
  NamedWeights weights;
  TIDEMILL_RETURN_IF_ERROR(ReadMetadata(file.metadata(), options, weights));
  TIDEMILL_RETURN_IF_ERROR(ReadTensors(file, weights));
  if (BackendOptionsFor(options).network.loss == Loss::kLogistic) FoldTwoLogits(weights);
  return weights;
}

absl::StatusOr<bool> AddMissingHead(Weights& untrained, NamedWeights& weights) {
  const auto above = [](const auto& tensor) { return IsAboveLstm(tensor.first); };
  if (std::ranges::any_of(weights.tensors, above)) return false;
  TIDEMILL_ASSIGN_OR_RETURN(const NamedWeights fresh, untrained.Export());
  std::ranges::copy_if(fresh.tensors, std::inserter(weights.tensors, weights.tensors.end()), above);
  return true;
}

}  // namespace tidemill
