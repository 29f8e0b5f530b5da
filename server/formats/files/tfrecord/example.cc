// The messages, by field number:
//   Example   1: Features           (a SequenceExample also has 2)
//   Features  1: entries of  1: name  2: Feature
//   Feature   1: list of bytes  2: of floats  3: of int64. Each list has its values, packed or not, as 1
//   Tensor    1: type  2: shape, whose 2 are dimensions of  1: size  4: the values' bytes

#include "formats/files/tfrecord/example.h"

#include <absl/strings/str_cat.h>
#include <google/protobuf/io/coded_stream.h>

#include <charconv>
#include <cstring>
#include <optional>

#include "base/limits.h"

namespace tidemill {
namespace {

using google::protobuf::io::CodedInputStream;
using Kind = Feature::Kind;

constexpr size_t kMaxFeatures = 1 << 16;
constexpr size_t kMaxTexts = kMaxSequenceSteps;

enum WireType { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };
enum TensorType { kFloat32 = 1, kFloat64 = 2, kInt32 = 3, kUint8 = 4, kInt16 = 5, kInt64 = 9 };

struct ExampleField {
  uint32_t number = 0, type = 0;
  uint64_t varint = 0;
  std::string_view bytes;  // of any other type

  bool IsMessage(uint32_t wanted) const { return number == wanted && type == kDelimited; }
};

const uint8_t* Unsigned(std::string_view bytes) { return reinterpret_cast<const uint8_t*>(bytes.data()); }

// False if `message` is malformed, or as soon as `visit` returns false.
template <typename Visit>
bool ForEachField(std::string_view message, Visit visit) {
  CodedInputStream in(Unsigned(message), static_cast<int>(message.size()));
  while (in.CurrentPosition() < std::ssize(message)) {
    const uint32_t tag = in.ReadTag();
    ExampleField field{.number = tag >> 3, .type = tag & 7};
    int size = field.type == kFixed64 ? 8 : field.type == kFixed32 ? 4 : 0;
    const bool read = field.type == kVarint      ? in.ReadVarint64(&field.varint)
                      : field.type == kDelimited ? in.ReadVarintSizeAsInt(&size)
                                                 : size > 0;
    const int start = in.CurrentPosition();
    if (field.number == 0 || !read || !in.Skip(size)) return false;
    field.bytes = message.substr(start, size);
    if (!visit(field)) return false;
  }
  return true;
}

bool ReadEntry(std::string_view entry, Feature& feature) {
  return ForEachField(entry, [&](const ExampleField& part) {
    if (part.IsMessage(1)) feature.name = part.bytes;
    return !part.IsMessage(2) || ForEachField(part.bytes, [&](const ExampleField& list) {
      if (list.type != kDelimited || list.number > 3) return true;
      feature.kind = static_cast<Kind>(list.number);
      feature.list = list.bytes;
      return true;
    });
  });
}

// These are false if the list is malformed, or would come to more than `most` values.

template <typename Stored, typename Number>
bool AppendFixed(std::string_view bytes, size_t most, std::vector<Number>& numbers) {
  const size_t first = numbers.size(), count = bytes.size() / sizeof(Stored);
  if (bytes.size() % sizeof(Stored) != 0 || first + count > most) return false;
  numbers.resize(first + count);
  for (size_t i = 0; i < count; ++i) {
    Stored value = 0;
    std::memcpy(&value, bytes.data() + i * sizeof value, sizeof value);
    numbers[first + i] = static_cast<Number>(value);
  }
  return true;
}

template <typename Number>
bool AppendFeatureList(const Feature& feature, size_t most, std::vector<Number>& numbers) {
  const auto append = [&](uint64_t integer) {
    numbers.push_back(static_cast<Number>(static_cast<int64_t>(integer)));
    return numbers.size() <= most;
  };
  return ForEachField(feature.list, [&](const ExampleField& field) {
    if (field.number != 1) return true;
    if (feature.kind == Kind::kFloats) {
      return (field.type == kDelimited || field.type == kFixed32) && AppendFixed<float>(field.bytes, most, numbers);
    }
    if (field.type != kDelimited) return field.type == kVarint && append(field.varint);
    CodedInputStream packed(Unsigned(field.bytes), static_cast<int>(field.bytes.size()));
    for (uint64_t integer = 0; packed.CurrentPosition() < std::ssize(field.bytes);) {
      if (!packed.ReadVarint64(&integer) || !append(integer)) return false;
    }
    return true;
  });
}

template <typename Number>
bool SpellList(const Feature& feature, std::vector<std::string>& texts) {
  std::vector<Number> numbers;
  if (!AppendFeatureList(feature, kMaxTexts, numbers)) return false;
  for (const Number number : numbers) {
    char text[64];
    if constexpr (std::is_integral_v<Number>) {
      texts.emplace_back(text, std::to_chars(text, std::end(text), number).ptr);
    } else {
      texts.emplace_back(text, std::to_chars(text, std::end(text), number, std::chars_format::fixed).ptr);
    }
  }
  return true;
}

struct Tensor {
  uint64_t type = 0, dimensions = 0, last_size = 0;
  double count = 1;
  std::string_view content;
};

std::optional<Tensor> TensorIn(const Feature& feature) {
  std::string_view only;
  size_t values = 0;
  const auto take = [&](const ExampleField& field) {
    only = field.bytes;
    return field.IsMessage(1) && ++values == 1;
  };
  // A tensor starts with the tag of its type, which as text would be a backspace.
  if (feature.kind != Kind::kBytes || !ForEachField(feature.list, take) || !only.starts_with('\x08')) return {};

  Tensor tensor;
  bool shaped = false;
  const auto read_dimension = [&](const ExampleField& dimension) {
    if (!dimension.IsMessage(2)) return true;
    tensor.last_size = 0;
    const bool read = ForEachField(dimension.bytes, [&](const ExampleField& size) {
      if (size.number == 1) tensor.last_size = size.varint;
      return true;
    });
    ++tensor.dimensions;
    tensor.count *= static_cast<double>(tensor.last_size);
    return read;
  };
  const bool read = ForEachField(only, [&](const ExampleField& field) {
    if (field.number == 1) tensor.type = field.varint;
    if (field.IsMessage(4)) tensor.content = field.bytes;
    shaped |= field.IsMessage(2);
    return !field.IsMessage(2) || ForEachField(field.bytes, read_dimension);
  });
  return read && shaped ? std::optional(tensor) : std::nullopt;
}

absl::Status Unreadable(size_t most) {
  return absl::InvalidArgumentError(absl::StrCat("is malformed, or has more than ", most, " values"));
}

absl::Status AppendTensor(const Tensor& tensor, std::vector<double>& numbers) {
  const auto append = [&]<typename Stored>(Stored) {
    const bool read = AppendFixed<Stored>(tensor.content, kMaxSequenceValues, numbers);
    return read && static_cast<double>(numbers.size()) == tensor.count ? absl::OkStatus()
                                                                       : Unreadable(kMaxSequenceValues);
  };
  switch (tensor.type) {
    case kFloat32:
      return append(float{});
    case kFloat64:
      return append(double{});
    case kUint8:
      return append(uint8_t{});
    case kInt16:
      return append(int16_t{});
    case kInt32:
      return append(int32_t{});
    case kInt64:
      return append(int64_t{});
    default:
      return absl::InvalidArgumentError("is a tensor, but not of float32, float64, uint8, int16, int32 or int64");
  }
}

}  // namespace

absl::Status ReadExample(std::string_view record, std::vector<Feature>& features) {
  features.clear();
  bool has_lists = false;
  const bool read = ForEachField(record, [&](const ExampleField& field) {
    has_lists |= field.IsMessage(2) && !field.bytes.empty();
    return !field.IsMessage(1) || ForEachField(field.bytes, [&](const ExampleField& entry) {
      return !entry.IsMessage(1) ||
             (ReadEntry(entry.bytes, features.emplace_back()) && features.size() <= kMaxFeatures);
    });
  });
  if (features.size() > kMaxFeatures) {
    return absl::InvalidArgumentError(absl::StrCat("it has more than ", kMaxFeatures, " features"));
  }
  if (!read) return absl::InvalidArgumentError("it is not a tf.train.Example");
  if (!has_lists) return absl::OkStatus();
  return absl::InvalidArgumentError("it is a tf.train.SequenceExample: write each window as one list of an Example");
}

bool HoldsNumbers(const Feature& feature) { return feature.kind != Kind::kBytes || TensorIn(feature).has_value(); }

absl::StatusOr<size_t> ReadNumbers(const Feature& feature, std::vector<double>& numbers) {
  numbers.clear();
  if (const std::optional<Tensor> tensor = TensorIn(feature)) {
    if (absl::Status status = AppendTensor(*tensor, numbers); !status.ok()) return status;
    return tensor->dimensions > 1 ? tensor->last_size : 0;
  }
  if (AppendFeatureList(feature, kMaxSequenceValues, numbers)) return 0;
  return Unreadable(kMaxSequenceValues);
}

absl::Status ReadTexts(const Feature& feature, std::vector<std::string>& texts) {
  texts.clear();
  if (TensorIn(feature)) return absl::InvalidArgumentError("is a tensor, where a plain list is expected");
  const auto take = [&](const ExampleField& field) {
    if (field.IsMessage(1)) texts.emplace_back(field.bytes);
    return texts.size() <= kMaxTexts;
  };
  const bool read = feature.kind == Kind::kBytes    ? ForEachField(feature.list, take)
                    : feature.kind == Kind::kFloats ? SpellList<float>(feature, texts)
                                                    : SpellList<int64_t>(feature, texts);
  return read ? absl::OkStatus() : Unreadable(kMaxTexts);
}

}  // namespace tidemill
