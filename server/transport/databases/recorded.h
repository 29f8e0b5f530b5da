// Results as a backlog keeps them, and the rows that they become. Each Transfer is a stored format: see
// docs/internals/storage-format.md.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/archive.h"
#include "base/sample.h"

namespace tidemill {

// Each frame of a backlog begins with this, so that its results outlast any change of the model.
struct RecordedNames {
  void Transfer(Archive& archive) { archive(model, inputs, outputs, levels); }

  std::string model;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;  // the targets, labels or classes
  std::vector<std::string> levels;   // of the quantiles, as results name them
};

// What one result gives a database. A list that is not wanted is empty, and a number that is not finite has no row.
struct RecordedResult {
  void Transfer(Archive& archive);
  // Whether its lists have the sizes that `names` calls for.
  bool Fits(const RecordedNames& names) const;
  uint64_t rows() const;

  std::string device;
  Nanos time = kNoTime;  // of the sample, or with `resample` of its row
  std::vector<double> inputs;
  double anomaly = kMissing;

  // A forecast, shaped as in Result.
  Nanos issued = kNoTime;
  std::vector<Nanos> times;
  std::vector<double> values, lower, upper, quantiles;

  // Any other prediction.
  std::string id;
  std::vector<double> predictions;  // one for each of `tokens`, or if there are none for each output
  std::vector<std::string> tokens;
  int32_t chosen = -1;  // the likeliest class or token
};

struct ActualRow {
  std::string_view model, device, input;
  Nanos time;
  double value, anomaly;
};

struct ForecastRow {
  std::string_view model, device, target;
  Nanos issued, time;
  int step;  // from 1
  double value, lower, upper;
  std::span<const std::string> levels;
  std::span<const double> quantiles;  // one for each level
};

struct OutputRow {
  enum class Choice { kDoesNotApply, kChosen, kNotChosen };

  std::string_view model, device, output, id;
  Nanos time;
  double value;
  Choice choice;
};

class RowWriter {
 public:
  virtual ~RowWriter() = default;
  virtual void Add(const ActualRow& row) = 0;
  virtual void Add(const ForecastRow& row) = 0;
  virtual void Add(const OutputRow& row) = 0;
};

// `result` must fit `names`.
void WriteRows(const RecordedNames& names, const RecordedResult& result, RowWriter& writer);

}  // namespace tidemill
