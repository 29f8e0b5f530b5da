#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>
#include <vector>

#include "base/sample.h"
#include "base/schema.h"
#include "formats/mapping/issued_values.h"
#include "formats/source_options.h"

namespace tidemill {

// Reads a file's rows one at a time, in memory that does not grow with the file.
template <typename Row>
class FileReader {
 public:
  virtual ~FileReader() = default;
  // False at the end. A row that cannot be read has a `problem` that gives its line; an error ends the whole file.
  virtual absl::StatusOr<bool> Next(Row& row) = 0;
  // From 0 to 1, or kMissing if the size is not known.
  virtual double progress() const = 0;
  // What the user should know about the rows read so far, though it spoilt none of them.
  virtual std::vector<std::string> warnings() const { return {}; }
  // An error if those rows have text, such as "21 C", that was taken as missing for being no number.
  virtual absl::Status CheckNumbers() const { return absl::OkStatus(); }
};

class RepeatedHour;

// Opens files of CSV, JSON Lines or TFRecord whose rows follow one another.
class SampleFiles {
 public:
  // `stop` is as for InputFile.
  SampleFiles(Schema schema, SourceOptions source, int stop = -1)
      : schema_(std::move(schema)), source_(std::move(source)), stop_(stop) {}

  // `path` may be "-" for standard input. A column that is needed and not there is an error. Errors and warnings start
  // with the path.
  absl::StatusOr<std::unique_ptr<FileReader<Sample>>> Open(const std::string& path);
  // In place of Open: the rows of all `paths` in the order of their times, as SortRows gives them. The source must have
  // a `time`. This object must outlive the result.
  absl::StatusOr<std::unique_ptr<FileReader<Sample>>> OpenSorted(std::vector<std::string> paths,
                                                                 size_t memory = size_t{64} << 20);

 private:
  // A long file's rows are not yet joined.
  absl::StatusOr<std::unique_ptr<FileReader<Sample>>> OpenParts(const std::string& path);

  const Schema schema_;
  const SourceOptions source_;
  const int stop_;
  std::shared_ptr<RepeatedHour> hour_;  // which a file may end in
};

// The same for one file.
inline absl::StatusOr<std::unique_ptr<FileReader<Sample>>> OpenSampleFile(const std::string& path, const Schema& schema,
                                                                          const SourceOptions& source) {
  return SampleFiles(schema, source).Open(path);
}
absl::StatusOr<std::unique_ptr<FileReader<Label>>> OpenLabelFile(const std::string& path, const Schema& schema,
                                                                 const SourceOptions& source);
// Of values known ahead. It must have a time and at least one of their columns. A row with no device is the fleet's.
absl::StatusOr<std::unique_ptr<FileReader<IssuedValues>>> OpenKnownFile(const std::string& path, const Schema& schema,
                                                                        const SourceOptions& source);

// `message`, after the path.
std::string AboutFile(const std::string& path, const std::string& message);
// `status`, with the path before its message.
absl::Status InFile(const std::string& path, const absl::Status& status);

}  // namespace tidemill
