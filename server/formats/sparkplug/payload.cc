#include "formats/sparkplug/payload.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>

#include "base/limits.h"
#include "base/random.h"
#include "base/status.h"
#include "formats/proto/wire.h"
#include "formats/text/text.h"

namespace tidemill::sparkplug {
namespace {

using Form = Metric::Form;

constexpr int kMaxTemplateDepth = 16;
// Codes of data types. The signed ones of 8, 16, 32 and 64 bits are followed by the unsigned ones.
constexpr uint8_t kInt8 = 1, kInt64 = 4, kUInt8 = 5, kUInt64 = 8, kBoolean = 11, kDateTime = 13;

constexpr uint64_t Numeric(int number) { return WireField::Tag(number); }
constexpr uint64_t Nested(int number) { return WireField::Tag(number, WireField::kBytes); }

absl::Status CheckRead(const WireReader& reader) {
  return reader.ok() ? absl::OkStatus() : absl::InvalidArgumentError("the payload is not Sparkplug B, or is cut short");
}

// A node that has no clock states 0.
absl::Status ReadTimestamp(uint64_t milliseconds, Nanos& time) {
  if (milliseconds > kNever / kMillisecond) {
    return absl::InvalidArgumentError(
        absl::StrCat("the timestamp ", milliseconds, " is not in milliseconds since 1970, as Sparkplug requires"));
  }
  time = milliseconds == 0 ? kNoTime : static_cast<Nanos>(milliseconds) * kMillisecond;
  return absl::OkStatus();
}

// The specification has 192 for good. Gateways also pass on the kinds of good that OPC has just above it.
bool IsBadQuality(std::string_view property) {
  WireReader reader(property);
  for (WireField field; reader.Next(field);) {
    if (field.tag == Numeric(3) || field.tag == Numeric(4)) return field.bits < 192 || field.bits > 255;
  }
  return false;
}

// A set of properties is a list of keys and a list of values.
bool HasBadQuality(std::string_view properties) {
  int keys = 0, values = 0, quality = -1;
  WireField field;
  for (WireReader reader(properties); reader.Next(field);) {
    if (field.tag != Nested(1)) continue;
    if (field.bytes == "Quality" || field.bytes == "quality") quality = keys;
    ++keys;
  }
  for (WireReader reader(properties); quality >= 0 && reader.Next(field);) {
    if (field.tag == Nested(2) && values++ == quality) return IsBadQuality(field.bytes);
  }
  return false;
}

Form FormOf(uint64_t tag) {
  switch (tag) {
    case Numeric(10):
      return Form::kInt;
    case Numeric(11):
      return Form::kLong;
    case WireField::Tag(12, WireField::kFixed32):
      return Form::kFloat;
    case WireField::Tag(13, WireField::kFixed64):
      return Form::kDouble;
    case Numeric(14):
      return Form::kBoolean;
    case Nested(15):
      return Form::kText;
    case Nested(18):
      return Form::kTemplate;
    case Nested(16):
    case Nested(17):
    case Nested(19):
      return Form::kOther;
    default:
      return Form::kNone;
  }
}

absl::Status ReadMetricField(const WireField& field, Metric& metric) {
  switch (field.tag) {
    case Nested(1):
      metric.name = field.bytes;
      break;
    case Numeric(2):
      metric.alias = field.bits;
      break;
    case Numeric(3):
      return field.bits == 0 ? absl::OkStatus() : ReadTimestamp(field.bits, metric.time);
    case Numeric(4):
      metric.type = static_cast<uint8_t>(std::min<uint64_t>(field.bits, UINT8_MAX));
      break;
    case Numeric(5):
      metric.historical |= field.bits != 0;
      break;
    case Numeric(7):
      metric.unavailable |= field.bits != 0;
      break;
    case Nested(9):
      metric.unavailable |= HasBadQuality(field.bytes);
      break;
    default:
      if (const Form form = FormOf(field.tag); form != Form::kNone) {
        metric.form = form;
        metric.bits = field.bits;
        metric.bytes = field.bytes;
      }
  }
  return absl::OkStatus();
}

// Both of Sparkplug's algorithms begin with a header, by which zlib tells them apart.
absl::Status InflateBody(std::string_view body, std::string& out) {
  z_stream stream{};
  if (inflateInit2(&stream, MAX_WBITS + 32) != Z_OK) return absl::ResourceExhaustedError("out of memory");
  const absl::Cleanup end = [&] { inflateEnd(&stream); };
  stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(body.data()));
  stream.avail_in = body.size();
  int result = Z_OK;
  for (out.clear(); result == Z_OK && out.size() < kMaxMessageBytes;) {
    out.resize(std::max<size_t>(2 * out.size(), 1024));
    stream.next_out = reinterpret_cast<Bytef*>(out.data()) + stream.total_out;
    stream.avail_out = out.size() - stream.total_out;
    result = inflate(&stream, Z_NO_FLUSH);
    if (result == Z_OK && stream.avail_out > 0) result = Z_DATA_ERROR;  // the body is cut short
  }
  out.resize(stream.total_out);
  if (result == Z_STREAM_END) return absl::OkStatus();
  return absl::InvalidArgumentError(result == Z_OK ? "the compressed payload has more than 16 MiB when unpacked"
                                                   : "the compressed payload is damaged, or neither GZIP nor DEFLATE");
}

template <typename Value>
void WriteNumber(Value value, std::string& text) {
  std::array<char, 32> digits;
  text.assign(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr);
}

// The fields are unsigned. Senders put -1 of 8 bits there as 255, or extend its sign to 32 or 64 bits, and some do the
// latter with unsigned types too.
bool WriteInteger(const Metric& metric, uint8_t type, std::string& text) {
  const bool is_signed = type >= kInt8 && type <= kInt64, is_unsigned = type >= kUInt8 && type <= kUInt64;
  const int width = is_signed || is_unsigned ? 8 << (type - kInt8) % 4 : 64;
  const bool in_32_bits = metric.form == Form::kInt || (width <= 32 && metric.bits >> 32 == 0);
  auto value = in_32_bits ? static_cast<int32_t>(metric.bits) : static_cast<int64_t>(metric.bits);
  if (value < 0 && type == 0) return false;
  if (value < 0 && (is_unsigned || type == kDateTime)) {
    WriteNumber(metric.bits & UINT64_MAX >> (64 - std::min(width, in_32_bits ? 32 : 64)), text);
    return true;
  }
  if (is_signed && width < 32 && value >> (width - 1) == 1) value -= int64_t{1} << width;
  WriteNumber(value, text);
  return true;
}

bool IsProtocolsOwn(std::string_view name) {
  return name == "bdSeq" || name.starts_with("Node Control/") || name.starts_with("Device Control/") ||
         name.starts_with("Node Info/") || name.starts_with("Properties/");
}

}  // namespace

absl::Status Payload::Read(std::string_view bytes) {
  std::optional<std::string_view> compressed;
  time_ = kNoTime;
  seq_.reset();
  TIDEMILL_RETURN_IF_ERROR(ReadPlain(bytes, compressed));
  if (!compressed) return absl::OkStatus();
  TIDEMILL_RETURN_IF_ERROR(InflateBody(*compressed, inflated_));
  TIDEMILL_RETURN_IF_ERROR(ReadPlain(inflated_, compressed));
  return compressed ? absl::InvalidArgumentError("the payload is compressed twice") : absl::OkStatus();
}

void Payload::Release() {
  if (metrics_.capacity() > 4096) std::vector<Metric>().swap(metrics_);
  if (inflated_.capacity() > 65536) std::string().swap(inflated_);
  metrics_.clear();
}

absl::Status Payload::ReadPlain(std::string_view bytes, std::optional<std::string_view>& compressed) {
  metrics_.clear();
  std::string_view uuid, body;
  WireReader reader(bytes);
  for (WireField field; reader.Next(field);) {
    if (field.tag == Numeric(1)) TIDEMILL_RETURN_IF_ERROR(ReadTimestamp(field.bits, time_));
    if (field.tag == Nested(2)) TIDEMILL_RETURN_IF_ERROR(AddMetric(field.bytes, -1, 0));
    if (field.tag == Numeric(3)) seq_ = static_cast<uint8_t>(field.bits);
    if (field.tag == Nested(4)) uuid = field.bytes;
    if (field.tag == Nested(5)) body = field.bytes;
  }
  compressed = uuid == "SPBV1.0_COMPRESSED" ? std::optional(body) : std::nullopt;
  return CheckRead(reader);
}

absl::Status Payload::AddMetric(std::string_view bytes, int parent, int depth) {
  if (metrics_.size() == kMaxMetrics || depth > kMaxTemplateDepth) {
    return absl::InvalidArgumentError(absl::StrCat("the payload has more than ", kMaxMetrics,
                                                   " metrics, or templates more than ", kMaxTemplateDepth, " deep"));
  }
  Metric metric{.parent = parent};
  if (parent >= 0) {
    metric.time = metrics_[parent].time;
    metric.historical = metrics_[parent].historical;
    metric.unavailable = metrics_[parent].unavailable;
  }
  WireReader reader(bytes);
  for (WireField field; reader.Next(field);) TIDEMILL_RETURN_IF_ERROR(ReadMetricField(field, metric));
  TIDEMILL_RETURN_IF_ERROR(CheckRead(reader));
  metrics_.push_back(metric);
  return metric.form == Form::kTemplate ? AddMembers(static_cast<int>(metrics_.size()) - 1, depth) : absl::OkStatus();
}

absl::Status Payload::AddMembers(int parent, int depth) {
  const std::string_view bytes = metrics_[parent].bytes;
  WireField field;
  for (WireReader reader(bytes); reader.Next(field);) {
    if (field.tag == Numeric(5) && field.bits != 0) return absl::OkStatus();  // a definition
  }
  WireReader reader(bytes);
  while (reader.Next(field)) {
    if (field.tag == Nested(2)) TIDEMILL_RETURN_IF_ERROR(AddMetric(field.bytes, parent, depth + 1));
  }
  return CheckRead(reader);
}

std::optional<uint64_t> Payload::bd_seq() const {
  for (const Metric& metric : metrics_) {
    if (metric.parent < 0 && metric.name == "bdSeq" && (metric.form == Form::kLong || metric.form == Form::kInt))
      return metric.bits;
  }
  return std::nullopt;
}

bool WriteValue(const Metric& metric, uint8_t type, std::string& text) {
  text.clear();
  switch (metric.unavailable ? Form::kNone : metric.form) {
    case Form::kInt:
    case Form::kLong:
      return WriteInteger(metric, type, text);
    case Form::kFloat:
      WriteNumber(std::bit_cast<float>(static_cast<uint32_t>(metric.bits)), text);
      break;
    case Form::kDouble:
      WriteNumber(std::bit_cast<double>(metric.bits), text);
      break;
    case Form::kBoolean:
      text = metric.bits != 0 ? "true" : "false";
      break;
    // One byte too many is enough for a category to be refused.
    case Form::kText:
      text = Trimmed(metric.bytes).substr(0, kMaxNameBytes + 1);
      break;
    default:
      break;
  }
  if (text.empty()) text = kNoValue;
  return true;
}

uint64_t PathOf(std::string_view name, uint64_t parent) {
  for (size_t slash = name.find('/'); slash != std::string_view::npos; slash = name.find('/')) {
    parent = StableHash(name.substr(0, slash), Mix(parent + 1));
    name.remove_prefix(slash + 1);
  }
  return StableHash(name, Mix(parent + 1));
}

std::string RebirthCommand(Nanos now) {
  const auto timestamp = static_cast<uint64_t>(now / kMillisecond);
  const std::string metric =
      WireBytes(1, "Node Control/Rebirth") + WireNumber(3, timestamp) + WireNumber(4, kBoolean) + WireNumber(14, 1);
  return WireNumber(1, timestamp) + WireBytes(2, metric);
}

absl::StatusOr<std::vector<std::string>> NumericMetrics(std::string_view birth) {
  Payload payload;
  TIDEMILL_RETURN_IF_ERROR(payload.Read(birth));
  std::vector<std::string> paths, numeric;
  for (const Metric& metric : payload.metrics()) {
    // A name that is too long for an input stays so, but no longer grows with each level.
    std::string path = metric.parent < 0 ? "" : paths[metric.parent] + "/";
    paths.push_back(path.append(metric.name).substr(0, kMaxNameBytes + 1));
    if (metric.type >= kInt8 && metric.type <= kBoolean && !metric.name.empty() && path.size() <= kMaxNameBytes &&
        IsUtf8(path) && !IsProtocolsOwn(path)) {
      numeric.push_back(std::move(path));
    }
  }
  return numeric;
}

}  // namespace tidemill::sparkplug
