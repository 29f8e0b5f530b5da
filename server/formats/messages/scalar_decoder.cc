#include <absl/strings/str_cat.h>

#include "base/log.h"
#include "formats/messages/text_decoder.h"
#include "formats/text/text.h"

namespace tidemill {
namespace {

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
    source.value.clear();
    source.quality.clear();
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

}  // namespace

constinit const MessageFormat kScalarFormat{
    .name = "scalar", .make_decoder = ConstructDecoder<ScalarDecoder>, .one_field = true, .lists = true};

}  // namespace tidemill
