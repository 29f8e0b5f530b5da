// SenML in JSON (RFC 8428). The records of a pack that share a time become one sample.

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <tuple>

#include "base/limits.h"
#include "base/log.h"
#include "base/status.h"
#include "formats/mapping/json_records.h"
#include "formats/messages/text_decoder.h"
#include "formats/text/json_text.h"
#include "formats/text/text.h"

namespace tidemill {
namespace {

enum Key { kBaseName, kBaseTime, kBaseValue, kBaseSum, kName, kTime, kValue, kTruth, kText, kSum };
const std::vector<Field> kKeys = {{"bn"}, {"bt"}, {"bv"}, {"bs"}, {"n"}, {"t"}, {"v"}, {"vb"}, {"vs"}, {"s"}};

constexpr size_t kMaxRecords = 8 * kMaxBatchSamples;
// A time below this counts from now.
constexpr Nanos kFirstAbsolute = (Nanos{1} << 28) * kSecond;

// A pack has its own times, names and values, so these keys are the files' alone.
SourceOptions WithoutTime(SourceOptions source) {
  source.time.clear();
  source.value.clear();
  source.quality.clear();
  return source;
}

class SenmlDecoder final : public TextDecoder {
 public:
  SenmlDecoder(const Schema& schema, const SourceOptions& source)
      : TextDecoder(schema, WithoutTime(source)),
        records_(JsonRecords::Create(kKeys, {.max_records = kMaxRecords})),
        base_name_field_(FindField("bn")),
        texts_(fields().size()) {
    for (const Field& field : fields()) longest_name_ = std::max(longest_name_, field.name.size());
  }

 private:
  struct Entry {
    Nanos time = 0;
    std::string_view base_name;  // empty unless it is wanted, as for the device
    int field = 0;
    std::string text;

    auto sample() const { return std::tie(time, base_name); }
  };

  absl::Status ReadText(std::string_view /*topic_field*/, std::string_view text) override {
    TIDEMILL_ASSIGN_OR_RETURN(const size_t count, records_->Read(text));
    TIDEMILL_RETURN_IF_ERROR(Resolve(count));
    const bool timed = std::ranges::any_of(entries_, [](const Entry& entry) { return entry.time != 0; });
    const Nanos now = WallTime();
    for (Entry& entry : entries_) {
      if (entry.time < kFirstAbsolute) entry.time = timed ? Later(now, entry.time) : kNoTime;
    }
    std::ranges::stable_sort(entries_, {}, &Entry::sample);

    for (auto entry = entries_.begin(); entry != entries_.end();) {
      const Entry& first = *entry;
      std::ranges::fill(texts_, std::string_view());
      for (; entry != entries_.end() && entry->sample() == first.sample() && texts_[entry->field].empty(); ++entry) {
        texts_[entry->field] = entry->text;
      }
      if (base_name_field_ >= 0) texts_[base_name_field_] = first.base_name;
      TIDEMILL_RETURN_IF_ERROR(CheckRoom());
      Add(texts_).time = first.time;
    }
    return absl::OkStatus();
  }

  // Applies the base fields, each of which holds until a record states it anew, and keeps the wanted records.
  absl::Status Resolve(size_t count) {
    entries_.clear();
    std::string_view base_name;
    Nanos base_time = 0;
    double base_value = 0, base_sum = 0;
    for (size_t i = 0; i < count; ++i) {
      const Record record = records_->record(i);
      if (record[kBaseName].data() != nullptr) base_name = record[kBaseName];  // even "" replaces it
      if (!record[kBaseValue].empty()) base_value = ParseNumber(record[kBaseValue]);
      if (!record[kBaseSum].empty()) base_sum = ParseNumber(record[kBaseSum]);
      if (!record[kBaseTime].empty()) {
        TIDEMILL_ASSIGN_OR_RETURN(base_time, times_.Parse(record[kBaseTime]));
      }
      int field = FindField(record[kName]);
      if (field < 0 && base_name.size() <= longest_name_)
        field = FindField(name_.assign(base_name).append(record[kName]));
      if (field < 0) continue;

      Entry entry{.time = base_time, .field = field};
      if (base_name_field_ >= 0) entry.base_name = base_name.substr(0, kMaxNameBytes + 1);
      if (!record[kTime].empty()) {
        TIDEMILL_ASSIGN_OR_RETURN(const Nanos time, times_.Parse(record[kTime]));
        entry.time = Later(base_time, time);
      }
      entry.text = !record[kValue].empty()   ? Plus(record[kValue], base_value)
                   : !record[kTruth].empty() ? std::string(record[kTruth])
                   : !record[kText].empty()  ? std::string(record[kText])
                                             : Plus(record[kSum], base_sum);
      if (!entry.text.empty()) entries_.push_back(std::move(entry));
    }
    return absl::OkStatus();
  }

  static std::string Plus(std::string_view number, double base) {
    if (base == 0) return std::string(number);
    std::string text;
    if (const double sum = ParseNumber(number) + base; std::isfinite(sum)) AppendJsonNumber(sum, text);
    return text;
  }

  const std::unique_ptr<JsonRecords> records_;
  const TimeParser times_ = TimeParser::Create({}).value();
  const int base_name_field_;
  size_t longest_name_ = 0;
  std::vector<Entry> entries_;
  std::vector<std::string_view> texts_;
  std::string name_;
};

}  // namespace

constinit const MessageFormat kSenmlFormat{.name = "senml", .make_decoder = ConstructDecoder<SenmlDecoder>};

}  // namespace tidemill
