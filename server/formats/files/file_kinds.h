// Files that are not plain text: those that are recognised only to be refused, and gzip for output.
#pragma once

#include <absl/status/status.h>

#include <string>
#include <string_view>

namespace tidemill {

// An error that says what it is and what to do, if a file that starts with `bytes` is Parquet, a workbook or the like.
absl::Status CheckReadableKind(std::string_view bytes);

// An error if `path` promises a kind of file that is not written. A name that ends in .gz will do only with `gzip`.
absl::Status CheckWritableName(std::string_view path, bool gzip);

bool NamesGzip(std::string_view path);
std::string_view WithoutGzipEnding(std::string_view path);

// `text` as the file at `path` is to hold it. In a gzip file each such piece is a whole member, so the file is valid
// after any of them, and may be cut back to there and continued.
std::string PackedFor(std::string_view path, std::string_view text);

}  // namespace tidemill
