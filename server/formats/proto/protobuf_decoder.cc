// Reads samples and labels out of protobuf messages, whether they came over gRPC or MQTT.

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>

#include "base/limits.h"
#include "base/log.h"
#include "base/status.h"
#include "formats/mapping/sequence_limits.h"
#include "formats/messages/message_decoder.h"
#include "formats/proto/protobuf.h"

namespace tidemill {
namespace {

using Names = google::protobuf::RepeatedPtrField<std::string>;

// Where each of the model's columns stands among those that a message names.
class ColumnOrder {
 public:
  ColumnOrder(const char* field, const Names& given, const std::vector<std::string>& wanted)
      : field_(field), given_(given.size()), wanted_(wanted.size()) {
    if (std::ranges::equal(given, wanted)) return;
    constexpr int kAbsent = -1;
    absl::flat_hash_map<std::string, int> found;
    for (const std::string& name : wanted) found[name] = kAbsent;
    for (int i = 0; i < given.size(); ++i) {
      const auto entry = found.find(given[i]);
      if (entry == found.end()) continue;
      if (entry->second != kAbsent) Fail("names ", given[i], " twice");
      entry->second = i;
    }
    for (const std::string& name : wanted) {
      if (found[name] == kAbsent) Fail("lacks ", name, ", which the model needs");
      positions_.push_back(found[name]);
    }
  }

  const absl::Status& status() const { return status_; }

  // Puts `values` in the model's order, or sets `problem`.
  template <typename Values, typename T>
  void Pick(const char* what, const Values& values, std::vector<T>& out, std::string& problem) const {
    if (!status_.ok()) {
      problem = Message(status_);
    } else if (values.size() != given_) {
      problem = absl::StrCat("it has ", values.size(), " ", what, ", but `", field_, "` names ", given_);
    } else if (positions_.empty()) {
      out.assign(values.begin(), values.begin() + wanted_);
    } else {
      for (const int position : positions_) out.push_back(values[position]);
    }
  }

  // The same for each step of a window.
  template <typename Values>
  absl::Status PickSteps(const Values& values, size_t max_steps, std::vector<double>& out) const {
    TIDEMILL_RETURN_IF_ERROR(status_);
    if (values.size() % given_ != 0) {
      return absl::InvalidArgumentError(absl::StrCat("it has ", values.size(),
                                                     " values, which are not whole steps of the ", given_, " that `",
                                                     field_, "` names"));
    }
    const size_t steps = values.size() / given_;
    TIDEMILL_RETURN_IF_ERROR(CheckSteps(steps, max_steps));
    if (positions_.empty()) {
      out.assign(values.begin(), values.end());
      return absl::OkStatus();
    }
    out.reserve(steps * wanted_);
    for (int first = 0; first < values.size(); first += given_) {
      for (const int position : positions_) out.push_back(values[first + position]);
    }
    return absl::OkStatus();
  }

 private:
  void Fail(const char* verb, const std::string& name, const char* rest) {
    status_.Update(absl::InvalidArgumentError(absl::StrCat("`", field_, "` ", verb, Quoted(name), rest)));
  }

  const char* field_;
  int given_, wanted_;
  std::vector<int> positions_;  // empty if the order is the model's
  absl::Status status_;
};

bool FitsName(const char* what, std::string_view name, std::string& problem) {
  if (name.size() <= kMaxNameBytes) return true;
  problem = absl::StrCat("the ", what, " ", Quoted(name), " is longer than ", kMaxNameBytes, " bytes");
  return false;
}

// A sample and a label state their device, id, time and truth alike.
template <typename Proto, typename Row>
void ReadIdentity(const Proto& in, std::string_view default_device, Row& out) {
  const std::string_view device = in.device().empty() ? default_device : in.device();
  if (FitsName("device name", device, out.problem)) out.device = device;
  if (!in.id().empty() && FitsName("id", in.id(), out.problem)) out.id = in.id();
  if (in.has_time_unix_nano()) out.time = in.time_unix_nano();
}

template <typename Proto>
void ReadTruth(const Proto& in, const Schema& schema, const ColumnOrder& order, std::vector<double>& truth,
               std::string& problem) {
  const LabelForm form = schema.kind().label;
  if (form == LabelForm::kNumbers) {
    if (!in.label_class().empty()) problem = "a regress model takes `label_values`, not `label_class`";
    if (!in.label_values().empty()) order.Pick("label values", in.label_values(), truth, problem);
  } else if (form == LabelForm::kClass) {
    if (!in.label_values().empty()) problem = "a classify model takes `label_class`, not `label_values`";
    if (in.label_class().empty()) return;
    const auto found = std::ranges::find(schema.classes, in.label_class());
    if (found == schema.classes.end()) {
      problem = absl::StrCat(Quoted(in.label_class()), " is not one of the model's classes");
    } else {
      truth.push_back(static_cast<double>(found - schema.classes.begin()));
    }
  } else if (form == LabelForm::kToken && (!in.label_class().empty() || !in.label_values().empty())) {
    if (schema.labels.empty()) {
      problem = "this model has no `label`: it learns each token from those before it";
    } else if (!in.label_class().empty()) {
      problem = "a next_token model takes `label_values`, not `label_class`";
    } else {
      order.Pick("label values", in.label_values(), truth, problem);
    }
  }
}

template <typename Values>
void ReadValues(const Values& values, const Schema& schema, const ColumnOrder& order, Sample& sample) {
  if (!schema.kind().windows()) {
    order.Pick("values", values, sample.values, sample.problem);
  } else if (const absl::Status read = order.PickSteps(values, schema.max_steps, sample.values); !read.ok()) {
    sample.problem = Message(read);
  }
}

absl::Status ReadTokens(const v1::Sample& in, const Schema& schema, Sample& sample) {
  if (!schema.text.empty()) {
    if (in.text().empty() && !in.tokens().empty())
      return absl::InvalidArgumentError("the model reads `text`, not `tokens`");
    TIDEMILL_RETURN_IF_ERROR(CheckTextBytes(in.text().size(), schema.max_steps));
    sample.text = in.text();
  } else if (!schema.tokens.empty()) {
    if (in.tokens().empty() && !in.text().empty())
      return absl::InvalidArgumentError("the model reads `tokens`, not `text`");
    TIDEMILL_RETURN_IF_ERROR(CheckSteps(in.tokens_size(), schema.max_steps));
    sample.tokens.assign(in.tokens().begin(), in.tokens().end());
  }
  return absl::OkStatus();
}

bool HasReading(const Sample& sample) {
  return !sample.text.empty() || !sample.tokens.empty() ||
         std::ranges::any_of(sample.values, [](double value) { return std::isfinite(value); }) ||
         std::ranges::any_of(sample.categories, [](const std::string& category) { return !category.empty(); });
}

// For payloads that are a tidemill.v1.SampleBatch.
class ProtobufDecoder final : public MessageDecoder {
 public:
  ProtobufDecoder(Schema schema, const SourceOptions& /*source*/) : schema_(std::move(schema)) {}

  void Decode(const MessageTopic& topic, std::string_view payload, Reusable<Sample>& samples) override {
    if (const absl::Status parsed = Parse(payload); !parsed.ok()) {
      Sample& sample = samples.Add();
      if (topic.device.size() <= kMaxNameBytes) sample.device = topic.device;
      sample.problem = Message(parsed);
      return;
    }
    const size_t first = samples.size();
    ReadSamples(batch_, schema_, topic.device.empty() ? "default" : topic.device, samples).IgnoreError();
    if (std::any_of(samples.begin() + first, samples.end(), HasReading)) return;
    for (size_t i = first; i < samples.size(); ++i) {
      if (samples[i].problem.empty()) samples[i].problem = "the message has no usable value";
    }
  }

 private:
  absl::Status Parse(std::string_view payload) {
    if (payload.size() > kMaxMessageBytes) {
      return absl::InvalidArgumentError(absl::StrCat("the payload is larger than ", kMaxMessageBytes, " bytes"));
    }
    if (!batch_.ParseFromArray(payload.data(), static_cast<int>(payload.size()))) {
      return absl::InvalidArgumentError("the payload is not a tidemill.v1.SampleBatch, or has text that is not UTF-8");
    }
    if (batch_.samples().empty()) return absl::InvalidArgumentError("the payload holds no samples");
    return CheckBatchSize(schema_, batch_.samples_size());
  }

  const Schema schema_;
  v1::SampleBatch batch_;
};

}  // namespace

absl::Status CheckBatchSize(const Schema& schema, size_t samples) {
  const size_t limit = std::min(kMaxBatchSamples, kMaxBatchOutputs / std::max<size_t>(1, schema.predicted_numbers()));
  if (samples <= std::min(limit, schema.max_batch)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("the batch has ", samples, " samples, and this model takes at most ",
                                                 std::min(limit, schema.max_batch), "; split it",
                                                 schema.max_batch < limit ? ", or raise max_memory" : ""));
}

absl::Status ReadSamples(const v1::SampleBatch& batch, const Schema& schema, std::string_view default_device,
                         Reusable<Sample>& samples) {
  const ColumnOrder inputs("columns", batch.columns(), schema.inputs);
  const ColumnOrder categories("category_columns", batch.category_columns(), schema.categories);
  static const std::vector<std::string> no_names;
  const ColumnOrder labels("label_columns", batch.label_columns(),
                           schema.kind().label == LabelForm::kClass ? no_names : schema.labels);
  for (const v1::Sample& in : batch.samples()) {
    Sample& sample = samples.Add();
    ReadIdentity(in, default_device, sample);
    ReadTruth(in, schema, labels, sample.label, sample.problem);
    categories.Pick("categories", in.categories(), sample.categories, sample.problem);
    for (const std::string& category : sample.categories) FitsName("category", category, sample.problem);
    if (in.float_values().empty()) {
      ReadValues(in.values(), schema, inputs, sample);
    } else if (in.values().empty()) {
      ReadValues(in.float_values(), schema, inputs, sample);
    } else {
      sample.problem = "it has both `values` and `float_values`";
    }
    if (!schema.kind().sequence_network()) continue;
    if (const absl::Status read = ReadTokens(in, schema, sample); !read.ok()) sample.problem = Message(read);
    if (!sample.problem.empty()) ShedSequence(sample);
  }
  if (batch.samples().empty()) return absl::OkStatus();
  return inputs.status().ok() ? categories.status() : inputs.status();
}

absl::Status CheckTakesLabels(const Schema& schema) {
  if (schema.kind().late_labels) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("model ", Quoted(schema.model),
                                                 schema.kind().forecasts()
                                                     ? " forecasts, and takes no labels"
                                                     : " predicts the next token, and takes no later labels"));
}

absl::Status ReadLabels(const v1::AddLabelsRequest& request, const Schema& schema, Nanos arrival,
                        Reusable<Label>& labels) {
  TIDEMILL_RETURN_IF_ERROR(CheckTakesLabels(schema));
  if (request.labels_size() > kMaxBatchSamples) {
    return absl::InvalidArgumentError(absl::StrCat("the request has ", request.labels_size(),
                                                   " labels, and the limit is ", kMaxBatchSamples, "; split it"));
  }
  const ColumnOrder order("label_columns", request.label_columns(), schema.labels);
  if (schema.kind().label == LabelForm::kNumbers) TIDEMILL_RETURN_IF_ERROR(order.status());
  for (const v1::Label& in : request.labels()) {
    Label& label = labels.Add();
    label.time = arrival;
    ReadIdentity(in, "default", label);
    ReadTruth(in, schema, order, label.values, label.problem);
    if (label.values.empty() && label.problem.empty()) label.problem = "the label has no value";
  }
  return absl::OkStatus();
}

constinit const MessageFormat kProtobufFormat{
    .name = "protobuf", .make_decoder = ConstructDecoder<ProtobufDecoder>, .lists = true};

}  // namespace tidemill
