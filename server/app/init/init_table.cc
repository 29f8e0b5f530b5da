#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "app/init/init_survey.h"
#include "base/status.h"
#include "formats/files/csv/csv_layout.h"
#include "formats/files/csv/csv_rows.h"
#include "formats/files/json/json_rows.h"
#include "formats/text/text.h"

namespace tidemill {
namespace {

constexpr size_t kMaxRows = 20'000, kMaxColumns = 512, kMaxBytes = size_t{64} << 20;
constexpr size_t kLayoutRows = 500, kLayoutBytes = size_t{1} << 20;

size_t Width(const CsvRow& row) {
  size_t width = row.cells.size();
  while (width > 0 && row.cells[width - 1].empty()) --width;
  return width;
}

// With no names to look for, the header is the first row of words that is about as wide as most rows are.
struct Header {
  CsvLayout layout;
  CsvRows::Position end;
  size_t score = 0;
};

absl::StatusOr<Header> TryHeader(CsvRows& rows, char separator) {
  std::vector<std::pair<CsvRow, CsvRows::Position>> first;
  std::map<size_t, size_t> widths;
  rows.Seek({});
  for (CsvRow row; first.size() < kLayoutRows && rows.position().offset < kLayoutBytes;) {
    TIDEMILL_ASSIGN_OR_RETURN(const bool more, rows.Next(separator, row));
    if (!more) break;
    if (first.empty() && row.problem == kTooManyCells) return UnreadableHeader(row);
    first.emplace_back(row, rows.position());
    ++widths[Width(row)];
  }
  size_t usual = 0, count = 0;
  for (const auto& [width, rows_of_it] : widths) {
    if (rows_of_it >= count) std::tie(usual, count) = std::pair(width, rows_of_it);
  }
  for (const auto& [row, end] : first) {
    const size_t width = Width(row);
    const auto words = std::ranges::count_if(row.cells, [](const std::string& cell) {
      return !cell.empty() && cell.find_first_not_of("0123456789+-.,:;/|\t eETZ") != std::string::npos;
    });
    // R's header lacks a name for the row numbers.
    if (width + (row.starts_quoted && usual > 2) < usual || width == 0) continue;
    if (words * 2 < width && std::ranges::any_of(row.cells, [](const std::string& cell) {
          return cell.find_first_of("0123456789") != std::string::npos;
        })) {
      break;
    }
    return Header{{.separator = separator,
                   .header = {row.cells.begin(), row.cells.begin() + static_cast<ptrdiff_t>(width)},
                   .header_cells = row.cells.size()},
                  end,
                  count * (width > 1 ? 1000 : 1) + width};
  }
  return Header{};
}

absl::Status SurveyCsv(std::unique_ptr<InputFile> file, SurveyTable& table, Findings& findings) {
  CsvRows rows(std::move(file));
  Header best;
  for (const char separator : {',', ';', '\t', '|'}) {
    TIDEMILL_ASSIGN_OR_RETURN(Header header, TryHeader(rows, separator));
    if (header.score > best.score) best = std::move(header);
  }
  const std::vector<std::string>& names = best.layout.header;
  if (names.empty()) {
    return absl::FailedPreconditionError(
        "no row looks like a header: add one, or write the configuration by hand with `columns` and `separator`");
  }
  if (!std::ranges::all_of(
          names, [](const std::string& name) { return IsUtf8(name) && name.find('\0') == std::string::npos; })) {
    return absl::FailedPreconditionError(
        "its header is not UTF-8 text: give --encoding, such as windows-1252 or utf-16");
  }
  rows.Seek(best.end);
  std::vector<CsvRow> first;
  for (CsvRow row; first.size() < kLayoutRows && rows.position().offset < 2 * kLayoutBytes; first.push_back(row)) {
    if (!rows.Next(best.layout.separator, row).value_or(false)) break;
  }
  TIDEMILL_ASSIGN_OR_RETURN(const bool row_names, HasRowNames(best.layout, first));
  rows.Seek(best.end);
  rows.Release();

  std::vector<NamedText> values;
  for (CsvRow row; !table.full();) {
    TIDEMILL_ASSIGN_OR_RETURN(const bool more, rows.Next(best.layout.separator, row));
    if (!more) break;
    if (row.cells.size() < names.size() + row_names) continue;
    values.clear();
    for (size_t i = 0; i < names.size(); ++i) {
      if (!names[i].empty()) values.push_back({names[i], row.cells[i + row_names]});
    }
    table.Add(values, {});
  }
  findings.notes.push_back(absl::StrCat("Looked at ", table.rows().size(), " rows of CSV."));
  return absl::OkStatus();
}

absl::Status SurveyJson(std::unique_ptr<InputFile> file, SurveyTable& table, Findings& findings) {
  JsonRows rows(std::move(file));
  for (JsonRow row; !table.full();) {
    TIDEMILL_ASSIGN_OR_RETURN(const bool more, rows.Next(row));
    if (!more) break;
    for (const std::vector<NamedText>& values : ListJsonValues(row.text)) table.Add(values, {});
  }
  findings.notes.push_back(absl::StrCat("Looked at ", table.rows().size(), " rows of JSON."));
  return absl::OkStatus();
}

}  // namespace

bool SurveyTable::full() const {
  return rows_.size() >= kMaxRows || bytes_ + rows_.size() * columns_.size() * sizeof(std::string) >= kMaxBytes;
}

void SurveyTable::Add(const std::vector<NamedText>& values, Row row) {
  if (full() || values.empty()) return;
  rows_.push_back(std::move(row));
  for (Column& column : columns_) column.texts.emplace_back();
  for (const auto& [name, text] : values) {
    if (!index_.contains(name)) {
      if (columns_.size() == kMaxColumns || name.empty() || !IsUtf8(name)) continue;
      index_[name] = columns_.size();
      columns_.push_back({name, std::vector<std::string>(rows_.size())});
    }
    columns_[index_[name]].texts.back() = text;
    bytes_ += text.size();
  }
}

absl::StatusOr<SurveyTable> SurveyFile(const std::string& path, Findings& findings) {
  TIDEMILL_ASSIGN_OR_RETURN(std::unique_ptr<InputFile> file, InputFile::Open(path, findings.source.encoding));
  SurveyTable table;
  const auto survey = JsonRows::Suits(path, *file) ? SurveyJson : SurveyCsv;
  TIDEMILL_RETURN_IF_ERROR(survey(std::move(file), table, findings));
  if (table.rows().empty()) return absl::FailedPreconditionError("it has no rows that can be read");
  return table;
}

}  // namespace tidemill
