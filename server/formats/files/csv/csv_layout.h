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
// after it, or else before InfluxDB's earlier tables that lack a column. Names match exactly or else without regard to
// letter case, spaces and underscores.
absl::StatusOr<CsvLayout> FindHeader(CsvRows& rows, const std::vector<Field>& fields, const SourceOptions& source);

// Whether `row` could be one of those between a logger's header and its data, with units or kinds of statistic: none of
// its cells is, or starts like, a number or a date.
bool LooksLikeUnits(const CsvRow& row);
inline constexpr int kMaxUnitRows = 3;

// Whether `row` describes the table below it: an annotation of InfluxDB's CSV, or the title of a Campbell TOA5 file.
bool IsAnnotation(const CsvRow& row);

// Whether `cells` are the header of a table that InfluxDB exported, which it has even without its annotations.
bool IsFluxHeader(const std::vector<std::string>& cells);

// For each column of `header`, its index among `cells`, which are a later table's header, or CsvLayout::kAbsent.
std::vector<int> PlacesAmong(const std::vector<std::string>& header, const std::vector<std::string>& cells);

// Whether rows such as `first_rows` start with R's row numbers. An error if they have one cell too many for a reason
// that is not plain.
absl::StatusOr<bool> HasRowNames(const CsvLayout& layout, std::span<const CsvRow> first_rows);

}  // namespace tidemill
