#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

#include "base/limits.h"
#include "base/model_kind.h"

namespace tidemill {

// Names the numbers in a model's samples and results, and fixes their order.
struct Schema {
  std::string model;
  TaskKind task = TaskKind::kForecast;
  std::vector<std::string> inputs;
  std::vector<std::string> categories;   // next_token: the one that is predicted, if it has no text or tokens
  std::vector<std::string> targets;      // forecast: some of `inputs`, at least one
  int horizon = 1;                       // forecast
  std::vector<std::string> known_ahead;  // forecast: numbers that are known before their time; none is an input
  std::vector<double> quantiles;         // forecast: the levels that results give, rising, between 0 and 1
  std::vector<std::string> labels;       // regress: one or more; classify: one; next_token with `tokens`: none or one
  std::vector<std::string> classes;      // classify: two or more

  bool sequence = false;  // whether each sample is a whole sequence, which owes nothing to the device's earlier ones
  std::string text;       // the name of Sample::text, if the model reads it
  std::string tokens;     // likewise of Sample::tokens; a model reads one of the two at most
  int max_steps = 4096;   // of one sample: rows of values, words or tokens

  size_t max_batch = kMaxBatchSamples;  // samples of one message whose results `max_memory` has room for

  bool has_tokens() const { return !text.empty() || !tokens.empty(); }
  ModelKind kind() const { return {kTasks[static_cast<size_t>(task)], sequence, has_tokens()}; }

  // What the numbers of a result stand for: the targets, the labels or the classes. None for next tokens.
  const std::vector<std::string>& output_columns() const {
    return kind().forecasts() ? targets : kind().answer == AnswerForm::kNumbers ? labels : classes;
  }
  // Where each target stands among the inputs.
  std::vector<size_t> target_columns() const {
    std::vector<size_t> columns;
    columns.reserve(targets.size());
    for (const std::string& target : targets) columns.push_back(std::ranges::find(inputs, target) - inputs.begin());
    return columns;
  }
  // How many numbers Result::values has.
  size_t outputs() const { return output_columns().size() * (kind().forecasts() ? horizon : 1); }
  // Those and Result::quantiles, which is what the limits on a batch count.
  size_t predicted_numbers() const { return outputs() * (1 + quantiles.size()); }
};

}  // namespace tidemill
