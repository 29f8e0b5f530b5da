#pragma once

#include <string>
#include <string_view>

#include "base/result.h"
#include "base/schema.h"

namespace tidemill {

// Appends a cell of CSV, which a spreadsheet takes for text, and a comma.
void AppendCsvText(std::string_view text, std::string& out);

// Lays results out as a file: a line of JSON for each, or a CSV table.
class ResultFile {
 public:
  // `format` is "jsonl" or "csv", or empty to go by the end of `path`. `schema` must outlive this.
  ResultFile(const Schema& schema, bool resampled, std::string_view path, std::string_view format);

  // What comes before the first result.
  std::string Header() const;
  // With its line end.
  void Append(const Result& result, std::string& out) const;

 private:
  const Schema& schema_;
  const bool resampled_, csv_;
};

}  // namespace tidemill
