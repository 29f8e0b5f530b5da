// Reads a tf.train.Example where it lies: a feature that nobody asks for costs nothing.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <string_view>
#include <vector>

namespace tidemill {

// A named list. It points into its record.
struct Feature {
  enum class Kind { kNone, kBytes, kFloats, kIntegers };  // in the order of their field numbers

  std::string_view name;
  Kind kind = Kind::kNone;
  std::string_view list;
};

// Sets `features`. Of two with one name, the later is meant.
absl::Status ReadExample(std::string_view record, std::vector<Feature>& features);

// Whether it is a list of numbers, or one tensor as tf.io.serialize_tensor writes it.
bool HoldsNumbers(const Feature& feature);
// Sets `numbers` from a feature that HoldsNumbers. Gives the last dimension of a tensor that has several, or else 0.
absl::StatusOr<size_t> ReadNumbers(const Feature& feature, std::vector<double>& numbers);
// Sets `texts` from any list. Numbers are spelt with all their digits.
absl::Status ReadTexts(const Feature& feature, std::vector<std::string>& texts);

}  // namespace tidemill
