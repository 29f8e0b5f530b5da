// JSON messages, of readings or of labels.

#include <algorithm>

#include "base/log.h"
#include "base/status.h"
#include "formats/mapping/json_records.h"
#include "formats/messages/text_decoder.h"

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
      AddRecord(records_->record(i));
    }
    return absl::OkStatus();
  }

  const std::unique_ptr<JsonRecords> records_;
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

constinit const MessageFormat kJsonFormat{.name = "json", .make_decoder = ConstructDecoder<JsonDecoder>, .lists = true};

std::unique_ptr<LabelDecoder> MakeJsonLabelDecoder(const Schema& schema, const SourceOptions& source) {
  return std::make_unique<JsonLabelDecoder>(schema, source);
}

}  // namespace tidemill
