#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/source_options.h"

namespace tidemill {

// Reads the lists of numbers that stand for sequences: JSON's, those that Python and NumPy print, and bare numbers
// apart by spaces, commas or semicolons. An error's message goes on from the name of the field.
// One thread at a time may use it.
class NumberLists {
 public:
  NumberLists(const SourceOptions& source, size_t max_steps);

  // Whether a whole field says that it has no list.
  bool IsAbsent(std::string_view text) const;

  // Sets `values` to [steps, width], from a list of steps or a flat list. `text` must be trimmed and not absent.
  absl::Status ReadSteps(std::string_view text, size_t width, std::vector<double>& values);
  // Missing ones are left out.
  absl::Status ReadTokens(std::string_view text, std::vector<int32_t>& tokens);

 private:
  absl::Status Read(std::string_view text, size_t width, std::vector<double>& values);
  // Each takes what it reads off the front of rest_.
  absl::Status TakeList(int depth);
  absl::Status TakeStep();
  absl::Status TakeSeparator(bool& more, int depth);
  absl::Status TakeNumber();
  void SkipSpace();
  // Past max_steps, values are only counted.
  void Add(double value, size_t times);
  bool SpellsMissing(std::string_view word) const;

  const size_t max_steps_;
  const std::optional<char> decimal_;
  const std::vector<std::string> missing_texts_;
  std::vector<double> missing_numbers_;
  std::vector<double> ids_;
  std::string respelt_;

  // Of the list being read.
  std::string_view rest_;
  std::vector<double>* values_ = nullptr;
  size_t width_ = 1, count_ = 0;
  bool nested_ = false, decimal_comma_ = false;
  char separator_ = 0;
};

}  // namespace tidemill
