#pragma once

#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include <algorithm>
#include <cstddef>
#include <string>

#include "tidemill/v1/sample.pb.h"

namespace tidemill::client {

// One quantile of one target, at each step ahead. It points into `result`, and is empty if that has no forecast.
// NotFound if the model has no such target or level.
inline absl::StatusOr<absl::Span<const double>> QuantileOf(const v1::Schema& schema, const v1::Result& result,
                                                           const std::string& target, double level) {
  const auto place = [](const auto& list, const auto& item) -> size_t {
    return std::find(list.begin(), list.end(), item) - list.begin();
  };
  const size_t targets = schema.targets_size(), levels = schema.quantiles_size(), steps = schema.horizon();
  const size_t row = place(schema.targets(), target), column = place(schema.quantiles(), level);
  if (row == targets) return absl::NotFoundError("the model has no target " + target);
  if (column == levels) return absl::NotFoundError("the model's `quantiles` do not have " + std::to_string(level));
  const absl::Span<const double> all(result.quantiles().data(), result.quantiles_size());
  if (all.empty()) return all;
  if (all.size() != targets * levels * steps) return absl::InvalidArgumentError("the result is of another model");
  return all.subspan((row * levels + column) * steps, steps);
}

}  // namespace tidemill::client
