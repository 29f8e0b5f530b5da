#pragma once

#include <array>
#include <bit>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tidemill {

static_assert(std::endian::native == std::endian::little, "stored numbers are copied as they lie in memory");

// Of checkpoints and journals alike. A release reads every version up to its own.
inline constexpr uint32_t kFormatVersion = 3;

template <typename T>
concept Number = std::is_arithmetic_v<T> && !std::same_as<T, bool>;

// Writes values as bytes, or reads them back, so that one `Transfer(Archive&)` of a class does both. That function is
// the stored format of the class: see docs/internals/storage-format.md before changing one. A field that a later
// version adds goes under `if (archive.version() >= N)`, so that older bytes leave it at its default.
//
// Reading never leaves its bytes, nor makes a list longer than they could fill. Once it has failed it reads nothing.
class Archive {
 public:
  // Appends to `out`.
  static Archive Writing(std::string& out, uint32_t version = kFormatVersion) { return {&out, {}, version}; }
  // Bytes that a release stored must be read with the `version` that their file states.
  static Archive Reading(std::string_view in, uint32_t version = kFormatVersion) { return {nullptr, in, version}; }

  uint32_t version() const { return version_; }
  bool reading() const { return out_ == nullptr; }
  bool ok() const { return ok_; }
  bool at_end() const { return in_.empty(); }
  std::string& output() { return *out_; }

  // Reading fails unless `condition` holds. Returns ok().
  bool Require(bool condition) {
    if (!condition && reading()) {
      ok_ = false;
      in_ = {};
    }
    return ok_;
  }

  template <typename... T>
  void operator()(T&... values) {
    if constexpr ((Number<T> && ...)) {
      if (!reading()) {  // in one append, which is several times as quick
        std::array<char, (sizeof(T) + ...)> bytes;
        char* at = bytes.data();
        ((std::memcpy(at, &values, sizeof(T)), at += sizeof(T)), ...);
        return Bytes(bytes.data(), bytes.size());
      }
    }
    (One(values), ...);
  }

  // Items whose number both sides know.
  template <typename Items>
  void Each(Items&& items) {
    if constexpr (Number<std::ranges::range_value_t<Items>>) {
      Bytes(std::data(items), std::span(items).size_bytes());
    } else {
      for (auto& item : items) One(item);
    }
  }

  // An index or the like. One that is read out of range becomes `least`.
  template <Number T>
  void Within(T& value, int64_t least, int64_t most) {
    One(value);
    if (!Require(value >= least && value <= most)) value = static_cast<T>(least);
  }

  // The length of a list whose items take at least `item_bytes` each.
  size_t Count(size_t count, size_t item_bytes = 1) {
    auto stored = static_cast<uint32_t>(count);
    One(stored);
    return Require(stored * item_bytes <= in_.size()) ? stored : 0;
  }

 private:
  Archive(std::string* out, std::string_view in, uint32_t version) : out_(out), in_(in), version_(version) {}

  void Bytes(void* data, size_t size) {
    if (!reading()) {
      out_->append(static_cast<const char*>(data), size);
    } else if (Require(size <= in_.size())) {
      in_.remove_prefix(in_.copy(static_cast<char*>(data), size));
    }
  }

  template <typename T>
  void One(T& value) {
    if constexpr (Number<T>) {
      Bytes(&value, sizeof value);
    } else if constexpr (std::same_as<T, bool>) {
      uint8_t byte = value ? 1 : 0;
      One(byte);
      value = byte != 0;
    } else if constexpr (requires { value.Transfer(*this); }) {
      value.Transfer(*this);
    } else {  // an array, or with its length first a string or vector
      using Item = typename T::value_type;
      if constexpr (requires { value.resize(0); }) value.resize(Count(value.size(), Number<Item> ? sizeof(Item) : 1));
      Each(value);
    }
  }

  std::string* out_;
  std::string_view in_;
  uint32_t version_;
  bool ok_ = true;
};

}  // namespace tidemill
