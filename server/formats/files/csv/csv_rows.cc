#include "formats/files/csv/csv_rows.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "base/limits.h"
#include "base/status.h"
#include "formats/text/text.h"

namespace tidemill {
namespace {

constexpr int kEnd = -1;
constexpr size_t kCsvChunk = size_t{64} << 10;
constexpr size_t kMaxCells = 65536;
// It also bounds how often a line is read again after quotes that went wrong.
constexpr uint64_t kMaxLines = 200;

bool EndsLine(int byte) { return byte == '\n' || byte == '\r' || byte == kEnd; }

void Trim(std::string& cell) {
  if (const std::string_view trimmed = Trimmed(cell); trimmed.size() < cell.size()) cell = trimmed;
}

}  // namespace

absl::Status UnreadableHeader(const CsvRow& row) {
  return absl::FailedPreconditionError(
      absl::StrCat("line ", row.line, " cannot be read as the header, since ", row.problem,
                   row.problem == kTooManyCells ? ". Remove the columns that the model does not use" : ""));
}

void CsvRows::Seek(Position position) {
  at_ = position.offset;
  line_ = position.line;
}

int CsvRows::Refill(size_t index) {
  if (index >= limit_) return kEnd;
  while (index >= buffer_.size() && !ended_) {
    const absl::StatusOr<bool> more = file_->Read(buffer_);
    status_ = more.status();
    ended_ = !more.value_or(false);
  }
  return index < buffer_.size() ? static_cast<unsigned char>(buffer_[index]) : kEnd;
}

absl::StatusOr<bool> CsvRows::Next(char separator, CsvRow& row) {
  const uint64_t first_line = line_, passed_before = bytes_passed_;
  do {
    if (bytes_passed_ - passed_before > kMaxBytesBetweenRows) return NoRowSince(first_line);
    // Waiting until half the buffer is spent keeps the copying linear.
    if (released_ && at_ > kCsvChunk && at_ > buffer_.size() / 2) {
      buffer_.erase(0, at_);
      at_ = 0;
    }
    const size_t start = at_;
    limit_ = at_ + kMaxMessageBytes;
    // Files that were joined have one on later lines too.
    if (Byte(at_) == 0xef && Byte(at_ + 1) == 0xbb && Byte(at_ + 2) == 0xbf) at_ += kByteOrderMark.size();
    const bool more = Byte(at_) != kEnd;
    if (more) ReadRow(separator, row);
    TIDEMILL_RETURN_IF_ERROR(status_);
    if (!more) return false;
    bytes_passed_ += at_ - start;
    if (at_ >= limit_) {
      return absl::FailedPreconditionError(
          absl::StrCat("line ", row.line, " is longer than ", kMaxMessageBytes >> 20, " MiB"));
    }
  } while (row.problem.empty() && std::ranges::all_of(row.cells, [](const auto& cell) { return cell.empty(); }));
  return true;
}

void CsvRows::ReadRow(char separator, CsvRow& row) {
  const auto separates = [&](int byte) { return byte == separator || (separator == ' ' && byte == '\t'); };
  const auto skip_blanks = [&] {
    while (Byte(at_) == ' ' || (Byte(at_) == '\t' && separator != '\t')) ++at_;
  };
  const Position start = position();
  const auto give_up = [&](const char* problem) {
    row.problem = problem;
    row.cells.clear();
    Seek(start);
    SkipLine();
  };
  row.line = line_;
  row.problem.clear();
  size_t count = 0;
  while (true) {
    skip_blanks();
    if (separator == ' ' && EndsLine(Byte(at_))) break;
    if (count == kMaxCells) return give_up(kTooManyCells);
    if (count == row.cells.size()) row.cells.emplace_back();
    std::string& cell = row.cells[count++];
    const bool quoted = Byte(at_) == '"';
    if (count == 1) row.starts_quoted = quoted;
    if (quoted) {
      const bool closed = ReadQuoted(cell);
      if (line_ - start.line >= kMaxLines) {
        return give_up("a cell starts with a quote, and the row does not end within 200 lines");
      }
      if (separator != ' ') skip_blanks();
      if (!closed || !(separates(Byte(at_)) || EndsLine(Byte(at_)))) {
        return give_up("a cell starts with a quote and does not end with one");
      }
    } else {
      const size_t first = at_;
      for (int byte = Byte(at_); !separates(byte) && !EndsLine(byte);) byte = Byte(++at_);
      cell.assign(buffer_, first, at_ - first);
    }
    Trim(cell);
    if (!separates(Byte(at_))) break;
    ++at_;
  }
  row.cells.resize(count);
  TakeLineEnd();
}

bool CsvRows::ReadQuoted(std::string& cell) {
  cell.clear();
  const uint64_t first_line = line_;
  for (++at_; Byte(at_) != kEnd && line_ - first_line < kMaxLines; ++at_) {
    const int byte = Byte(at_);
    if (byte == '"' && Byte(++at_) != '"') return true;
    line_ += byte == '\n' || (byte == '\r' && Byte(at_ + 1) != '\n');
    cell += static_cast<char>(byte);
  }
  return false;
}

void CsvRows::TakeLineEnd() {
  at_ += Byte(at_) == '\r';
  at_ += Byte(at_) == '\n';
  ++line_;
}

void CsvRows::SkipLine() {
  while (!EndsLine(Byte(at_))) ++at_;
  TakeLineEnd();
}

}  // namespace tidemill
