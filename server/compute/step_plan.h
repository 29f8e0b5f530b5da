#pragma once

#include <cstdint>
#include <vector>

namespace tidemill {

// In place of a slot: the state of a device that has seen nothing.
inline constexpr int32_t kZeroState = -1;
// In place of a row.
inline constexpr int32_t kNoRow = -1;
inline constexpr int kMaxCandidates = 4096;

// One LSTM step of one device. The rows of one device form a run, linked by `previous`; runs share no slot.
// When `to` differs from `from`, the state in `from` stays as it is, which is how a window keeps its starting state.
struct PredictionRow {
  int32_t from = kZeroState;  // the slot read; with a previous row, that row's `to`
  int32_t to = 0;             // the slot written
  int32_t previous = kNoRow;  // an earlier row of this plan
  int32_t length = 1;         // of a sequence
};

// A stretch of one device's stream to train on, by backpropagation through its steps.
struct TrainingWindow {
  int32_t start = kZeroState;  // the slot that holds the state before its first step; only read
  int32_t length = 0;          // from 1 to BackendOptions::window
  float weight = 0;            // the step's loss is the sum over windows of weight * (sum of the window's losses)
};

// One step of work, as plain data: first the prediction rows, then, if there are windows, one update.
// A window may start from a slot that a row of the same plan wrote.
//
// For a sequence network, each row and each window is a whole sequence of 0 to BackendOptions::window steps, and slots
// and `previous` mean nothing. Nothing is padded: features and tokens are [sum of the lengths, ...], and targets
// [windows, outputs].
struct StepPlan {
  // Every slot named here is below this. It never falls; a back end grows its store of states to match.
  int32_t slots = 0;

  std::vector<PredictionRow> rows;
  std::vector<float> row_features;  // [rows, features]
  std::vector<int32_t> row_tokens;  // [rows, tokens]

  // Each window takes BackendOptions::window steps of these, of which those past its length hold anything at all.
  std::vector<TrainingWindow> windows;
  std::vector<float> window_features;  // [windows, window, features]
  std::vector<int32_t> window_tokens;  // [windows, window, tokens]
  std::vector<float> window_targets;   // [windows, window, outputs]; NaN has no loss (cross-entropy: a whole step's)

  // With Loss::kSampledSoftmax, these tokens take the place of outputs and targets.
  std::vector<int32_t> row_next;     // [rows]
  std::vector<int32_t> candidates;   // up to kMaxCandidates; a row's outputs are the scores of [its next, these]
  std::vector<int32_t> window_next;  // [windows]
  std::vector<int32_t> negatives;    // up to kMaxCandidates

  float learning_rate = 0;
  // After the update, averaged += averaging * (weights - averaged). At 1, rows use the newest weights.
  float averaging = 1;
  // Whether StepOutput::window_outputs is wanted. Loss::kSampledSoftmax has none.
  bool return_window_outputs = false;

  // Empties the plan and keeps its memory.
  void Clear() {
    rows.clear();
    row_features.clear();
    row_tokens.clear();
    row_next.clear();
    candidates.clear();
    ClearWindows();
  }
  void ClearWindows() {
    window_next.clear();
    negatives.clear();
    windows.clear();
    window_features.clear();
    window_tokens.clear();
    window_targets.clear();
  }
};

}  // namespace tidemill
