#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "formats/messages/message_formats.h"

namespace tidemill {

// What a time that is a number counts: units since 1970, or a spreadsheet's days since 1899-12-30 in the time zone.
enum class TimeUnit { kBySize, kSeconds, kMilliseconds, kMicroseconds, kNanoseconds, kSpreadsheet };

// [models.NAME.source] or [models.NAME.history]: how messages and a file's rows map to samples. Each member is the key
// of its name.
struct SourceOptions {
  const MessageFormat* format = &kJsonFormat;  // one of kMessageFormats
  std::string topic;                           // empty if the model takes no samples over MQTT
  std::string label_topic;                     // likewise for labels, which are always JSON
  std::string ahead_topic;                     // and for values known ahead, which are too
  std::string availability_topic;              // on which a device, or its last will, says that it is gone
  int qos = 1;                                 // of all subscriptions
  std::vector<std::string> device;             // keys or columns, joined with "/"
  std::vector<std::string> time;               // joined with spaces
  std::string id;
  // Where an input, category or label is, if not under its own name.
  std::vector<std::pair<std::string, std::string>> fields;
  std::string window;    // the one field with a whole [steps, inputs] window; otherwise each input has its own list
  std::string readings;  // where a JSON object has its list of readings
  // Of the long form: the keys or columns that name the input, joined with "/", and the one that holds its value.
  std::vector<std::string> field;
  std::string value;
  std::string quality;  // a value is missing unless this is one of `good`
  std::vector<std::string> good;
  std::string encoding;  // empty for UTF-8
  std::string time_format;
  TimeUnit time_unit = TimeUnit::kBySize;
  std::string time_zone = "UTC";
  std::vector<std::string> missing;  // spellings of a missing value
  // No key: the model holds values, so a message that only says that one is unavailable is of use to it.
  bool holds_values = false;

  // Of a format with sessions, whose messages have only what changed.
  bool rebirth = false;  // whether a node is asked for its births when they are missing
  // No key, but the inputs whose last value is not repeated in later samples, since a row would count it again.
  std::vector<std::string> uncarried;

  // Of CSV files. What is left out is worked out from the file.
  std::optional<char> separator;     // a space stands for any run of spaces and tabs
  std::optional<char> decimal;       // '.' or ','
  std::optional<bool> row_names;     // whether each row starts with a cell that the header does not name
  std::vector<std::string> columns;  // the names, for files that have no header
};

// Which results are published: all, or only those with a forecast that is new.
enum class Published { kAll, kForecasts };

// [models.NAME.output]: where the answers to what came over MQTT go. An empty topic turns that kind off.
struct OutputOptions {
  std::string topic;
  // These three are about `topic` alone.
  Published publish = Published::kAll;
  std::vector<std::string> fields;  // as ResultFields::Parse takes them
  bool retain = false;

  std::string alert_topic;  // results with `alert`, however their samples came
  std::string incident_topic;
  std::string label_answer_topic;
  int qos = 0;
  std::vector<std::string> metric_devices;  // whose values and predictions are also given as metrics
};

}  // namespace tidemill
