#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <vector>

namespace tidemill {

enum class TaskKind { kForecast, kRegress, kClassify, kNextToken };
inline constexpr std::array kTaskNames = {"forecast", "regress", "classify", "next_token"};
constexpr const char* Name(TaskKind task) { return kTaskNames[static_cast<size_t>(task)]; }

// Names the numbers in a model's samples and results, and fixes their order.
struct Schema {
  std::string model;
  TaskKind task = TaskKind::kForecast;
  std::vector<std::string> inputs;
  std::vector<std::string> categories;  // next_token: the one that is predicted, if it has no text or tokens
  std::vector<std::string> targets;     // forecast: some of `inputs`, at least one
  int horizon = 1;                      // forecast
  std::vector<std::string> labels;      // regress: one or more; classify: one; next_token with `tokens`: none or one
  std::vector<std::string> classes;     // classify: two or more

  bool sequence = false;  // whether each sample is a whole sequence, which owes nothing to the device's earlier ones
  std::string text;       // the name of Sample::text, if the model reads it
  std::string tokens;     // likewise of Sample::tokens; a model reads one of the two at most
  int max_steps = 4096;   // of one sample: rows of values, words or tokens

  bool has_tokens() const { return !text.empty() || !tokens.empty(); }
  // Whether it runs a sequence network. Its results then do not repeat the sample's inputs.
  bool whole_sequences() const { return sequence || task == TaskKind::kNextToken; }
  // How many numbers Result::values has.
  size_t outputs() const {
    if (task == TaskKind::kForecast) return targets.size() * horizon;
    return task == TaskKind::kRegress ? labels.size() : classes.size();
  }
};

}  // namespace tidemill
