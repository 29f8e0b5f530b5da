// What sets one kind of model apart from another. Code that differs between kinds reads these properties, so that a new
// task is a row of kTasks and says what it has in common with the others.
#pragma once

#include <array>
#include <cstddef>

namespace tidemill {

// In the order of kTasks.
enum class TaskKind { kForecast, kRegress, kClassify, kNextToken };

// What a result holds.
enum class AnswerForm {
  kForecast,    // for each target and step ahead, a value and its interval
  kNumbers,     // one for each label
  kClass,       // a probability for each class, and the likeliest
  kNextTokens,  // the likeliest tokens to come
};

// What the label of a sample is.
enum class LabelForm { kNone, kNumbers, kClass, kToken };

struct TaskTraits {
  const char* name;  // as the configuration and the API spell it
  AnswerForm answer;
  LabelForm label;
  const char* baseline;      // in reports: what its error is compared with
  bool late_labels = false;  // whether a label may also come after its sample
  // Whether it is told the time of day and scales each device by its own past, unless configured otherwise.
  bool follows_time = false;
  bool reads_context = false;  // whether its network runs over the last few tokens for each answer, and keeps no state
};

inline constexpr std::array<TaskTraits, 4> kTasks = {{
    {.name = "forecast",
     .answer = AnswerForm::kForecast,
     .label = LabelForm::kNone,
     .baseline = "last value",
     .follows_time = true},
    {.name = "regress",
     .answer = AnswerForm::kNumbers,
     .label = LabelForm::kNumbers,
     .baseline = "mean label",
     .late_labels = true},
    {.name = "classify",
     .answer = AnswerForm::kClass,
     .label = LabelForm::kClass,
     .baseline = "commonest class",
     .late_labels = true},
    {.name = "next_token",
     .answer = AnswerForm::kNextTokens,
     .label = LabelForm::kToken,
     .baseline = "unigram model",
     .reads_context = true},
}};

constexpr const char* Name(TaskKind task) { return kTasks[static_cast<size_t>(task)].name; }

// A task together with the shape of its samples. Schema::kind() gives it.
struct ModelKind : TaskTraits {
  bool standalone = false;  // a sample is a whole sequence, which owes nothing to the device's earlier ones
  bool tokens = false;      // a sample has text or tokens

  bool forecasts() const { return answer == AnswerForm::kForecast; }
  // A sample's values are many rows, [steps, inputs], and not one.
  bool windows() const { return standalone && !tokens; }
  // Samples differ in length, up to Schema::max_steps.
  bool variable_length() const { return standalone || tokens; }
  // It runs a sequence network, and so takes batches. Its results do not repeat the sample's inputs.
  bool sequence_network() const { return standalone || reads_context; }
  // Its results have an anomaly score and may alert.
  bool scores_anomalies() const { return !standalone || reads_context; }
  // Its loss is a cross-entropy.
  bool categorical() const { return label == LabelForm::kClass || label == LabelForm::kToken; }
};

}  // namespace tidemill
