#pragma once

#include <absl/status/statusor.h>

#include <span>
#include <string>
#include <vector>

#include "formats/files/csv/csv_rows.h"
#include "formats/mapping/record_mapper.h"
#include "formats/source_options.h"

namespace tidemill {

// Where the wanted fields stand in a CSV file's rows.
struct CsvLayout {
  static constexpr int kAbsent = -1;

  char separator = ',';
  std::vector<std::string> header;  // up to its last name
  size_t header_cells = 0;          // with the empty ones after that
  std::vector<int> columns;         // for each field, its index in `header`, or kAbsent
  bool row_names = false;           // each row has a cell before those that the header names
};

// Finds the header, which is the first row that has every required field under some separator, and leaves `rows` just
// after it. Names match exactly or else without regard to letter case, spaces and underscores.
absl::StatusOr<CsvLayout> FindHeader(CsvRows& rows, const std::vector<Field>& fields, const SourceOptions& source);

// Whether rows such as `first_rows` start with R's row numbers. An error if they have one cell too many for a reason
// that is not plain.
absl::StatusOr<bool> HasRowNames(const CsvLayout& layout, std::span<const CsvRow> first_rows);

}  // namespace tidemill
