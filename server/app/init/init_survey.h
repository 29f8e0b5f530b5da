// How `init` gets from data to a configuration: a file or some messages become a table, whose columns are then judged.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "base/clock.h"
#include "formats/mapping/json_records.h"
#include "formats/source_options.h"

namespace tidemill {

// The first readings, as text.
class SurveyTable {
 public:
  struct Column {
    std::string name;
    std::vector<std::string> texts;  // by row
  };
  struct Row {
    std::string topic_device;
    Nanos time = kNoTime;  // of a message's arrival
  };

  // Once it is full, rows are left out.
  void Add(const std::vector<NamedText>& values, Row row);
  bool full() const;

  const std::vector<Column>& columns() const { return columns_; }
  const std::vector<Row>& rows() const { return rows_; }

 private:
  std::vector<Column> columns_;
  std::vector<Row> rows_;
  absl::flat_hash_map<std::string, size_t> index_;
  size_t bytes_ = 0;
};

// What is known of the data so far.
struct Findings {
  SourceOptions source;
  std::vector<std::string> inputs;
  std::string resample;  // empty if readings are whole and regular
  bool partial = false;  // so that `resample` is needed, and not only worth a try
  bool local_times = false;
  std::vector<std::string> notes;  // sentences for the user
};

absl::StatusOr<SurveyTable> SurveyFile(const std::string& path, Findings& findings);

struct HeardMessage {
  std::string topic, payload;
  Nanos arrival = kNoTime;
};
// Settles the format and the topic. `pattern` is what was listened to.
absl::StatusOr<SurveyTable> SurveyMessages(const std::vector<HeardMessage>& messages, const std::string& pattern,
                                           Findings& findings);

// Settles the time, the device, the inputs and `resample`.
absl::Status JudgeColumns(const SurveyTable& table, Findings& findings);

}  // namespace tidemill
