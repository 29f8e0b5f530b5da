#pragma once

#include <absl/status/statusor.h>

#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/archive.h"
#include "learn/options.h"

namespace tidemill {

// What stored state is compatible with: the columns and the settings of the model that it was made for.
struct Compatibility {
  struct Setting {
    std::string key, value;

    void Transfer(Archive& archive) { archive(key, value); }
  };

  static Compatibility Of(const LearnerOptions& options);
  void Transfer(Archive& archive) {
    version = archive.version();
    archive(inputs, categories, targets, fixed);
    if (version >= 2) archive(known_ahead);
  }
  // What it was, or for one that is not listed its default, or failing that empty.
  std::string_view ValueOf(std::string_view key) const;

  std::vector<std::string> inputs, categories, targets;  // these may change
  // Those that may not, and the horizon, which may. One that is not listed, as in state from before it existed, has its
  // default.
  std::vector<Setting> fixed;
  std::vector<std::string> known_ahead;  // these may change too
  uint32_t version = kFormatVersion;     // of the file that it came from
};

// Where each of a stored list of columns now stands, going by their names.
class Renaming {
 public:
  Renaming() = default;
  // Of `size` columns that have not changed.
  explicit Renaming(size_t size) : size_(size) {}
  Renaming(const std::vector<std::string>& stored, const std::vector<std::string>& now);

  bool same() const { return same_; }

  // `values` is [rows, columns, width]. A column that is new keeps what it holds.
  template <typename Values>
  void Transfer(Archive& archive, Values&& values, size_t width = 1, size_t rows = 1) const {
    const std::span all(values);
    if (same_) return archive.Each(all.first(rows * size_ * width));
    for (size_t row = 0; row < rows; ++row) {
      for (const size_t place : places_) {
        if (place < size_) {
          archive.Each(all.subspan((row * size_ + place) * width, width));
        } else {
          auto dropped = all.empty() ? std::ranges::range_value_t<Values>() : all.front();
          for (size_t i = 0; i < width && archive.ok(); ++i) archive(dropped);
        }
      }
    }
  }

  // Rearranges a value for each stored column, and gives new columns `missing`. Any other number is left alone.
  template <typename T>
  void Apply(std::vector<T>& values, const T& missing) const {
    if (same_ || values.size() != places_.size()) return;
    std::vector<T> moved(size_, missing);
    for (size_t i = 0; i < places_.size(); ++i) {
      if (places_[i] < size_) moved[places_[i]] = std::move(values[i]);
    }
    values = std::move(moved);
  }

 private:
  size_t size_ = 0;
  bool same_ = true;
  std::vector<size_t> places_;  // `size_` for one that is gone
};

// How to read stored state into a model as it now is.
struct Renamings {
  // InvalidArgument, naming each difference, if `stored` is of no use to a model of `now`.
  static absl::StatusOr<Renamings> Between(const Compatibility& stored, const Compatibility& now);

  Renaming inputs, categories, targets;
  Renaming tables;  // of embeddings: one if there are categories
  Renaming known_ahead;
  uint32_t version = kFormatVersion;  // of the stored bytes
  size_t stored_horizon = 1, horizon = 1;
};

}  // namespace tidemill
