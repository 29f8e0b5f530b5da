#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <deque>

#include "base/log.h"
#include "base/status.h"
#include "formats/files/json/json_rows.h"
#include "formats/files/record_file.h"
#include "formats/mapping/json_records.h"
#include "formats/text/text.h"

namespace tidemill {
namespace {

// Notices keys that are not read because they are spelt a little otherwise than the wanted ones.
class NearKeys {
 public:
  void Want(const std::vector<Field>& fields) {
    for (size_t field = 0; field < fields.size(); ++field) {
      const std::string& name = fields[field].name;
      std::vector<std::string> keys = {name};
      if (name.starts_with('/')) keys = absl::StrSplit(name, '/', absl::SkipEmpty());
      for (const std::string& key : keys) {
        exact_.insert(key);
        loose_[Loosely(key)].emplace_back(field, key);
      }
    }
  }

  // `lacking` is by field, and `row` is valid JSON.
  void Observe(const JsonRow& row, const std::vector<bool>& lacking) {
    const std::string_view text = row.text;
    for (size_t at = text.find('"'); at != std::string_view::npos; at = text.find('"', at + 1)) {
      const size_t first = ++at;
      while (at < text.size() && text[at] != '"') at += text[at] == '\\' ? 2 : 1;
      const size_t next = text.find_first_not_of(" \t\r\n", at + 1);
      if (next == std::string_view::npos || text[next] != ':') continue;
      const std::string_view key = text.substr(first, at - first);
      if (exact_.contains(ToAbsl(key))) continue;
      const auto found = loose_.find(Loosely(key));
      if (found == loose_.end() ||
          std::ranges::none_of(found->second, [&](auto& each) { return lacking[each.first]; })) {
        continue;
      }
      warnings_.push_back(absl::StrCat("the key ", Quoted(key), ", first on line ", row.line, ", is not read as ",
                                       Quoted(found->second.front().second), ": spell it alike in all rows"));
      loose_.erase(found);
    }
  }

  const std::vector<std::string>& warnings() const { return warnings_; }

 private:
  absl::flat_hash_set<std::string> exact_;
  absl::flat_hash_map<std::string, std::vector<std::pair<size_t, std::string>>> loose_;  // fields, and their spellings
  std::vector<std::string> warnings_;
};

// Gives the objects of a JSON file as records for a mapper.
class JsonFile final : public RecordFile {
 public:
  JsonFile(std::unique_ptr<InputFile> file, size_t fields) : rows_(std::move(file)), blank_(fields), met_(fields) {}

  // Finds the keys, and refuses a file whose rows would all be misread.
  absl::Status Survey(RecordMapper& mapper, const SourceOptions& source, const JsonRecords::Options& options) {
    for (size_t bytes = 0; ahead_.size() < kSurveyRows && bytes < kSurveyBytes; bytes += row_.text.size()) {
      const absl::StatusOr<bool> more = rows_.Next(row_);
      if (!more.ok() && ahead_.empty()) return more.status();
      failure_ = more.status();
      if (!more.value_or(false)) break;
      ahead_.push_back(row_);
    }
    if (ahead_.empty()) return absl::FailedPreconditionError("it is empty");
    const std::vector<std::string> keys = ListKeys(std::ranges::any_of(mapper.fields(), &Field::list));
    const std::vector<Field> fields = Respelt(mapper.fields(), keys);
    records_ = JsonRecords::Create(fields, options);
    near_keys_.Want(fields);
    absl::flat_hash_set<std::string> used;
    for (const Field& field : fields) used.insert(field.name);
    for (const std::string& key : keys) {
      if (!used.contains(key) && !used.contains("/" + key)) unused_.push_back(key);
    }

    TimeSurvey times(mapper);
    absl::Status first_error;
    size_t readable = 0;
    for (const JsonRow& row : ahead_) {
      const absl::StatusOr<size_t> count = records_->Read(row.text);
      readable += count.ok();
      if (!count.ok() && first_error.ok()) first_error = Unreadable(row, count.status());
      for (size_t i = 0; i < count.value_or(0); ++i) {
        times.Observe(records_->record(i), row.line);
        Meet(records_->record(i));
      }
    }
    if (readable == 0) return first_error;
    TIDEMILL_RETURN_IF_ERROR(CheckKeys(mapper, source, keys));
    return times.status();
  }

  absl::StatusOr<bool> Next(FileRecord& record) override {
    while (next_ == count_) {
      TIDEMILL_ASSIGN_OR_RETURN(const bool more, NextRow());
      if (!more) return false;
      if (row_.text == "{}") continue;
      const absl::StatusOr<size_t> count = records_->Read(row_.text);
      next_ = 0;
      count_ = count.value_or(0);
      if (count.ok()) {
        NoteNearKeys();
        continue;
      }
      record = {blank_, row_.line, Message(count.status())};
      return true;
    }
    record.texts = records_->record(next_++);
    record.line = row_.line;
    Meet(record.texts);
    return true;
  }

  double progress() const override { return rows_.progress(); }

  std::vector<std::string> Warnings() const override { return near_keys_.warnings(); }

  std::vector<std::string> UnusedNames() const override { return unused_; }

  std::vector<int> AbsentFields() const override {
    std::vector<int> absent;
    for (int field = 0; field < met_.size(); ++field) {
      if (!met_[field]) absent.push_back(field);
    }
    return absent;
  }

 private:
  absl::StatusOr<bool> NextRow() {
    if (ahead_.empty()) return failure_.ok() ? rows_.Next(row_) : failure_;
    row_ = std::move(ahead_.front());
    ahead_.pop_front();
    return true;
  }

  void NoteNearKeys() {
    lacking_.assign(met_.size(), false);
    bool any = false;
    for (size_t i = 0; i < count_; ++i) {
      const Record record = records_->record(i);
      for (size_t field = 0; field < record.size(); ++field) {
        if (record[field].data() != nullptr) continue;
        lacking_[field] = true;
        any = true;
      }
    }
    if (any) near_keys_.Observe(row_, lacking_);
  }

  // A list or an object in place of a value does not count.
  void Meet(Record record) {
    for (size_t field = 0; field < record.size(); ++field) {
      if (!met_[field] && !record[field].empty() && record[field] != "[...]" && record[field] != "{...}")
        met_[field] = true;
    }
  }

  std::vector<std::string> ListKeys(bool with_lists) const {
    std::vector<std::string> keys;
    absl::flat_hash_set<std::string> known;
    for (const JsonRow& row : ahead_) {
      for (const std::vector<NamedText>& object : ListJsonValues(row.text, with_lists)) {
        for (const NamedText& value : object) {
          if (known.insert(value.name).second) keys.push_back(value.name);
        }
      }
    }
    return keys;
  }

  // As in a CSV header, a name that is not there to the letter is the one key that is like it.
  std::vector<Field> Respelt(std::vector<Field> fields, const std::vector<std::string>& keys) {
    std::vector<std::string> loose(keys.size());
    std::ranges::transform(keys, loose.begin(), Loosely);
    for (size_t i = 0; i < fields.size(); ++i) {
      const std::string name = Loosely(fields[i].name);
      met_[i] = std::ranges::count(keys, fields[i].name) > 0;
      if (met_[i] || std::ranges::count(loose, name) != 1) continue;
      const std::string& key = keys[std::ranges::find(loose, name) - loose.begin()];
      if (std::ranges::count(fields, key, &Field::name) == 0) fields[i].name = key;
    }
    return fields;
  }

  // Readings may be partial, so one input is enough.
  absl::Status CheckKeys(const RecordMapper& mapper, const SourceOptions& source,
                         const std::vector<std::string>& keys) const {
    const std::vector<std::string> inputs = mapper.InputNames();
    std::vector<std::string> lacking = UnmetChoices(mapper.fields(), met_);
    size_t lacking_inputs = 0;
    for (const int field : AbsentFields()) {
      if (!mapper.fields()[field].required) continue;
      lacking.push_back(mapper.fields()[field].name);
      lacking_inputs += std::ranges::count(inputs, lacking.back());
    }
    // OPC UA leaves a good status out, so the first bad one may come late. A misspelt name is likelier, though.
    if (std::ranges::count(source.good, "") > 0) std::erase(lacking, source.quality);
    const bool flag = std::ranges::count(lacking, source.quality) > 0;
    if (lacking.empty() || (lacking.size() == lacking_inputs && lacking_inputs < inputs.size()))
      return absl::OkStatus();
    return absl::FailedPreconditionError(absl::StrCat(
        "its first rows have no key ", QuotedList(lacking), ". The keys found are ", QuotedList(keys),
        ". Correct the names, or set fields, or readings if the rows are in a list within an object",
        std::ranges::count_if(mapper.fields(), &Field::list) > 1 ? ", or window if one key has every input" : "",
        flag ? R"(. If only bad readings have a quality, list "" under `good`)" : ""));
  }

  static absl::Status Unreadable(const JsonRow& row, const absl::Status& why) {
    const bool text = IsUtf8(row.text) && row.text.find('\0') == std::string::npos;
    return absl::FailedPreconditionError(
        absl::StrCat("line ", row.line, ": ", why.message(), text ? "" : ". ", text ? "" : kEncodingAdvice));
  }

  JsonRows rows_;
  std::deque<JsonRow> ahead_;  // surveyed, and not yet given out
  absl::Status failure_;       // that came after those
  JsonRow row_;
  std::unique_ptr<JsonRecords> records_;
  size_t next_ = 0, count_ = 0;  // of the row's records
  const std::vector<std::string_view> blank_;
  std::vector<bool> met_, lacking_;  // by field
  std::vector<std::string> unused_;
  NearKeys near_keys_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RecordFile>> OpenJsonRecords(std::unique_ptr<InputFile> file, RecordMapper& mapper,
                                                            const SourceOptions& source, size_t max_readings) {
  auto records = std::make_unique<JsonFile>(std::move(file), mapper.fields().size());
  TIDEMILL_RETURN_IF_ERROR(
      records->Survey(mapper, source, {.noun = "row", .max_records = max_readings, .readings = source.readings}));
  return records;
}

}  // namespace tidemill
