#include "app/weights/safetensors.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <fcntl.h>
#include <simdjson.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/log.h"
#include "base/status.h"
#include "formats/text/json_text.h"

namespace tidemill {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // as in the format's own library
constexpr uint64_t kMaxFileBytes = uint64_t{32} << 30;
constexpr size_t kMaxTensors = 4096, kMaxDimensions = 8;
constexpr size_t kValuesAtOnce = size_t{1} << 16;
constexpr std::string_view kMetadataKey = "__metadata__";

using SizeBytes = std::array<char, sizeof(uint64_t)>;

template <typename T>
T Load(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

double FromHalf(const char* bytes) {
  const auto bits = Load<uint16_t>(bytes);
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const double size = exponent == 31  ? INFINITY
                      : exponent == 0 ? std::ldexp(fraction, -24)
                                      : std::ldexp(1024 + fraction, exponent - 25);
  return bits >> 15 == 0 ? size : -size;
}

struct NumberType {
  std::string_view name;
  size_t bytes;
  double (*decode)(const char*);
};
constexpr std::array<NumberType, 4> kTypes = {{
    {"F64", 8, Load<double>},
    {"F32", 4, [](const char* bytes) -> double { return Load<float>(bytes); }},
    {"F16", 2, FromHalf},
    {"BF16", 2,
     [](const char* bytes) -> double { return std::bit_cast<float>(uint32_t{Load<uint16_t>(bytes)} << 16); }},
}};

const NumberType* TypeNamed(std::string_view name) {
  const auto* const found = std::ranges::find(kTypes, name, &NumberType::name);
  return found == kTypes.end() ? nullptr : found;
}

bool ReadSizes(simdjson::simdjson_result<simdjson::dom::element> list, std::vector<int64_t>& sizes) {
  simdjson::dom::array items;
  if (list.get(items) != simdjson::SUCCESS || items.size() > kMaxDimensions) return false;
  for (const simdjson::dom::element item : items) {
    if (item.get(sizes.emplace_back()) != simdjson::SUCCESS || sizes.back() < 0) return false;
  }
  return true;
}

absl::StatusOr<SafetensorsFile::Entry> ParseEntry(std::string_view name, simdjson::dom::element json) {
  SafetensorsFile::Entry entry;
  std::string_view type;
  std::vector<int64_t> offsets;
  if (json["dtype"].get(type) != simdjson::SUCCESS || !ReadSizes(json["shape"], entry.shape) ||
      !ReadSizes(json["data_offsets"], offsets) || offsets.size() != 2) {
    return absl::DataLossError(
        absl::StrCat("the tensor ", Quoted(name), " lacks a valid dtype, shape or data_offsets"));
  }
  if (TypeNamed(type) == nullptr) {
    return absl::InvalidArgumentError(
        absl::StrCat("the tensor ", Quoted(name), " is ", Quoted(type), ", and must be F32, F64, F16 or BF16"));
  }
  auto bytes = static_cast<double>(TypeNamed(type)->bytes);  // exact up to far more than a file may have
  for (const int64_t size : entry.shape) bytes *= static_cast<double>(size);
  if (bytes != static_cast<double>(offsets[1] - offsets[0])) {
    return absl::DataLossError(absl::StrCat("the tensor ", Quoted(name), " has ", offsets[1] - offsets[0],
                                            " bytes, which do not fit its shape [", absl::StrJoin(entry.shape, ", "),
                                            "]"));
  }
  entry.type = type;
  entry.begin = offsets[0];
  entry.end = offsets[1];
  return entry;
}

absl::Status ParseMetadata(simdjson::dom::element json, Metadata& metadata) {
  if (json.is_null()) return absl::OkStatus();
  simdjson::dom::object object;
  if (json.get(object) != simdjson::SUCCESS) return absl::DataLossError("its metadata is not a JSON object");
  for (const auto [key, value] : object) {
    std::string_view text;
    if (value.get(text) != simdjson::SUCCESS || !metadata.emplace(key, text).second) {
      return absl::DataLossError(absl::StrCat("the metadata ", Quoted(key), " is not one string"));
    }
  }
  return absl::OkStatus();
}

template <typename T>
void AddTensors(const std::map<std::string, Array<T>>& arrays, std::string& header, uint64_t& offset,
                std::vector<std::string_view>& parts) {
  for (const auto& [name, array] : arrays) {
    parts.emplace_back(reinterpret_cast<const char*>(array.values.data()), array.values.size() * sizeof(T));
    AppendJsonKey(name, header);
    absl::StrAppend(&header, R"({"dtype":"F)", 8 * sizeof(T), R"(","shape":[)", absl::StrJoin(array.shape, ","),
                    R"(],"data_offsets":[)", offset, ",", offset + parts.back().size(), "]}");
    offset += parts.back().size();
  }
}

}  // namespace

absl::Status WriteSafetensors(const std::map<std::string, Array<double>>& doubles,
                              const std::map<std::string, Array<float>>& floats, const Metadata& metadata,
                              ByteSink write) {
  std::string header = "{";
  AppendJsonKey(kMetadataKey, header);
  header += '{';
  for (const auto& [key, text] : metadata) {
    AppendJsonKey(key, header);
    AppendJsonString(text, header);
  }
  header += '}';
  // The wider type comes first and the header is padded, so that a reader that maps the file finds each number aligned.
  uint64_t offset = 0;
  std::vector<std::string_view> parts;
  AddTensors(doubles, header, offset, parts);
  AddTensors(floats, header, offset, parts);
  header += '}';
  header.append((8 - header.size() % 8) % 8, ' ');
  if (header.size() > kMaxHeaderBytes) {
    return absl::OutOfRangeError(absl::StrCat("the names of its words and devices take ", header.size(),
                                              " bytes, and safetensors has room for ", kMaxHeaderBytes));
  }
  const auto size = std::bit_cast<SizeBytes>(uint64_t{header.size()});
  parts.insert(parts.begin(), {std::string_view(size.data(), size.size()), header});
  for (const std::string_view part : parts) TIDEMILL_RETURN_IF_ERROR(write(part));
  return absl::OkStatus();
}

absl::StatusOr<SafetensorsFile> SafetensorsFile::Open(const Path& path) {
  std::error_code error;
  const uint64_t size = std::filesystem::file_size(path, error);
  if (error) return absl::InvalidArgumentError(error.message());
  if (size > kMaxFileBytes) return absl::InvalidArgumentError(absl::StrCat("it is over ", kMaxFileBytes >> 30, " GiB"));
  TIDEMILL_ASSIGN_OR_RETURN(File opened, File::Open(path, O_RDONLY));
  SafetensorsFile file(std::move(opened));

  SizeBytes start{};
  TIDEMILL_RETURN_IF_ERROR(file.file_.ReadAt(0, start));
  const auto header_bytes = std::bit_cast<uint64_t>(start);
  if (header_bytes > kMaxHeaderBytes) {
    return absl::DataLossError(
        "it does not begin as safetensors does. Write it with safetensors.torch.save_file rather than torch.save, or "
        "for Keras with tidemill.from_keras");
  }
  file.data_start_ = start.size() + header_bytes;
  if (file.data_start_ > size) return absl::DataLossError("it is cut short, within its header");
  std::string header(header_bytes, '\0');
  TIDEMILL_RETURN_IF_ERROR(file.file_.ReadAt(start.size(), header));
  TIDEMILL_RETURN_IF_ERROR(file.ParseHeader(header));
  TIDEMILL_RETURN_IF_ERROR(file.CheckLayout(size - file.data_start_));
  return file;
}

absl::Status SafetensorsFile::ParseHeader(const std::string& header) {
  simdjson::dom::parser parser;
  simdjson::dom::object object;
  if (parser.parse(header).get(object) != simdjson::SUCCESS) {
    return absl::DataLossError("its header is not a JSON object");
  }
  if (object.size() > kMaxTensors) {
    return absl::InvalidArgumentError(absl::StrCat("it has more than ", kMaxTensors, " tensors"));
  }
  for (const auto [name, value] : object) {
    if (name == kMetadataKey) {
      TIDEMILL_RETURN_IF_ERROR(ParseMetadata(value, metadata_));
      continue;
    }
    TIDEMILL_ASSIGN_OR_RETURN(Entry entry, ParseEntry(name, value));
    if (!entries_.emplace(name, std::move(entry)).second) {
      return absl::DataLossError(absl::StrCat("it has the tensor ", Quoted(name), " twice"));
    }
  }
  return absl::OkStatus();
}

// Each byte belongs to exactly one tensor, so that a small file cannot ask for much memory.
absl::Status SafetensorsFile::CheckLayout(uint64_t data_bytes) const {
  std::multimap<uint64_t, uint64_t> ranges;
  for (const auto& [name, entry] : entries_) {
    if (entry.end > data_bytes) return absl::DataLossError("it is cut short, before the end of " + Quoted(name));
    if (entry.begin < entry.end) ranges.emplace(entry.begin, entry.end);
  }
  uint64_t reached = 0;
  for (const auto& [begin, end] : ranges) {
    if (begin != reached) return absl::DataLossError("its tensors overlap, or leave a gap");
    reached = end;
  }
  if (reached == data_bytes) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat("it has ", data_bytes - reached, " bytes after its last tensor"));
}

template <typename T>
absl::StatusOr<Array<T>> SafetensorsFile::Read(const Entry& entry) const {
  const NumberType& type = *TypeNamed(entry.type);
  Array<T> array{entry.shape};
  array.values.reserve((entry.end - entry.begin) / type.bytes);
  std::string part;
  for (uint64_t at = entry.begin; at < entry.end; at += part.size()) {
    part.resize(std::min<uint64_t>(entry.end - at, kValuesAtOnce * type.bytes));
    TIDEMILL_RETURN_IF_ERROR(file_.ReadAt(data_start_ + at, part));
    for (size_t i = 0; i < part.size(); i += type.bytes) array.values.push_back(static_cast<T>(type.decode(&part[i])));
  }
  return array;
}

template absl::StatusOr<Array<float>> SafetensorsFile::Read(const Entry&) const;
template absl::StatusOr<Array<double>> SafetensorsFile::Read(const Entry&) const;

}  // namespace tidemill
