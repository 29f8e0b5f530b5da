#include "formats/files/json/json_rows.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include "base/limits.h"
#include "base/status.h"
#include "formats/text/text.h"

namespace tidemill {
namespace {

bool StartsList(std::string_view line) {
  return line == "[" || (line.starts_with('[') && Trimmed(line.substr(1)).starts_with('{'));
}

// As Home Assistant's API gives a list of states for each entity.
bool StartsLists(std::string_view line) { return line.starts_with('[') && StartsList(Trimmed(line.substr(1))); }

// Follows an object's brackets, to tell where the next row begins if this one was cut short.
class Outline {
 public:
  // `quoted`: the byte is within a string.
  void Add(char byte, bool quoted) {
    if (byte == '\r' || byte == '\n') line_start_ = true;
    if (absl::ascii_isspace(byte)) return;
    line_start_ = false;
    last_ = quoted ? '"' : byte;
    if (last_ == '{' || last_ == '[') open_ += byte;
    if ((last_ == '}' || last_ == ']') && !open_.empty()) open_.pop_back();
  }
  bool at_line_start() const { return line_start_; }
  bool after_key() const { return last_ == ':'; }
  bool in_list() const { return open_.ends_with('['); }

 private:
  std::string open_;
  char last_ = 0;
  bool line_start_ = false;
};

}  // namespace

bool JsonRows::Suits(std::string_view path, InputFile& file) {
  std::string name = absl::AsciiStrToLower(ToAbsl(path));
  if (name.ends_with(".gz")) name.resize(name.size() - 3);
  if (name.ends_with(".jsonl") || name.ends_with(".ndjson") || name.ends_with(".json")) return true;
  if (name.ends_with(".csv") || name.ends_with(".tsv")) return false;
  const std::string_view line = file.FirstLine();
  return line.starts_with('{') || StartsList(line) || StartsLists(line);
}

JsonRows::JsonRows(std::unique_ptr<InputFile> file) : file_(std::move(file)) {
  const std::string_view line = file_->FirstLine();
  by_object_ = line == "{" || StartsLists(line) || (StartsList(line) && !line.ends_with(']'));
}

bool JsonRows::EndsObject(char byte) {
  if (in_string_) {
    in_string_ = escaped_ || byte != '"';
    escaped_ = !escaped_ && byte == '\\';
    return false;
  }
  in_string_ = byte == '"';
  depth_ += (byte == '{') - (byte == '}' && depth_ > 0);
  return depth_ == 0 && byte == '}';
}

absl::StatusOr<bool> JsonRows::Next(JsonRow& row) {
  row.text.clear();
  Outline outline;
  // The objects within this one that start a line. If it was cut short, they may be rows.
  size_t inner = 0;
  // Where the only one starts, if it is a key's value.
  size_t value_at = 0;
  uint64_t value_line = 0;
  const auto cut_short = [&] {
    depth_ = 0;
    in_string_ = escaped_ = false;
    if (value_at == 0) return;
    buffer_.replace(0, at_, row.text, value_at);
    at_ = 0;
    line_ = value_line;
    row.text.resize(value_at);
  };
  const uint64_t first_line = line_;
  for (uint64_t passed = 0;;) {
    if (at_ == buffer_.size()) {
      passed += buffer_.size();
      if (row.text.empty() && passed > kMaxBytesBetweenRows) return NoRowSince(first_line);
      buffer_.clear();
      at_ = 0;
      TIDEMILL_ASSIGN_OR_RETURN(const bool more, file_->Read(buffer_));
      if (!more && inner > 0 && value_at == 0) {
        return absl::FailedPreconditionError(
            absl::StrCat("it ends inside the object that starts on line ", row.line, ", which is cut short"));
      }
      if (!more) {
        cut_short();
        break;
      }
    }
    const char byte = buffer_[at_++];
    const bool line_end = byte == '\r' || byte == '\n';
    line_ += line_end && !(byte == '\n' && previous_ == '\r');
    previous_ = byte;
    if (row.text.empty()) {
      if (absl::ascii_isspace(byte) || (by_object_ && (byte == '[' || byte == ',' || byte == ']'))) continue;
      row.line = line_;
    }
    if (line_end && depth_ == 0) break;
    if (line_end) in_string_ = escaped_ = false;  // no string spans lines
    if (depth_ > 0 && byte == '{' && outline.at_line_start()) {
      if (!outline.after_key() && !outline.in_list()) {
        --at_;
        cut_short();
        break;
      }
      value_at = ++inner == 1 && outline.after_key() ? row.text.size() : 0;
      value_line = line_;
    }
    if (by_object_) outline.Add(byte, in_string_);
    row.text += byte;
    if (by_object_ && (depth_ > 0 || byte == '{') && EndsObject(byte)) break;
    if (row.text == kByteOrderMark) row.text.clear();  // files that were joined have one on later lines too
    if (row.text.size() > kMaxMessageBytes) {
      return absl::FailedPreconditionError(
          absl::StrCat("line ", row.line, " is longer than ", kMaxMessageBytes >> 20, " MiB"));
    }
  }
  while (row.text.size() > 1 && (absl::ascii_isspace(row.text.back()) || row.text.back() == ',')) row.text.pop_back();
  return !row.text.empty();
}

}  // namespace tidemill
