#pragma once

#include <string>

#include "base/result.h"
#include "base/schema.h"
#include "learn/stats.h"

namespace tidemill {

// Adds up some results.
class ResultTally {
 public:
  // `label` is the first number of its sample's label, or kMissing.
  void Add(const Result& result, double label);

  uint64_t rows() const { return rows_; }
  uint64_t accepted() const { return accepted_; }
  // Each is kMissing if nothing was scored.
  double loss() const { return losses_ / scored_; }
  double accuracy() const { return right_ / classified_; }

 private:
  uint64_t rows_ = 0, accepted_ = 0;
  double losses_ = 0, scored_ = 0, right_ = 0, classified_ = 0;
};

// One line on an epoch, counted from 0. `recent` stands in where the labels came apart from their rows.
std::string EpochLine(const Schema& schema, int epoch, int epochs, const ResultTally& tally, const Scores& recent,
                      Nanos elapsed);

// One line, with no line end, on a replay under way. `done` is from 0 to 1, or kMissing.
std::string ProgressLine(const Schema& schema, const LearnerStats& stats, double done);

// Several lines on what a replay read, and how well the model did against its baseline.
std::string Summary(const Schema& schema, const LearnerStats& stats, Nanos elapsed);

}  // namespace tidemill
