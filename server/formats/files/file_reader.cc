#include "formats/files/file_reader.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <type_traits>

#include "base/log.h"
#include "base/status.h"
#include "formats/files/joined_rows.h"
#include "formats/files/json/json_rows.h"
#include "formats/files/record_file.h"
#include "formats/files/sorted_rows.h"
#include "formats/files/tfrecord/example_file.h"
#include "formats/files/tfrecord/tfrecord.h"
#include "formats/messages/message_decoder.h"
#include "formats/text/compact_date.h"
#include "formats/text/repeated_hour.h"
#include "formats/text/text.h"

namespace tidemill {
namespace {

template <typename Row>
class MappedFile final : public FileReader<Row> {
 public:
  MappedFile(std::string path, RecordMapper mapper)
      : path_(std::move(path)), mapper_(std::move(mapper)), oddities_(mapper_.fields().size()) {}

  absl::Status Open(std::unique_ptr<InputFile> file, const Schema& schema, const SourceOptions& source) {
    const bool json = JsonRows::Suits(path_, *file);
    noun_ = json ? "key" : "column";
    TIDEMILL_ASSIGN_OR_RETURN(records_, json ? OpenJsonRecords(std::move(file), mapper_, source, MaxReadings(schema))
                                             : OpenCsvRecords(std::move(file), mapper_, source));
    return absl::OkStatus();
  }

  absl::StatusOr<bool> Next(Row& row) override {
    do {
      record_.problem.clear();
      const absl::StatusOr<bool> more = records_->Next(record_);
      if (!more.ok()) return InFile(path_, more.status());
      if (!*more) return false;
    } while (mapper_.long_form() && Skips());
    row.Clear();
    mapper_.Map("", record_.texts, row);
    if (record_.problem.empty()) {
      NoteOddities();
    } else {
      row.problem = record_.problem;
    }
    if (row.problem.empty() && row.time == kNoTime) {
      if constexpr (std::is_same_v<Row, Label>) {
        if (row.id.empty()) row.problem = "a label needs an id or a time";
      } else {
        if (!mapper_.time_fields().empty()) row.problem = "the time is empty";
      }
    }
    if (!row.problem.empty()) row.problem = absl::StrCat("line ", record_.line, ": ", row.problem);
    return true;
  }

  double progress() const override { return records_->progress(); }

  std::vector<std::string> warnings() const override {
    std::vector<std::string> warnings;
    const auto warn = [&](const auto&... parts) { warnings.push_back(AboutFile(path_, absl::StrCat(parts...))); };
    for (size_t field = 0; field < oddities_.size(); ++field) {
      const Oddity& odd = oddities_[field];
      if (odd.count == 0) continue;
      warn("the ", noun_, " ", Quoted(mapper_.fields()[field].name),
           " has text that is no number, taken as missing: ", odd.first,
           odd.count > 1 ? absl::StrCat(" and ", odd.count - 1, " more") : "");
    }
    if (skipped_ > 0) {
      warn(skipped_, skipped_ == 1 ? " row is" : " rows are", " skipped for naming none of the model's series: ",
           QuotedList(std::vector(skipped_series_.begin(), skipped_series_.end())));
    }
    for (const std::string& warning : records_->Warnings()) warn(warning);
    for (const int field : records_->AbsentFields()) {
      const bool label = !mapper_.long_form() && std::ranges::count(mapper_.label_fields(), field) > 0;
      const Field& absent = mapper_.fields()[field];
      if (!label && !absent.required && (absent.choice == 0 || !absent.numeric)) continue;
      warn("there is no ", label ? "label " : "", noun_, " ", Quoted(absent.name));
    }
    if constexpr (std::is_same_v<Row, IssuedValues>) {
      const std::vector<int> absent = records_->AbsentFields();
      for (int field = 0; field < std::ssize(oddities_); ++field) {
        const Oddity& odd = oddities_[field];
        if (!mapper_.fields()[field].numeric || odd.has_number || odd.count > 0 ||
            std::ranges::count(absent, field) > 0)
          continue;
        warn("the ", noun_, " ", Quoted(mapper_.fields()[field].name), " has no value in any row");
      }
      if (const std::vector<std::string> unused = records_->UnusedNames(); !unused.empty()) {
        warn("the ", noun_, unused.size() == 1 ? " " : "s ", QuotedList(unused), unused.size() == 1 ? " is" : " are",
             " not used. A device goes under \"device\", and a time of issue under \"issued\"");
      }
    }
    return warnings;
  }

  absl::Status CheckNumbers() const override {
    const auto odd = std::ranges::find_if(oddities_, [](const Oddity& each) { return each.count > 0; });
    if (odd == oddities_.end()) return absl::OkStatus();
    return absl::FailedPreconditionError(absl::StrCat("the ", noun_, " ",
                                                      Quoted(mapper_.fields()[odd - oddities_.begin()].name),
                                                      " has text that is no number, such as ", odd->first));
  }

 private:
  // Texts such as "21 C", "(3.5)" or "open", which were probably not meant as missing.
  struct Oddity {
    uint64_t count = 0;
    std::string first;
    bool has_number = false;  // in any row of the field
  };

  bool Skips() {
    constexpr size_t kMostNames = 1000;
    if (!mapper_.Skips(record_.texts)) return false;
    ++skipped_;
    if (skipped_series_.size() < kMostNames) {
      const std::string_view name = mapper_.SeriesName(record_.texts).substr(0, kMaxNameBytes);
      if (!skipped_series_.contains(name)) skipped_series_.emplace(name);
    }
    return true;
  }

  void NoteOddities() {
    if (!mapper_.ReadsNumbers(record_.texts)) return;
    for (size_t field = 0; field < oddities_.size(); ++field) {
      const std::string_view text = record_.texts[field];
      if (!mapper_.WantsNumber(field, text)) continue;
      const bool number = !std::isnan(ParseNumber(text));
      oddities_[field].has_number |= number;
      if (number || MeansMissing(text)) continue;
      if (oddities_[field].count++ == 0) oddities_[field].first = absl::StrCat(Quoted(text), " on line ", record_.line);
    }
  }

  const std::string path_;
  RecordMapper mapper_;
  const char* noun_ = "";
  std::unique_ptr<RecordFile> records_;
  FileRecord record_;
  std::vector<Oddity> oddities_;  // by field
  uint64_t skipped_ = 0;
  std::set<std::string, std::less<>> skipped_series_;
};

template <typename Row>
absl::StatusOr<std::unique_ptr<FileReader<Row>>> Open(const std::string& path, std::unique_ptr<InputFile> file,
                                                      RecordMapper mapper, const Schema& schema,
                                                      const SourceOptions& source) {
  auto reader = std::make_unique<MappedFile<Row>>(path, std::move(mapper));
  if (const absl::Status status = reader->Open(std::move(file), schema, source); !status.ok())
    return InFile(path, status);
  return reader;
}

template <typename Row>
absl::StatusOr<std::unique_ptr<FileReader<Row>>> OpenBesideSamples(const std::string& path, const char* contents,
                                                                   RecordMapper (*make_mapper)(const Schema&,
                                                                                               const SourceOptions&),
                                                                   const Schema& schema, SourceOptions source) {
  // These describe the layout of the samples' files. This one has a header, and its own layout.
  source.separator.reset();
  source.row_names.reset();
  source.columns.clear();
  source.readings.clear();
  absl::StatusOr<std::unique_ptr<InputFile>> file = InputFile::Open(path, source.encoding);
  if (!file.ok()) return InFile(path, file.status());
  if (TfRecordReader::Suits(path, **file)) {
    return InFile(path, absl::InvalidArgumentError(
                            absl::StrCat("a file of ", contents, " must be CSV or JSON Lines, and this is TFRecord")));
  }
  return Open<Row>(path, *std::move(file), make_mapper(schema, source), schema, source);
}

}  // namespace

void TimeSurvey::Observe(Record record, uint64_t line) {
  const std::string_view text = mapper_.TimeText(record);
  if (text.empty()) return;
  ++stated_;
  layouts_ &= mapper_.time_parser().guesses() ? CompactDateLayouts(text) : 0;
  // A fast sensor has many times within one second, which are no more evidence than one.
  const std::string_view whole = text.substr(0, text.find_first_of(".,"));
  if (layouts_ != 0 && dates_.emplace(whole).second && dates_.size() == 1) first_date_ = text;
  absl::Status status = mapper_.CheckUnambiguous(text);
  if (status.ok()) status = mapper_.time_parser().Parse(text).status();
  if (!status.ok() && doubtful_++ == 0) {
    first_error_ = absl::FailedPreconditionError(absl::StrCat("line ", line, ": ", status.message()));
  }
}

absl::Status TimeSurvey::status() const {
  // Timestamps at any usual pace leave the range of a minute, an hour or a day sooner.
  constexpr size_t kSurelyDates = 64;
  if (doubtful_ * 2 > stated_) return first_error_;
  if (layouts_ == 0 || dates_.size() < kSurelyDates) return absl::OkStatus();
  return absl::FailedPreconditionError(MayBeCompactDate(first_date_, layouts_).message());
}

std::string AboutFile(const std::string& path, const std::string& message) {
  return absl::StrCat(path == "-" ? "standard input" : path, ": ", message);
}

absl::Status InFile(const std::string& path, const absl::Status& status) {
  return {status.code(), AboutFile(path, Message(status))};
}

absl::StatusOr<std::unique_ptr<FileReader<Sample>>> SampleFiles::Open(const std::string& path) {
  if (!hour_) hour_ = std::make_shared<RepeatedHour>();
  TIDEMILL_ASSIGN_OR_RETURN(std::unique_ptr<FileReader<Sample>> rows, OpenParts(path));
  return source_.field.empty() ? std::move(rows) : JoinRows(std::move(rows));
}

absl::StatusOr<std::unique_ptr<FileReader<Sample>>> SampleFiles::OpenSorted(std::vector<std::string> paths,
                                                                            size_t memory) {
  if (source_.time.empty()) {
    return absl::InvalidArgumentError("the rows have no times for --sort to go by: set the source's `time`");
  }
  hour_ = std::make_shared<RepeatedHour>(/*sorting=*/true);
  std::unique_ptr<FileReader<Sample>> rows =
      SortRows(std::move(paths), [this](const std::string& path) { return OpenParts(path); }, memory);
  return source_.field.empty() ? std::move(rows) : JoinRows(std::move(rows));
}

absl::StatusOr<std::unique_ptr<FileReader<Sample>>> SampleFiles::OpenParts(const std::string& path) {
  absl::StatusOr<std::unique_ptr<InputFile>> file = InputFile::Open(path, source_.encoding, stop_);
  if (!file.ok()) return InFile(path, file.status());
  if (TfRecordReader::Suits(path, **file)) {
    if (source_.value.empty() && source_.quality.empty()) {
      return OpenExampleFile(path, *std::move(file), schema_, source_, hour_);
    }
    return InFile(path, absl::InvalidArgumentError("`field`, `value` and `quality` do not apply to TFRecord: describe "
                                                   "the file without them in a table [models.NAME.history]"));
  }
  return tidemill::Open<Sample>(path, *std::move(file), RecordMapper::ForSamples(schema_, source_, hour_), schema_,
                                source_);
}

absl::StatusOr<std::unique_ptr<FileReader<Label>>> OpenLabelFile(const std::string& path, const Schema& schema,
                                                                 const SourceOptions& source) {
  return OpenBesideSamples<Label>(path, "labels", RecordMapper::ForLabels, schema, source);
}

absl::StatusOr<std::unique_ptr<FileReader<IssuedValues>>> OpenKnownFile(const std::string& path, const Schema& schema,
                                                                        const SourceOptions& source) {
  return OpenBesideSamples<IssuedValues>(path, "values known ahead", RecordMapper::ForKnown, schema, source);
}

}  // namespace tidemill
