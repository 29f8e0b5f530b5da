#include "formats/proto/ingest_wire.h"

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/limits.h"
#include "base/utf8.h"
#include "formats/proto/protobuf.h"
#include "formats/proto/wire.h"

namespace tidemill {
namespace {

using google::protobuf::io::CodedOutputStream;

constexpr uint64_t BytesTag(int number) { return WireField::Tag(number, WireField::kBytes); }

bool IsPlainName(std::string_view name) {
  const auto ascii = [](uint8_t byte) { return byte < 0x80; };
  return name.size() <= kMaxNameBytes && (std::ranges::all_of(name, ascii) || IsUtf8(name));
}

bool ReadPlainSample(std::string_view bytes, size_t inputs, Sample& sample) {
  WireReader reader(bytes);
  for (WireField field; reader.Next(field);) {
    switch (field.tag) {
      case BytesTag(v1::Sample::kDeviceFieldNumber):
        if (!sample.device.empty() || !IsPlainName(field.bytes)) return false;
        sample.device.append(field.bytes);
        break;
      case BytesTag(v1::Sample::kIdFieldNumber):
        if (!sample.id.empty() || !IsPlainName(field.bytes)) return false;
        sample.id.append(field.bytes);
        break;
      case WireField::Tag(v1::Sample::kTimeUnixNanoFieldNumber, WireField::kFixed64):
        sample.time = static_cast<Nanos>(field.bits);
        break;
      case BytesTag(v1::Sample::kValuesFieldNumber):
        if (!sample.values.empty() || field.bytes.size() != inputs * sizeof(double)) return false;
        sample.values.resize(inputs);
        std::memcpy(sample.values.data(), field.bytes.data(), field.bytes.size());
        break;
      default:
        return false;
    }
  }
  return reader.ok() && !sample.values.empty();
}

// A message is listed twice: to this for its length, and then to a FieldWriter.
struct FieldSizer {
  void Varint(uint64_t value) { size += CodedOutputStream::VarintSize64(value); }
  void Raw(const void* /*data*/, size_t count) { size += count; }

  size_t size = 0;
};

struct FieldWriter {
  void Varint(uint64_t value) { at = CodedOutputStream::WriteVarint64ToArray(value, at); }
  void Raw(const void* data, size_t count) { at = static_cast<uint8_t*>(std::memcpy(at, data, count)) + count; }

  uint8_t* at;
};

// These leave out what proto3 leaves out.
template <typename List>
[[gnu::always_inline]] inline void ListBytes(auto& out, int number, const List& list) {
  if (list.empty()) return;
  out.Varint(BytesTag(number));
  out.Varint(list.size() * sizeof list[0]);
  out.Raw(list.data(), list.size() * sizeof list[0]);
}

[[gnu::always_inline]] inline void ListVarint(auto& out, int number, uint64_t value) {
  if (value == 0) return;
  out.Varint(WireField::Tag(number));
  out.Varint(value);
}

[[gnu::always_inline]] inline void ListFixed(auto& out, int number, const auto& value, bool present) {
  if (!present) return;
  out.Varint(WireField::Tag(number, WireField::kFixed64));
  out.Raw(&value, sizeof value);
}

template <typename Proto>
void ListIdentity(auto& out, const auto& row) {
  ListBytes(out, Proto::kDeviceFieldNumber, row.device);
  ListBytes(out, Proto::kIdFieldNumber, row.id);
  ListFixed(out, Proto::kTimeUnixNanoFieldNumber, row.time, row.time != kNoTime);
}

void ListForecast(auto& out, const Result& result) {
  using Proto = v1::Result;
  ListIdentity<Proto>(out, result);
  ListVarint(out, Proto::kOutcomeFieldNumber, static_cast<int>(result.outcome) + v1::OUTCOME_ACCEPTED);
  ListVarint(out, Proto::kModelStepFieldNumber, result.model_step);
  ListBytes(out, Proto::kInputsFieldNumber, result.inputs);
  ListFixed(out, Proto::kLossFieldNumber, result.loss, !std::isnan(result.loss));
  ListFixed(out, Proto::kAnomalyFieldNumber, result.anomaly, !std::isnan(result.anomaly));
  ListVarint(out, Proto::kAlertFieldNumber, result.alert);
  ListBytes(out, Proto::kForecastFieldNumber, result.values);
  ListBytes(out, Proto::kLowerFieldNumber, result.lower);
  ListBytes(out, Proto::kUpperFieldNumber, result.upper);
  ListBytes(out, Proto::kForecastTimesUnixNanoFieldNumber, result.forecast_times);
  ListBytes(out, Proto::kQuantilesFieldNumber, result.quantiles);
  ListVarint(out, Proto::kStaleFieldNumber, result.stale);
}

// Another core has just written them.
constexpr size_t kResultsAhead = 4;
void PrefetchLists(const Result& result) {
  for (const std::vector<double>* list : {&result.inputs, &result.values, &result.lower, &result.upper}) {
    if (list->empty()) continue;
    __builtin_prefetch(&list->front());
    __builtin_prefetch(&list->back());
  }
  __builtin_prefetch(result.forecast_times.data());
}

// Appends the head of a field of `size` bytes, and room for them.
FieldWriter BeginField(int number, size_t size, std::string& out) {
  FieldSizer whole{size};
  whole.Varint(BytesTag(number));
  whole.Varint(size);
  out.resize(out.size() + whole.size);
  FieldWriter writer{reinterpret_cast<uint8_t*>(out.data() + out.size() - whole.size)};
  writer.Varint(BytesTag(number));
  writer.Varint(size);
  return writer;
}

template <typename Lister>
void AppendListed(int number, std::string& out, Lister list) {
  FieldSizer sizer;
  list(sizer);
  FieldWriter writer = BeginField(number, sizer.size, out);
  list(writer);
}

template <typename Proto, typename Row>
void AppendGenerated(int number, const Schema& schema, const Row& row, Proto& scratch, std::string& out) {
  scratch.Clear();
  ToProto(schema, row, scratch);
  scratch.SerializeWithCachedSizesToArray(BeginField(number, scratch.ByteSizeLong(), out).at);
}

}  // namespace

std::optional<PlainRequest> PlainRequest::Scan(std::string_view bytes) {
  WireReader outer(bytes);
  WireField field;
  if (!outer.Next(field) || field.tag != BytesTag(v1::IngestRequest::kBatchFieldNumber)) return std::nullopt;
  PlainRequest request;
  request.batch_ = field.bytes;
  if (outer.Next(field) || !outer.ok()) return std::nullopt;
  WireReader reader(request.batch_);
  while (reader.Next(field)) {
    if (field.tag == BytesTag(v1::SampleBatch::kSamplesFieldNumber)) {
      ++request.size_;
    } else if (field.tag == BytesTag(v1::SampleBatch::kModelFieldNumber) && IsPlainName(field.bytes)) {
      request.model_ = field.bytes;
    } else if (field.tag != BytesTag(v1::SampleBatch::kColumnsFieldNumber)) {
      return std::nullopt;
    }
  }
  return reader.ok() ? std::optional(request) : std::nullopt;
}

bool PlainRequest::Read(const Schema& schema, std::string_view default_device, Reusable<Sample>& samples) const {
  if (schema.kind().sequence_network() || schema.inputs.empty() || !schema.categories.empty()) return false;
  size_t columns = 0;
  WireReader reader(batch_);
  for (WireField field; reader.Next(field);) {
    if (field.tag == BytesTag(v1::SampleBatch::kSamplesFieldNumber)) {
      Sample& sample = samples.Add();
      if (!ReadPlainSample(field.bytes, schema.inputs.size(), sample)) return false;
      if (sample.device.empty()) sample.device = default_device;
    } else if (field.tag == BytesTag(v1::SampleBatch::kColumnsFieldNumber)) {
      if (columns == schema.inputs.size() || field.bytes != schema.inputs[columns++]) return false;
    }
  }
  return columns == schema.inputs.size();
}

void AppendWireResults(const Schema& schema, std::span<const Result> results, std::string& out) {
  constexpr int kNumber = v1::ResultBatch::kResultsFieldNumber;
  const bool forecasts = schema.kind().answer == AnswerForm::kForecast;
  v1::Result scratch;
  for (size_t i = 0; i < results.size(); ++i) {
    const Result& result = results[i];
    if (i + kResultsAhead < results.size()) PrefetchLists(results[i + kResultsAhead]);
    if (forecasts && result.reason.empty() && result.row_time == kNoTime) {
      AppendListed(kNumber, out, [&](auto& fields) { ListForecast(fields, result); });
    } else {
      AppendGenerated(kNumber, schema, result, scratch, out);
    }
  }
}

void AppendWireSample(const Schema& schema, const Sample& sample, std::string& out) {
  constexpr int kNumber = v1::SampleBatch::kSamplesFieldNumber;
  if (!sample.categories.empty() || !sample.label.empty() || !sample.text.empty() || !sample.tokens.empty()) {
    thread_local v1::Sample scratch;
    return AppendGenerated(kNumber, schema, sample, scratch, out);
  }
  AppendListed(kNumber, out, [&](auto& fields) {
    ListIdentity<v1::Sample>(fields, sample);
    ListBytes(fields, v1::Sample::kValuesFieldNumber, sample.values);
  });
}

}  // namespace tidemill
