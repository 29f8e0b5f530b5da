#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "app/init/names.h"
#include "app/init/survey.h"
#include "base/status.h"
#include "formats/files/csv/csv_layout.h"
#include "formats/files/csv/csv_rows.h"
#include "formats/files/json/json_rows.h"
#include "formats/text/text.h"

namespace tidemill {
namespace {

constexpr size_t kLayoutRows = 500, kLayoutBytes = size_t{1} << 20;
// Rows that hold figures and are as wide as the data may be titles, but not this many.
constexpr size_t kMostWideTitles = 20;

size_t Width(const CsvRow& row) {
  size_t width = row.cells.size();
  while (width > 0 && row.cells[width - 1].empty()) --width;
  return width;
}

bool IsWord(const std::string& cell) {
  return cell.find_first_not_of("0123456789+-.,:;/|\t eETZ") != std::string::npos;
}

// Whether it has a number or a time.
bool HasFigure(const CsvRow& row) {
  return std::ranges::any_of(row.cells, [](const std::string& cell) {
    return !IsWord(cell) && cell.find_first_of("0123456789") != std::string::npos;
  });
}

struct Header {
  CsvLayout layout;
  CsvRows::Position end;
  size_t score = 0;  // of its separator
};

// More is better. A logger's title may be as wide as its header, and its units always are, but they come later.
auto HeaderRank(const CsvRow& row, size_t usual_cells) {
  const bool timed = std::ranges::any_of(row.cells, SuggestsTime);
  const bool fits = row.cells.size() == usual_cells || (row.starts_quoted && row.cells.size() + 1 == usual_cells);
  return std::tuple(fits, !HasFigure(row), timed);
}

size_t Commonest(const std::map<size_t, size_t>& counts) {
  size_t usual = 0, most = 0;
  for (const auto& [value, count] : counts) {
    if (count >= most) std::tie(usual, most) = std::pair(value, count);
  }
  return usual;
}

// With no names to look for, the header is a row of words that is about as wide as most rows are.
absl::StatusOr<Header> TryHeader(CsvRows& rows, char separator) {
  std::vector<std::pair<CsvRow, CsvRows::Position>> first;
  std::map<size_t, size_t> widths, sizes;
  rows.Seek({});
  for (CsvRow row; first.size() < kLayoutRows && rows.position().offset < kLayoutBytes;) {
    TIDEMILL_ASSIGN_OR_RETURN(const bool more, rows.Next(separator, row));
    if (!more) break;
    if (first.empty() && row.problem == kTooManyCells) return UnreadableHeader(row);
    if (IsAnnotation(row)) continue;
    first.emplace_back(row, rows.position());
    ++widths[Width(row)];
    ++sizes[row.cells.size()];
  }
  const size_t usual = Commonest(widths), usual_cells = Commonest(sizes);
  Header header;
  const CsvRow* best = nullptr;
  size_t figures = 0;
  for (const auto& [row, end] : first) {
    const size_t width = Width(row);
    // R's header lacks a name for the row numbers.
    if (width + (row.starts_quoted && usual > 2) < usual || width == 0) continue;
    const bool figure = HasFigure(row);
    if (figure && ++figures > kMostWideTitles) break;
    // Channels may be called 1, 2 and 3.
    const bool named =
        static_cast<size_t>(std::ranges::count_if(row.cells, IsWord)) * 2 >= width || SuggestsTime(row.cells.front());
    if (figure && (best != nullptr || !named)) continue;
    if (best != nullptr && HeaderRank(row, usual_cells) <= HeaderRank(*best, usual_cells)) continue;
    best = &row;
    header = {{.separator = separator,
               .header = {row.cells.begin(), row.cells.begin() + static_cast<ptrdiff_t>(width)},
               .header_cells = row.cells.size()},
              end,
              widths[usual] * (width > 1 ? 1000 : 1) + width};
  }
  return header;
}

absl::StatusOr<Header> FindAnyHeader(CsvRows& rows) {
  Header best;
  for (const char separator : {',', ';', '\t', '|'}) {
    TIDEMILL_ASSIGN_OR_RETURN(Header header, TryHeader(rows, separator));
    if (header.score > best.score) best = std::move(header);
  }
  const Texts& names = best.layout.header;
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
  TIDEMILL_ASSIGN_OR_RETURN(best.layout.row_names, HasRowNames(best.layout, first));
  rows.Seek(best.end);
  return best;
}

// A fault beyond the rows that fill the table ends the survey, and is left for the trial to report.
absl::StatusOr<bool> GoesOn(const absl::StatusOr<bool>& more, const SurveyTable& table) {
  return table.full() ? more.value_or(false) && table.offered() < kMaxRowsRead : more;
}

absl::Status SurveyCsv(std::unique_ptr<InputFile> file, SurveyTable& table) {
  CsvRows rows(std::move(file));
  TIDEMILL_ASSIGN_OR_RETURN(const Header header, FindAnyHeader(rows));
  rows.Release();
  Texts names = header.layout.header;
  const bool row_names = header.layout.row_names;
  std::vector<NamedText> values;
  bool annotated = false;
  int unit_rows = kMaxUnitRows;
  for (CsvRow row;;) {
    TIDEMILL_ASSIGN_OR_RETURN(const bool more, GoesOn(rows.Next(header.layout.separator, row), table));
    if (!more) return absl::OkStatus();
    // InfluxDB's tables may each have other columns.
    const bool flux = row.cells.size() > 3 && row.cells[1] == "result" && row.cells[2] == "table";
    const bool announced = std::exchange(annotated, IsAnnotation(row));
    if (annotated) continue;
    if (announced || flux) names = row.cells;
    if (row.cells.size() < names.size() + row_names) continue;
    if (std::equal(names.begin(), names.end(), row.cells.begin())) {
      unit_rows = kMaxUnitRows;
      continue;
    }
    if (unit_rows > 0 && LooksLikeUnits(row)) {
      --unit_rows;
      continue;
    }
    unit_rows = 0;
    values.clear();
    for (size_t i = 0; i < names.size(); ++i) {
      if (!names[i].empty()) values.push_back({names[i], row.cells[i + row_names]});
    }
    table.Add(values, {});
  }
}

absl::Status SurveyJson(std::unique_ptr<InputFile> file, SurveyTable& table, std::string& list) {
  JsonRows rows(std::move(file));
  for (JsonRow row;;) {
    TIDEMILL_ASSIGN_OR_RETURN(const bool more, GoesOn(rows.Next(row), table));
    if (!more) return absl::OkStatus();
    for (const std::vector<NamedText>& values : ListJsonReadings(row.text, list)) table.Add(values, {});
  }
}

}  // namespace

absl::StatusOr<SurveyTable> SurveyFile(const std::string& path, Findings& findings) {
  TIDEMILL_ASSIGN_OR_RETURN(std::unique_ptr<InputFile> file, InputFile::Open(path, findings.source.encoding));
  SurveyTable table;
  const bool json = JsonRows::Suits(path, *file);
  TIDEMILL_RETURN_IF_ERROR(json ? SurveyJson(std::move(file), table, findings.source.readings)
                                : SurveyCsv(std::move(file), table));
  if (table.rows().empty()) return absl::FailedPreconditionError("it has no rows that can be read");
  table.Finish();
  findings.Note("Looked at ", table.offered() >= kMaxRowsRead ? "the first " : "", table.offered(), " rows of ",
                json ? "JSON." : "CSV.");
  return table;
}

}  // namespace tidemill
