#pragma once

#include <absl/status/status.h>

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/archive.h"
#include "compute/backend.h"

namespace tidemill {

// Knows which rows of a sequence network's tables have been trained, and writes those into snapshots: each when its
// turn comes or, if that is sooner, just before it is trained again.
class TableRows {
 public:
  // The first byte of its records.
  static constexpr uint8_t kRecord = 'R';

  explicit TableRows(const Network& network);

  // From now on, records are appended to `out`.
  void BeginSnapshot(std::string& out);
  void WillTrain(const StepPlan& plan);
  // Makes some more rows due. False once all have been.
  bool SaveNext();
  // Whether WriteDue must come before the next plan.
  bool due() const { return !tables_[0].due.empty() || !tables_[1].due.empty(); }

  // These require that no plan is outstanding.
  absl::Status WriteDue(Backend& backend);
  // What follows a record's first byte.
  absl::Status ReadRecord(Archive& archive, Backend& backend);
  // Between snapshots. `values` are as for Backend::WriteRows.
  absl::Status Write(Table table, std::span<const int32_t> rows, std::span<const float> values, Backend& backend);

  uint64_t trained_bytes() const { return trained_bytes_; }

 private:
  struct State {
    size_t floats = 0;             // of a row with its moments
    std::vector<uint32_t> epochs;  // by row, of the last snapshot that has it or does not need it; 0 if untrained
    size_t unsaved = 0;            // rows from this one on have had their turn
    std::vector<int32_t> due;
  };

  void WillChange(State& table, std::span<const int32_t> rows);

  std::array<State, 2> tables_;  // by Table
  uint32_t epoch_ = 1;
  std::string* out_ = nullptr;
  uint64_t trained_bytes_ = 0;
  std::vector<float> values_;
};

}  // namespace tidemill
