// The second step of `init`: what each column of a table is for. Each Find takes its columns out of `unused`.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "app/init/survey.h"

namespace tidemill {

// It takes this many readings to say that a column never changes, or that times are irregular.
inline constexpr size_t kTelling = 10;

// What the user has said, where `init` cannot tell.
struct Hints {
  Texts device, field, ignore;  // columns
  bool merge = false;           // what no column tells apart is one series
};

using Column = SurveyTable::Column;
using Columns = std::vector<const Column*>;

// The rows of each series that is known so far.
struct Grouping {
  std::vector<int> of_row;
  size_t count = 1;

  // Each group, split by `codes`, which is by row.
  Grouping SplitBy(const std::vector<int>& codes) const;
  Grouping SplitBy(const Columns& columns) const;
};

struct Judgement {
  const SurveyTable& table;
  const Hints& hints;
  Findings& findings;
  Columns unused;
  std::vector<Nanos> times;  // by row
  std::vector<bool> bad;     // by row: its quality says that its values mean nothing
  Grouping topics;           // one group for a file

  const Column* Named(const char* words) const;
  // Sets `names` to theirs, and takes them out of `unused`.
  void Use(const Columns& columns, Texts& names);
};

Texts NamesOf(const Columns& columns);
// Each row's texts, with `between` them.
Texts Joined(const Columns& columns, const char* between);

// Settles the time, the quality, the device, the field, the topic and the inputs. `pattern` is what was listened to.
absl::Status JudgeColumns(const SurveyTable& table, const std::string& pattern, Hints hints, Findings& findings);

absl::Status FindTime(Judgement& judgement);
// Whether it holds times, though perhaps not those of the readings.
bool HoldsTimes(const Column& column);

void FindQuality(Judgement& judgement);

// Whether it may be an input, going by its name and by its having numbers.
bool MayBeValue(const Column& column);
// The columns that tell the series of one topic or file apart, or an error if some column may or may not.
absl::StatusOr<Columns> FindKeys(Judgement& judgement);

// Which levels of the topics name the device and the field.
class TopicLevels {
 public:
  TopicLevels(const SurveyTable& table, const std::string& pattern);

  // Makes a level the field, if one suits. A bare value takes any that is open.
  void ChooseField(bool bare);
  // Makes each level that parts readings of the same input a part of the device. `inputs` has, by row, those that it
  // gives a value.
  void ChooseDevice(const std::vector<Texts>& inputs);
  // The payloads name the device instead. If they are not `sure` to be unique, the topics that were heard are kept to.
  void DropDevice(bool sure);

  bool has_device() const;
  bool has_field() const;
  // By row; empty texts where no level is chosen.
  Texts Devices() const;
  Texts Fields() const;
  std::string Pattern() const;

 private:
  struct Level {
    std::string text;  // as the pattern has it
    size_t distinct = 0;
    bool common = true;                   // each of its words says what kind of message it is
    bool digits = false, numbers = true;  // whether any has a digit, and whether all are numbers
  };
  bool IsOpen(size_t level) const { return levels_[level].text == "+" && !levels_[level].common; }
  bool PartsInputs(size_t level, const std::vector<Texts>& inputs) const;
  Texts Marked(std::string_view mark) const;

  std::string share_;
  std::vector<Level> levels_;
  std::vector<Texts> topics_;  // [rows, levels]
};

}  // namespace tidemill
