// The first step of `init`: a file or some messages become a table of text, whose columns are then judged (judge.h).
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/status/statusor.h>
#include <absl/strings/str_cat.h>

#include <map>
#include <string>
#include <vector>

#include "base/clock.h"
#include "formats/mapping/json_records.h"
#include "formats/source_options.h"

namespace tidemill {

using Texts = std::vector<std::string>;

inline constexpr size_t kMostInputs = 32;
// The most rows of a file that are read.
inline constexpr size_t kMaxRowsRead = 20'000'000;

// The first readings, as text, and of the later ones those that may begin another series.
class SurveyTable {
 public:
  struct Column {
    std::string name;
    Texts texts;       // by row
    bool tag = false;  // the format says that it names a series
    // Finish sets the rest.
    std::vector<double> numbers;  // by row, under either decimal mark; NaN where there is none
    std::vector<int> codes;       // by row; equal for equal texts, and below `distinct`
    size_t distinct = 0;
    size_t filled = 0;   // rows whose text is not empty
    size_t numeric = 0;  // rows with a number
    size_t words = 0;    // rows whose text is no number, and does not stand for a missing one
    bool whole = true;   // unless it is numeric, and some number has a fraction

    bool is_numeric() const { return numeric > 0 && numeric >= 4 * words; }
  };
  struct Row {
    std::string topic;
    Nanos time = kNoTime;  // of a message's arrival, unless its format has a time of its own
  };

  void Add(const std::vector<NamedText>& values, Row row);
  void MarkTag(const std::string& name) { tags_.insert(name); }
  void Finish();

  // Whether it has begun to leave rows out.
  bool full() const { return full_; }
  size_t offered() const { return offered_; }
  const std::vector<Column>& columns() const { return columns_; }
  const std::vector<Row>& rows() const { return rows_; }

 private:
  size_t bytes() const { return text_bytes_ + rows_.size() * columns_.size() * sizeof(std::string); }
  void BeginWatching();
  bool ShowsNews(const std::vector<NamedText>& values);

  std::vector<Column> columns_;
  std::vector<Row> rows_;
  absl::flat_hash_map<std::string, size_t> index_;
  absl::flat_hash_set<std::string> tags_;
  size_t text_bytes_ = 0, offered_ = 0;
  bool full_ = false;
  // Once it is full: the texts of each column that has had few, and how many more rows to take after a new one.
  absl::flat_hash_map<std::string, absl::flat_hash_set<std::string>> watched_;
  size_t following_ = 0;
};

// What is known of the data so far.
struct Findings {
  SourceOptions source;
  Texts inputs;
  std::string resample;         // empty if readings are whole and regular
  bool needs_resample = false;  // and it is not only worth a try
  size_t horizon = 0;           // to suggest, in steps; 0 if the data have no rhythm
  std::string horizon_length;
  std::map<std::string, std::string> aggregate;  // by input
  Texts cyclic;                                  // the inputs that are angles in degrees
  bool local_times = false;
  bool on_change = false;  // the format, or the name of the time, says that only changes are reported
  Texts notes;             // sentences for the user

  template <typename... Parts>
  void Note(const Parts&... parts) {
    notes.push_back(absl::StrCat(parts...));
  }
};

absl::StatusOr<SurveyTable> SurveyFile(const std::string& path, Findings& findings);

struct HeardMessage {
  std::string topic, payload;
  Nanos arrival = kNoTime;
};
// Settles the format. `pattern` is what was listened to. For Sparkplug it settles all, leaving out the metrics
// that are `ignored`, and the table is empty.
absl::StatusOr<SurveyTable> SurveyMessages(const std::vector<HeardMessage>& messages, const std::string& pattern,
                                           const Texts& ignored, Findings& findings);

// Each reading of a JSON text, as its single values under the names that would read them.
using Readings = std::vector<std::vector<NamedText>>;
// If the text has its readings in a list and `list` is empty, `list` is given that list's name.
Readings ListJsonReadings(std::string_view text, std::string& list);

}  // namespace tidemill
