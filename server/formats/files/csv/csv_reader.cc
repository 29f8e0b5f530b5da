#include <absl/container/flat_hash_map.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "formats/files/csv/csv_layout.h"
#include "formats/files/csv/csv_rows.h"
#include "formats/files/record_file.h"
#include "formats/text/decimal_mark.h"
#include "formats/text/text.h"

namespace tidemill {
namespace {

// Gives a CSV file's rows as records for a mapper.
class CsvRecords final : public RecordFile {
 public:
  CsvRecords(std::unique_ptr<CsvRows> rows, CsvLayout layout, RecordMapper& mapper, const SourceOptions& source)
      : rows_(std::move(rows)),
        layout_(std::move(layout)),
        mapper_(mapper),
        decimal_(source.decimal, layout_.separator),
        texts_(layout_.columns.size()),
        table_{.unit_rows = source.columns.empty() ? kMaxUnitRows : 0} {
    for (const std::string& name : layout_.header) {
      if (!name.empty()) names_[Loosely(name)] = false;
    }
    for (size_t field = 0; field < texts_.size(); ++field) {
      const int column = layout_.columns[field];
      if (column == CsvLayout::kAbsent || !mapper.fields()[field].numeric) continue;
      number_columns_.push_back(column);
      names_[Loosely(layout_.header[column])] = true;
    }
  }

  // Settles what the header leaves open, and refuses a file whose rows would all be misread.
  absl::Status Survey(const SourceOptions& source) {
    const CsvRows::Position start = rows_->position();
    const Table first_table = table_;
    std::vector<CsvRow> first_rows;
    while (first_rows.size() < kSurveyRows && rows_->position().offset - start.offset < kSurveyBytes) {
      TIDEMILL_ASSIGN_OR_RETURN(const bool more, NextRow());
      if (!more) break;
      first_rows.push_back(row_);
    }
    rows_->Seek(start);
    table_ = first_table;
    rows_->Release();
    TIDEMILL_ASSIGN_OR_RETURN(layout_.row_names,
                              source.row_names ? *source.row_names : HasRowNames(layout_, first_rows));
    std::erase_if(first_rows, [&](const CsvRow& row) { return !ShapeProblem(row).empty(); });
    TimeSurvey times(mapper_);
    for (const CsvRow& row : first_rows) times.Observe(RecordOf(row), row.line);
    TIDEMILL_RETURN_IF_ERROR(times.status());
    return SurveyNumbers(first_rows);
  }

  absl::StatusOr<bool> Next(FileRecord& record) override {
    TIDEMILL_ASSIGN_OR_RETURN(const bool more, NextRow());
    if (!more) return false;
    record.line = row_.line;
    record.problem = ShapeProblem(row_);
    if (record.problem.empty()) {
      NoteSwallowedRows();
      const bool numbers = mapper_.always_reads_numbers() || mapper_.ReadsNumbers(RecordOf(row_));
      absl::Status status = numbers ? RespellNumbers() : absl::OkStatus();
      if (absl::IsFailedPrecondition(status)) return status;
      record.problem = Message(status);
      record.texts = RecordOf(row_);
    } else {
      std::ranges::fill(texts_, std::string_view());
      record.texts = texts_;
    }
    return true;
  }

  double progress() const override { return rows_->progress(); }

  std::vector<int> AbsentFields() const override {
    std::vector<int> absent;
    for (int field = 0; field < texts_.size(); ++field) {
      if (layout_.columns[field] == CsvLayout::kAbsent) absent.push_back(field);
    }
    return absent;
  }

  std::vector<std::string> UnusedNames() const override {
    std::vector<std::string> unused;
    for (int column = 0; column < std::ssize(layout_.header); ++column) {
      if (std::ranges::count(layout_.columns, column) == 0) unused.push_back(layout_.header[column]);
    }
    return unused;
  }

  std::vector<std::string> Warnings() const override {
    if (swallowing_ == 0) return {};
    return {absl::StrCat(first_swallowing_,
                         " are read as one row, since a quoted cell spans them, but each looks like a row",
                         swallowing_ > 1 ? absl::StrCat(" (likewise in ", swallowing_ - 1, " more places)") : "",
                         ". If the quotes are ditto or inch marks, remove them")};
  }

 private:
  // The rows under one header.
  struct Table {
    int unit_rows = 0;       // that may still come
    bool announced = false;  // the next row is another table's header
    // If its columns differ from the first table's: as from PlacesAmong, and how many it has.
    std::vector<int> places;
    size_t width = 0;
  };

  // Whether the row starts a table that may have other columns, as in InfluxDB's exports.
  bool BeginsTable() {
    const std::vector<std::string>& cells = row_.cells;
    const bool flux = IsFluxHeader(cells);
    if (!(std::exchange(table_.announced, false) || flux) || !row_.problem.empty()) return false;
    std::vector<int> places = PlacesAmong(layout_.header, cells);
    const auto shared = [&](int column) {
      return column != CsvLayout::kAbsent && places[column] != CsvLayout::kAbsent;
    };
    if (!flux && std::ranges::none_of(layout_.columns, shared)) return false;
    table_ = {.unit_rows = kMaxUnitRows, .places = std::move(places), .width = cells.size()};
    return true;
  }

  // Puts the row's cells in the first table's order.
  void Rearrange() {
    if (!row_.problem.empty()) return;
    if (row_.cells.size() != table_.width) {
      row_.problem = absl::StrCat("the row has ", row_.cells.size(), " cells instead of ", table_.width);
      return;
    }
    spare_cells_.resize(table_.places.size());
    for (size_t i = 0; i < spare_cells_.size(); ++i) {
      const int place = table_.places[i];
      spare_cells_[i] = place == CsvLayout::kAbsent ? std::string_view() : row_.cells[place];
    }
    row_.cells.swap(spare_cells_);
  }

  // Data that only lack their numbers are told from units by their time, or else by their words for no value.
  bool IsUnitRow() {
    if (number_columns_.empty() || !LooksLikeUnits(row_) || !ShapeProblem(row_).empty()) return false;
    const Record record = RecordOf(row_);
    if (!mapper_.time_fields().empty()) return !mapper_.time_parser().Parse(mapper_.TimeText(record)).ok();
    for (size_t field = 0; field < record.size() && !mapper_.long_form(); ++field) {
      if (mapper_.WantsNumber(field, record[field]) && !MeansMissing(record[field])) return true;
    }
    return false;
  }

  // Files that were joined repeat their header.
  absl::StatusOr<bool> NextRow() {
    const uint64_t first_line = rows_->position().line, passed_before = rows_->bytes_passed();
    while (true) {
      if (rows_->bytes_passed() - passed_before > kMaxBytesBetweenRows) return NoRowSince(first_line);
      TIDEMILL_ASSIGN_OR_RETURN(const bool more, rows_->Next(layout_.separator, row_));
      const std::vector<std::string>& header = layout_.header;
      if (!more) return false;
      const std::vector<std::string>& cells = row_.cells;
      if (IsAnnotation(row_)) {
        table_.announced = true;
        continue;
      }
      if (BeginsTable()) continue;
      if (cells.size() >= header.size() && std::equal(header.begin(), header.end(), cells.begin())) {
        table_ = {.unit_rows = kMaxUnitRows};
        continue;
      }
      if (!table_.places.empty()) Rearrange();
      if (!IsHeader(cells)) {
        table_.unit_rows = table_.unit_rows > 0 && IsUnitRow() ? table_.unit_rows : 0;
        if (table_.unit_rows == 0) return true;
        --table_.unit_rows;
        continue;
      }
      table_.unit_rows = kMaxUnitRows;
      const auto in_place = [&](int column) {
        return column == CsvLayout::kAbsent ||
               (column < std::ssize(cells) && Loosely(cells[column]) == Loosely(header[column]));
      };
      if (!std::ranges::all_of(layout_.columns, in_place)) {
        return absl::FailedPreconditionError(absl::StrCat("line ", row_.line, " is another header, with the columns ",
                                                          QuotedList(cells), " instead of ", QuotedList(header),
                                                          ": split the file there, and give both parts"));
      }
    }
  }

  // It has no number where one is wanted, and two of the header's names. A row of units lacks those of the numbers.
  bool IsHeader(const std::vector<std::string>& cells) const {
    for (const size_t column : number_columns_) {
      if (column >= cells.size() || cells[column].empty()) continue;
      if (cells[column].find_first_not_of("0123456789+-.,") == std::string::npos) return false;
    }
    size_t named = 0;
    bool names_number = number_columns_.empty();
    for (const std::string& cell : cells) {
      const auto found = names_.find(Loosely(cell));
      if (found == names_.end()) continue;
      ++named;
      names_number |= found->second;
    }
    return names_number && named >= std::clamp<size_t>(names_.size(), 1, 2);
  }

  // Two stray quotes make one cell of the rows between them, which is valid CSV.
  void NoteSwallowedRows() {
    const uint64_t last_line = rows_->position().line - 1;
    if (last_line == row_.line) return;
    const char separator = layout_.separator;
    // In sentences, a comma before a space is punctuation.
    const bool prose = mapper_.reads_text() && (separator == ',' || separator == ';');
    const auto holds_rows = [&](const std::string& cell) {
      const std::vector<std::string> lines = absl::StrSplit(cell, absl::ByAnyChar("\r\n"), absl::SkipEmpty());
      const ptrdiff_t wanted = std::max<ptrdiff_t>(std::ssize(lines) - 1, 1) * (std::ssize(layout_.header) - 1);
      if (cell.starts_with('[') && cell.ends_with(']')) return false;  // a list, laid out over lines
      ptrdiff_t found = std::ranges::count(cell, separator);
      for (size_t at = 1; prose && at < cell.size(); ++at) {
        found -= cell[at - 1] == separator && absl::ascii_isspace(cell[at]);
      }
      const bool trimmed = separator == '\t' || separator == ' ';
      return found > 0 && found + trimmed >= wanted;
    };
    if (std::ranges::any_of(row_.cells, holds_rows) && swallowing_++ == 0) {
      first_swallowing_ = absl::StrCat("lines ", row_.line, " to ", last_line);
    }
  }

  // With a cell too few or too many, the others may be under the wrong names.
  std::string ShapeProblem(const CsvRow& row) const {
    if (!row.problem.empty()) return row.problem;
    const size_t wanted = layout_.header.size() + layout_.row_names;
    size_t count = row.cells.size();
    while (count > wanted && row.cells[count - 1].empty()) --count;
    if (count >= wanted && count <= layout_.header_cells + layout_.row_names) return "";
    return absl::StrCat("the row has ", count, count == 1 ? " cell" : " cells", " instead of ", wanted);
  }

  // `row` must have the right shape.
  Record RecordOf(const CsvRow& row) {
    for (size_t field = 0; field < texts_.size(); ++field) {
      const int column = layout_.columns[field];
      texts_[field] = column == CsvLayout::kAbsent ? std::string_view() : row.cells[column + layout_.row_names];
    }
    return texts_;
  }

  absl::Status SurveyNumbers(std::span<const CsvRow> first_rows) {
    for (const CsvRow& row : first_rows) {
      const Record record = RecordOf(row);
      if (!mapper_.ReadsNumbers(record)) continue;
      for (size_t field = 0; field < record.size(); ++field) {
        if (mapper_.WantsNumber(field, record[field]))
          TIDEMILL_RETURN_IF_ERROR(decimal_.Observe(record[field], row.line));
      }
    }
    return absl::OkStatus();
  }

  absl::Status RespellNumbers() {
    for (size_t field = 0; field < texts_.size(); ++field) {
      if (layout_.columns[field] == CsvLayout::kAbsent) continue;
      std::string& cell = row_.cells[layout_.columns[field] + layout_.row_names];
      if (!mapper_.WantsNumber(field, cell)) continue;
      TIDEMILL_RETURN_IF_ERROR(decimal_.Respell(cell, row_.line));
    }
    return absl::OkStatus();
  }

  std::unique_ptr<CsvRows> rows_;
  CsvLayout layout_;
  RecordMapper& mapper_;
  DecimalMark decimal_;
  CsvRow row_;
  std::vector<std::string_view> texts_;  // by field
  Table table_;
  std::vector<std::string> spare_cells_;
  std::vector<size_t> number_columns_;
  absl::flat_hash_map<std::string, bool> names_;  // of the header, loosely, and whether each is of a wanted number
  uint64_t swallowing_ = 0;
  std::string first_swallowing_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RecordFile>> OpenCsvRecords(std::unique_ptr<InputFile> file, RecordMapper& mapper,
                                                           const SourceOptions& source) {
  auto rows = std::make_unique<CsvRows>(std::move(file));
  TIDEMILL_ASSIGN_OR_RETURN(CsvLayout layout, FindHeader(*rows, mapper.fields(), source));
  auto records = std::make_unique<CsvRecords>(std::move(rows), std::move(layout), mapper, source);
  TIDEMILL_RETURN_IF_ERROR(records->Survey(source));
  return records;
}

}  // namespace tidemill
