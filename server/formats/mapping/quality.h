#pragma once

#include <absl/status/statusor.h>

#include <span>
#include <string>
#include <string_view>

namespace tidemill {

// Whether a quality flag's trimmed `text` is one of `good`, without regard to letter case or the spelling of a number.
// With no `good`, it goes by the flags that mean the same everywhere. Any other is an error: 0 is good in OPC UA, and
// bad in OPC DA.
absl::StatusOr<bool> IsGoodQuality(std::string_view text, std::span<const std::string> good);

}  // namespace tidemill
