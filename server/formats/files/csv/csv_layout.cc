#include "formats/files/csv/csv_layout.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <tuple>

#include "base/log.h"
#include "base/status.h"
#include "formats/text/text.h"

namespace tidemill {
namespace {

constexpr int kMaxTitleRows = 200;
constexpr size_t kMaxTitleBytes = size_t{1} << 20;

// A row, tried as the header.
struct Candidate {
  CsvLayout layout;
  CsvRows::Position end;
  uint64_t line = 0;
  std::vector<std::string> lacking;  // required fields
  std::string doubled;               // a field that fits two columns

  // Less is better.
  auto rank() const { return std::tuple(lacking.size(), lacking.empty() ? line : 0, -std::ssize(layout.header)); }
};

Candidate Try(const std::vector<std::string>& cells, char separator, const std::vector<Field>& fields) {
  Candidate candidate{.layout = {.separator = separator, .header = cells, .header_cells = cells.size()}};
  std::vector<std::string>& header = candidate.layout.header;
  while (!header.empty() && header.back().empty()) header.pop_back();

  absl::flat_hash_map<std::string, std::vector<int>> exact, loose;
  for (const Field& field : fields) exact[field.name];
  for (int i = 0; i < header.size(); ++i) {
    // A column that is one field's to the letter is no other's: "t" and "T" may both be wanted.
    (exact.contains(header[i]) ? exact[header[i]] : loose[Loosely(header[i])]).push_back(i);
  }
  absl::flat_hash_map<std::string, int> claims;
  for (const Field& field : fields) claims[Loosely(field.name)] += exact[field.name].empty();
  std::vector<bool> present;
  for (const Field& field : fields) {
    std::vector<int> found = exact[field.name];
    if (const std::string name = Loosely(field.name); found.empty() && claims[name] == 1) found = loose[name];
    candidate.layout.columns.push_back(found.empty() ? CsvLayout::kAbsent : found.front());
    if (found.empty() && field.required) candidate.lacking.push_back(field.name);
    if (found.size() > 1) candidate.doubled = field.name;
    present.push_back(!found.empty());
  }
  for (std::string& name : UnmetChoices(fields, present)) candidate.lacking.push_back(std::move(name));
  return candidate;
}

absl::StatusOr<std::optional<Candidate>> BestCandidate(CsvRows& rows, const std::string& separators,
                                                       const std::vector<Field>& fields) {
  std::optional<Candidate> best;
  CsvRow row;
  absl::Status unreadable;  // the likelier cause, if no header is found
  size_t failed_first = 0;  // separators; quotes go wrong with any but the right one
  for (const char separator : separators) {
    rows.Seek({});
    std::optional<CsvRows::Position> first_table;  // whose rows are data, though they may come before the header
    for (int i = 0; i <= kMaxTitleRows && rows.position().offset < kMaxTitleBytes; ++i) {
      const CsvRows::Position start = rows.position();
      TIDEMILL_ASSIGN_OR_RETURN(const bool more, rows.Next(separator, row));
      if (!more || (best && best->lacking.empty() && row.line > best->line)) break;
      if (row.problem == kTooManyCells || (i == 0 && !row.problem.empty() && ++failed_first == separators.size())) {
        unreadable.Update(UnreadableHeader(row));
      }
      Candidate candidate = Try(row.cells, separator, fields);
      candidate.end = first_table.value_or(rows.position());
      if (!first_table && IsFluxHeader(row.cells)) first_table = start;
      candidate.line = row.line;
      if (!best || candidate.rank() < best->rank()) best = std::move(candidate);
    }
  }
  if (best && !best->lacking.empty()) TIDEMILL_RETURN_IF_ERROR(unreadable);
  return best;
}

// The separator that gives the first row as many cells as there are columns.
absl::StatusOr<char> SeparatorWithoutHeader(CsvRows& rows, const std::string& separators, size_t columns) {
  if (separators.size() == 1) return separators.front();
  std::string fitting;
  CsvRow row;
  for (const char separator : separators) {
    rows.Seek({});
    TIDEMILL_ASSIGN_OR_RETURN(const bool more, rows.Next(separator, row));
    if (!more || row.cells.size() == columns) fitting += separator;
  }
  if (fitting.size() == 1 || fitting == separators) return fitting.front();
  return absl::FailedPreconditionError(
      absl::StrCat("no one separator splits its first row into the ", columns, " `columns`: set separator"));
}

}  // namespace

absl::StatusOr<CsvLayout> FindHeader(CsvRows& rows, const std::vector<Field>& fields, const SourceOptions& source) {
  // The first wins a tie, as in a file of one column.
  const std::string separators = source.separator        ? std::string(1, *source.separator)
                                 : source.decimal == ',' ? ";,\t|"
                                                         : ",;\t|";
  std::optional<Candidate> best;
  if (source.columns.empty()) {
    TIDEMILL_ASSIGN_OR_RETURN(best, BestCandidate(rows, separators, fields));
  } else {
    TIDEMILL_ASSIGN_OR_RETURN(
        const char separator,
        SeparatorWithoutHeader(rows, separators, source.columns.size() + (source.row_names == true)));
    best = Try(source.columns, separator, fields);
  }
  if (!best) return absl::FailedPreconditionError("it is empty");
  const std::vector<std::string>& header = best->layout.header;
  if (!best->lacking.empty()) {
    const bool text = std::ranges::all_of(
        header, [](const std::string& name) { return IsUtf8(name) && name.find('\0') == std::string::npos; });
    const bool nested =
        std::ranges::any_of(best->lacking, [](const std::string& name) { return name.starts_with('/'); });
    const bool series = std::ranges::count_if(fields, &Field::list) > 1;
    const char* const advice = !text    ? kEncodingAdvice
                               : nested ? "Name the file's own columns in a table [models.NAME.history]"
                               : series ? "Correct the names, or set window if one column has every input"
                                        : "Correct the names, or set separator, or columns if there is no header";
    return absl::FailedPreconditionError(absl::StrCat("there is no column ", QuotedList(best->lacking),
                                                      ". The columns found are ", QuotedList(header), ". ", advice));
  }
  if (!best->doubled.empty()) {
    return absl::FailedPreconditionError(absl::StrCat("more than one column is called ", Quoted(best->doubled),
                                                      ": rename one. The columns found are ", QuotedList(header)));
  }
  rows.Seek(best->end);
  return best->layout;
}

bool LooksLikeUnits(const CsvRow& row) {
  const auto is_data = [](std::string_view cell) {
    if (!std::isnan(ParseNumber(cell))) return true;
    if (cell.starts_with("1/") && cell.size() > 2 && absl::ascii_isalpha(cell[2])) return false;  // as in 1/min
    const size_t first = cell.find_first_not_of("+-.,(<>");
    return first != std::string_view::npos && absl::ascii_isdigit(cell[first]);
  };
  return row.problem.empty() && std::ranges::none_of(row.cells, is_data);
}

bool IsAnnotation(const CsvRow& row) {
  if (row.cells.empty()) return false;
  const std::string& first = row.cells.front();
  if (first.starts_with('#')) return first == "#group" || first == "#datatype" || first == "#default";
  return row.starts_quoted && first == "TOA5" && row.cells.size() == 8;
}

bool IsFluxHeader(const std::vector<std::string>& cells) {
  return cells.size() > 3 && cells[0].empty() && cells[1] == "result" && cells[2] == "table";
}

std::vector<int> PlacesAmong(const std::vector<std::string>& header, const std::vector<std::string>& cells) {
  absl::flat_hash_map<std::string, int> index;
  for (int i = 0; i < std::ssize(cells); ++i) index.try_emplace(cells[i], i);
  std::vector<int> places;
  places.reserve(header.size());
  for (const std::string& name : header) places.push_back(index.try_emplace(name, CsvLayout::kAbsent).first->second);
  return places;
}

absl::StatusOr<bool> HasRowNames(const CsvLayout& layout, std::span<const CsvRow> first_rows) {
  size_t longer = 0, numbered = 0;
  uint64_t line = 0;
  for (const CsvRow& row : first_rows) {
    if (row.cells.size() != layout.header_cells + 1 || row.cells.back().empty()) continue;
    if (longer++ == 0) line = row.line;
    uint64_t number = 0;
    numbered += row.starts_quoted && absl::SimpleAtoi(row.cells.front(), &number);
  }
  if (longer * 2 <= first_rows.size()) return false;
  if (numbered == longer) return true;
  return absl::FailedPreconditionError(
      absl::StrCat("line ", line,
                   " and most others have one cell more than the header. Set row_names = true if the first is the "
                   "row's name, or decimal = \",\" for one column with decimal commas; otherwise add the name that the "
                   "header lacks"));
}

}  // namespace tidemill
