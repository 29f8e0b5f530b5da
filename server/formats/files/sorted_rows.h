#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "formats/files/file_reader.h"

namespace tidemill {

using OpenRows = std::function<absl::StatusOr<std::unique_ptr<FileReader<Sample>>>(const std::string& path)>;

// The rows of all `paths` in the order of their times. Rows of one time keep their order, and those with none come
// first. The first call of Next reads every file, and what does not fit in `memory` bytes goes to a nameless file in
// TMPDIR. With several files, a row's `problem` starts with its path.
std::unique_ptr<FileReader<Sample>> SortRows(std::vector<std::string> paths, OpenRows open, size_t memory);

}  // namespace tidemill
