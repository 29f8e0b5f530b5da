#pragma once

#include <absl/functional/function_ref.h>

#include <string_view>

namespace tidemill {

// Gives `take` each word of UTF-8 `text`, in lower case. A word is a run of letters, digits and underscores, with their
// combining marks and any apostrophes between them, or one emoji. Of a very long one, only the start is given. Stored
// vocabularies rest on these rules.
void ForEachWord(std::string_view text, absl::FunctionRef<void(std::string_view)> take);

}  // namespace tidemill
