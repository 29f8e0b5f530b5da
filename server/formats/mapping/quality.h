#pragma once

#include <absl/status/statusor.h>

#include <span>
#include <string>
#include <string_view>

namespace tidemill {

// One of OPC DA's codes for good, which may say that a value is at a limit or was overridden.
bool IsGoodOpcCode(std::string_view text);
// One of OPC UA's codes for uncertain and bad, with or without a sign.
bool IsBadOpcCode(std::string_view text);

// Whether a quality flag's trimmed `text` is one of `good`, without regard to letter case or the spelling of a number.
// With no `good`, it goes by the flags that mean the same everywhere. Any other is an error: 0 is good in OPC UA, and
// bad in OPC DA.
absl::StatusOr<bool> IsGoodQuality(std::string_view text, std::span<const std::string> good);

}  // namespace tidemill
