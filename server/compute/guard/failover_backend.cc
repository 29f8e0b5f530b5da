#include "compute/guard/failover_backend.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "base/status.h"
#include "compute/cpu/cpu_backend.h"
#include "compute/guard/call_checker.h"

namespace tidemill {
namespace {

using Clock = std::chrono::steady_clock;

// A plan between Submit and Collect.
struct Outstanding {
  // `running`: the inner back end has it. Otherwise it was collected early for a snapshot, and its output waits here.
  bool running = false;
  StepPlan plan;
  StepOutput output;
  std::vector<float> row_outputs, window_outputs;

  void Reserve(const BackendOptions& options) {
    const Network& network = options.network;
    if (network.sequences()) return;  // its sizes are mere limits
    const size_t rows = options.max_rows, steps = static_cast<size_t>(options.max_windows) * options.window;
    plan.rows.reserve(rows);
    plan.row_features.reserve(rows * network.features);
    plan.row_tokens.reserve(rows * network.tokens);
    plan.windows.reserve(options.max_windows);
    plan.window_features.reserve(steps * network.features);
    plan.window_tokens.reserve(steps * network.tokens);
    plan.window_targets.reserve(steps * network.outputs);
    row_outputs.reserve(rows * network.outputs);
    window_outputs.reserve(steps * network.outputs);
  }

  void Keep(const StepOutput& collected) {
    running = false;
    row_outputs.assign(collected.row_outputs.begin(), collected.row_outputs.end());
    window_outputs.assign(collected.window_outputs.begin(), collected.window_outputs.end());
    output = collected;
    output.row_outputs = row_outputs;
    output.window_outputs = window_outputs;
  }
};

// Of table rows: few enough to fetch at any time.
constexpr size_t kFewFloats = 1 << 18;

// The host's copy of one of a sequence network's tables: the rows that may differ from their first values.
class TableCopy {
 public:
  // The reserved memory costs nothing until rows arrive.
  TableCopy(const Network& network, Table table)
      : table_(table),
        row_floats_(3 * static_cast<size_t>(network.table_width(table))),
        places_(row_floats_ > 0 ? network.vocabulary : 0, kNoRow),
        is_stale_(places_.size()) {
    for (std::vector<int32_t>* rows : {&rows_, &stale_}) rows->reserve(places_.size());
    values_.reserve(places_.size() * row_floats_);
  }

  size_t stale_floats() const { return stale_.size() * row_floats_; }

  void MarkStale(std::span<const int32_t> rows) {
    for (const int32_t row : rows) {
      if (!is_stale_[row]) stale_.push_back(row);
      is_stale_[row] = true;
    }
  }

  // Two steps, so that a failure halfway through the weights and tables spoils none of them.
  absl::Status FetchStale(Backend& gpu) {
    fetched_.resize(stale_floats());
    return gpu.ReadRows(table_, stale_, fetched_);
  }
  void KeepFetched() {
    Keep(stale_, fetched_);
    for (const int32_t row : stale_) is_stale_[row] = false;
    stale_.clear();
    if (fetched_.size() > kFewFloats) fetched_ = std::vector<float>();
  }

  void Keep(std::span<const int32_t> rows, std::span<const float> values) {
    for (size_t i = 0; i < rows.size(); ++i) {
      int32_t& place = places_[rows[i]];
      if (place == kNoRow) {
        place = static_cast<int32_t>(rows_.size());
        rows_.push_back(rows[i]);
        values_.resize(rows_.size() * row_floats_);
      }
      std::copy_n(&values[i * row_floats_], row_floats_, &values_[place * row_floats_]);
    }
  }

  absl::Status WriteTo(Backend& backend) const { return backend.WriteRows(table_, rows_, values_); }

 private:
  Table table_;
  size_t row_floats_;
  std::vector<int32_t> places_;  // by row: where it is in `rows_`
  std::vector<bool> is_stale_;   // by row
  std::vector<int32_t> rows_, stale_;
  std::vector<float> values_, fetched_;
};

// Calls are checked here first, so any error from the inner back end is that back end's own.
class FailoverBackend final : public Backend {
 public:
  FailoverBackend(std::unique_ptr<Backend> gpu, const BackendOptions& options, TrainingState state,
                  Clock::duration interval)
      : options_(options),
        interval_(interval),
        checker_(options),
        inner_(std::move(gpu)),
        good_(std::move(state)),
        incoming_(good_) {
    for (Outstanding& outstanding : outstanding_) outstanding.Reserve(options);
    if (!options.network.sequences()) return;
    for (const Table table : {Table::kEmbedding, Table::kOutput}) tables_.emplace_back(options.network, table);
  }

  std::string name() const override { return inner_->name(); }
  std::string description() const override { return inner_->description() + history_; }
  bool asynchronous() const override { return inner_->asynchronous(); }
  Nanos last_copy_time() const override { return inner_->last_copy_time(); }

  absl::Status Submit(const StepPlan& plan) override {
    TIDEMILL_ASSIGN_OR_RETURN(const int turn, checker_.Submit(plan));
    failed_gpu_.reset();
    if (on_gpu() && trained_ && Clock::now() - copied_at_ >= interval_) {
      if (const absl::Status status = CopyWeights(); !status.ok()) TIDEMILL_RETURN_IF_ERROR(MoveToCpu(status));
    }
    TIDEMILL_RETURN_IF_ERROR(OnEither([&] { return inner_->Submit(plan); }));
    outstanding_[turn].running = true;
    if (on_gpu()) outstanding_[turn].plan = plan;  // while the GPU works
    trained_ |= !plan.windows.empty();
    if (!plan.windows.empty() && !tables_.empty()) {
      CopyOf(Table::kEmbedding).MarkStale(plan.window_tokens);
      CopyOf(Table::kOutput).MarkStale(plan.window_next);
      CopyOf(Table::kOutput).MarkStale(plan.negatives);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<StepOutput> Collect() override {
    TIDEMILL_ASSIGN_OR_RETURN(const int turn, checker_.Collect());
    Outstanding& oldest = outstanding_[turn];
    if (oldest.running) {
      TIDEMILL_RETURN_IF_ERROR(OnEither([&] {
        TIDEMILL_ASSIGN_OR_RETURN(oldest.output, inner_->Collect());
        return absl::OkStatus();
      }));
    }
    oldest.running = false;
    oldest_ = 1 - turn;
    return oldest.output;
  }

  absl::Status Snapshot(TrainingState& state) override {
    TIDEMILL_RETURN_IF_ERROR(checker_.Snapshot());
    // Many rows wait for the interval, or each of the caller's copies of the dense weights would cost as much as they
    // do.
    const bool cheap = StaleFloats() <= kFewFloats;
    return OnEither([&] { return cheap ? SnapshotAndRemember(state) : inner_->Snapshot(state); });
  }

  absl::Status Load(const TrainingState& state) override {
    TIDEMILL_RETURN_IF_ERROR(checker_.Load(state));
    Remember(state);
    return OnEither([&] { return inner_->Load(state); });
  }

  absl::Status ReadSlots(int32_t first, std::span<float> states) override {
    TIDEMILL_RETURN_IF_ERROR(checker_.Slots(first, states.size()));
    return OnEither([&] { return inner_->ReadSlots(first, states); });
  }

  absl::Status WriteSlots(int32_t first, std::span<const float> states) override {
    TIDEMILL_RETURN_IF_ERROR(checker_.Slots(first, states.size()));
    return OnEither([&] { return inner_->WriteSlots(first, states); });
  }

  absl::Status ReadRows(Table table, std::span<const int32_t> rows, std::span<float> values) override {
    TIDEMILL_RETURN_IF_ERROR(checker_.Rows(table, rows, values.size()));
    return OnEither([&] { return inner_->ReadRows(table, rows, values); });
  }

  absl::Status WriteRows(Table table, std::span<const int32_t> rows, std::span<const float> values) override {
    TIDEMILL_RETURN_IF_ERROR(checker_.Rows(table, rows, values.size()));
    if (on_gpu()) CopyOf(table).Keep(rows, values);
    return OnEither([&] { return inner_->WriteRows(table, rows, values); });
  }

 private:
  bool on_gpu() const { return history_.empty(); }
  TableCopy& CopyOf(Table table) { return tables_[static_cast<int>(table)]; }

  // Makes `call` again on the CPU if it fails on the GPU.
  template <typename Call>
  absl::Status OnEither(Call call) {
    absl::Status status = call();
    if (status.ok() || !on_gpu()) return status;
    TIDEMILL_RETURN_IF_ERROR(MoveToCpu(status));
    return call();
  }

  void Remember(const TrainingState& state) {
    if (on_gpu()) good_ = state;
    trained_ = StaleFloats() > 0;
    if (!trained_) copied_at_ = Clock::now();
  }

  size_t StaleFloats() const { return tables_.empty() ? 0 : tables_[0].stale_floats() + tables_[1].stale_floats(); }

  absl::Status SnapshotAndRemember(TrainingState& state) {
    TIDEMILL_RETURN_IF_ERROR(inner_->Snapshot(state));
    for (TableCopy& table : tables_) TIDEMILL_RETURN_IF_ERROR(table.FetchStale(*inner_));
    for (TableCopy& table : tables_) table.KeepFetched();
    Remember(state);
    return absl::OkStatus();
  }

  // A busy caller always has a plan outstanding, and a snapshot allows none, so this collects that one for it.
  absl::Status CopyWeights() {
    if (Outstanding& oldest = outstanding_[oldest_]; oldest.running) {
      TIDEMILL_ASSIGN_OR_RETURN(const StepOutput output, inner_->Collect());
      oldest.Keep(output);
    }
    return SnapshotAndRemember(incoming_);
  }

  absl::Status MoveToCpu(const absl::Status& cause) {
    TIDEMILL_ASSIGN_OR_RETURN(std::unique_ptr<Backend> cpu, MakeCpuBackend(options_));
    TIDEMILL_RETURN_IF_ERROR(cpu->Load(good_));
    for (const TableCopy& table : tables_) TIDEMILL_RETURN_IF_ERROR(table.WriteTo(*cpu));
    for (const int turn : {oldest_, 1 - oldest_}) {
      if (outstanding_[turn].running) TIDEMILL_RETURN_IF_ERROR(cpu->Submit(outstanding_[turn].plan));
    }
    history_ = absl::StrCat("; moved from ", inner_->name(), " with the weights of update ", good_.updates, " because ",
                            cause.message());
    failed_gpu_ = std::exchange(inner_, std::move(cpu));
    good_ = {};
    incoming_ = {};
    tables_.clear();
    return absl::OkStatus();
  }

  const BackendOptions options_;
  const Clock::duration interval_;
  CallChecker checker_;
  std::unique_ptr<Backend> inner_;
  std::unique_ptr<Backend> failed_gpu_;  // the caller may still hold its outputs, until the next Submit
  std::string history_;
  std::array<Outstanding, 2> outstanding_;
  int oldest_ = 0;

  TrainingState good_;
  TrainingState incoming_;         // a copy that fails halfway must not spoil `good_`
  std::vector<TableCopy> tables_;  // by Table, while a sequence network is on the GPU
  Clock::time_point copied_at_ = Clock::now();
  bool trained_ = false;  // since then
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> WithFailover(std::unique_ptr<Backend> gpu, const BackendOptions& options,
                                                      Clock::duration snapshot_interval) {
  TrainingState state;
  TIDEMILL_RETURN_IF_ERROR(gpu->Snapshot(state));
  return std::make_unique<FailoverBackend>(std::move(gpu), options, std::move(state), snapshot_interval);
}

}  // namespace tidemill
