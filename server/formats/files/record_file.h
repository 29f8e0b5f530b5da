// What the readers of CSV and JSON files share.
#pragma once

#include <absl/container/flat_hash_set.h>
#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "formats/files/input_file.h"
#include "formats/mapping/record_mapper.h"

namespace tidemill {

// How much of a file is looked at before its first row is given out.
inline constexpr size_t kSurveyRows = 1000;
inline constexpr size_t kSurveyBytes = size_t{1} << 20;

struct FileRecord {
  Record texts;  // by field; they hold until the next row is read
  uint64_t line = 0;
  std::string problem;  // why the row cannot be read
};

// A file's rows, as records for a mapper.
class RecordFile {
 public:
  virtual ~RecordFile() = default;
  // False at the end.
  virtual absl::StatusOr<bool> Next(FileRecord& record) = 0;
  virtual double progress() const = 0;
  // The fields that the file has not had so far.
  virtual std::vector<int> AbsentFields() const = 0;
  // The columns that no field reads, or such keys of the first rows.
  virtual std::vector<std::string> UnusedNames() const = 0;
  // About what was passed over so far, and may have been meant as data.
  virtual std::vector<std::string> Warnings() const = 0;
};

// Refuses a file if most of its first rows have a time that is unreadable or ambiguous. A few are their rows' own
// trouble. Numbers that could each be a timestamp are ambiguous too, if many in a row all fit one layout of a date.
class TimeSurvey {
 public:
  explicit TimeSurvey(RecordMapper& mapper) : mapper_(mapper) {}
  void Observe(Record record, uint64_t line);
  absl::Status status() const;

 private:
  RecordMapper& mapper_;
  size_t stated_ = 0, doubtful_ = 0;
  absl::Status first_error_;
  uint32_t layouts_ = ~uint32_t{0};         // the CompactDateLayouts that all fit
  absl::flat_hash_set<std::string> dates_;  // those times, while there are such layouts
  std::string first_date_;
};

// `mapper` must outlive the result.
absl::StatusOr<std::unique_ptr<RecordFile>> OpenCsvRecords(std::unique_ptr<InputFile> file, RecordMapper& mapper,
                                                           const SourceOptions& source);
absl::StatusOr<std::unique_ptr<RecordFile>> OpenJsonRecords(std::unique_ptr<InputFile> file, RecordMapper& mapper,
                                                            const SourceOptions& source, size_t max_readings);

}  // namespace tidemill
