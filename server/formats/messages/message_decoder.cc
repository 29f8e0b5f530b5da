#include "formats/messages/message_decoder.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>

#include "base/limits.h"
#include "base/log.h"
#include "base/status.h"
#include "formats/mapping/json_records.h"
#include "formats/messages/text_decoder.h"
#include "formats/text/text.h"

namespace tidemill {
namespace {

class JsonDecoder final : public TextDecoder {
 public:
  JsonDecoder(const Schema& schema, const SourceOptions& source)
      : TextDecoder(schema, source),
        records_(JsonRecords::Create(fields(), {.max_records = max_readings(), .readings = source.readings})) {}

 private:
  absl::Status ReadText(std::string_view /*topic_field*/, std::string_view text) override {
    TIDEMILL_ASSIGN_OR_RETURN(const size_t count, records_->Read(text));
    for (size_t i = 0; i < count; ++i) {
      TIDEMILL_RETURN_IF_ERROR(CheckRoom());
      Add(records_->record(i));
    }
    return absl::OkStatus();
  }

  const std::unique_ptr<JsonRecords> records_;
};

// The payload is one value, of the field that the topic names or else of the model's only one.
class ScalarDecoder final : public TextDecoder {
 public:
  ScalarDecoder(const Schema& schema, const SourceOptions& source)
      : TextDecoder(schema, WithoutKeys(source)),
        names_(mapper().InputNames()),
        named_by_topic_(source.topic.find("{field}") != std::string::npos),
        texts_(fields().size()) {}

 private:
  // A bare value has no keys, so these are the files' alone.
  static SourceOptions WithoutKeys(SourceOptions source) {
    source.device.clear();
    source.time.clear();
    source.id.clear();
    return source;
  }

  absl::Status ReadText(std::string_view topic_field, std::string_view text) override {
    const std::string_view name = named_by_topic_ ? topic_field : names_.front();
    const int field = FindField(name);
    if (field < 0) {
      return absl::InvalidArgumentError(
          absl::StrCat("the topic's field ", Quoted(name), " is not one of ", QuotedList(names_)));
    }
    if (text.size() >= 2 && text.front() == '"' && text.back() == '"') text = Trimmed(text.substr(1, text.size() - 2));
    texts_[field] = text;
    Sample& sample = Add(texts_);
    if (!mapper().HasValue(texts_, sample))
      sample.problem = absl::StrCat(Quoted(text), " is no usable value of ", Quoted(name));
    texts_[field] = {};
    return absl::OkStatus();
  }

  const std::vector<std::string> names_;
  const bool named_by_topic_;
  std::vector<std::string_view> texts_;
};

class JsonLabelDecoder final : public LabelDecoder {
 public:
  JsonLabelDecoder(const Schema& schema, const SourceOptions& source)
      : mapper_(RecordMapper::ForLabels(schema, source)),
        text_(source),
        records_(JsonRecords::Create(mapper_.fields(), {.max_records = MaxReadings(schema)})),
        blank_(mapper_.fields().size()) {}

  void Decode(std::string_view topic_device, std::string_view payload, Reusable<Label>& labels) override {
    const absl::StatusOr<std::string_view> text = text_.Of(payload);
    const absl::StatusOr<size_t> count = text.ok() ? records_->Read(*text) : text.status();
    const size_t read = count.value_or(0);
    for (size_t i = 0; i < std::max<size_t>(read, 1); ++i) {
      Label& label = labels.Add();
      mapper_.Map(topic_device, read > 0 ? records_->record(i) : Record(blank_), label);
      if (!count.ok()) label.problem = Message(count.status());
      if (label.problem.empty() && label.id.empty() && label.time == kNoTime) label.time = WallTime();
    }
  }

 private:
  RecordMapper mapper_;
  PayloadText text_;
  const std::unique_ptr<JsonRecords> records_;
  const std::vector<std::string_view> blank_;
};

}  // namespace

size_t MaxReadings(const Schema& schema) {
  return std::clamp<size_t>(kMaxBatchOutputs / std::max({schema.outputs(), schema.inputs.size(), size_t{1}}), 1,
                            kMaxBatchSamples);
}

std::unique_ptr<MessageDecoder> MakeTextDecoder(const Schema& schema, const SourceOptions& source) {
  switch (source.format) {
    case MessageFormat::kScalar:
      return std::make_unique<ScalarDecoder>(schema, source);
    case MessageFormat::kSenml:
      return MakeSenmlDecoder(schema, source);
    case MessageFormat::kInflux:
      return MakeInfluxDecoder(schema, source);
    default:
      return std::make_unique<JsonDecoder>(schema, source);
  }
}

std::unique_ptr<LabelDecoder> MakeJsonLabelDecoder(const Schema& schema, const SourceOptions& source) {
  return std::make_unique<JsonLabelDecoder>(schema, source);
}

}  // namespace tidemill
