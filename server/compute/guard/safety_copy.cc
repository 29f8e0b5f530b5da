#include "compute/guard/safety_copy.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/status.h"

namespace tidemill {

SafetyCopy::SafetyCopy(const Network& network, TrainingState state) : state_(std::move(state)), incoming_(state_) {
  if (!network.sequences()) return;
  for (const Table table : {Table::kEmbedding, Table::kOutput}) {
    Rows& rows = tables_.emplace_back();
    rows.floats = 3 * static_cast<size_t>(network.table_width(table));
    const size_t count = rows.floats > 0 ? network.vocabulary : 0;
    rows.is_stale.resize(count);
    rows.places.resize(count, kNoRow);
    // The reserved memory costs nothing until rows arrive.
    for (std::vector<int32_t>* list : {&rows.stale, &rows.due, &rows.kept}) list->reserve(count);
    rows.values.reserve(count * rows.floats);
  }
}

void SafetyCopy::WillTrain(const StepPlan& plan) {
  if (tables_.empty() || plan.windows.empty()) return;
  const auto mark = [](Rows& table, std::span<const int32_t> rows) {
    for (const int32_t row : rows) {
      if (!table.is_stale[row]) table.stale.push_back(row);
      table.is_stale[row] = true;
    }
  };
  mark(tables_[0], plan.window_tokens);
  mark(tables_[1], plan.window_next);
  mark(tables_[1], plan.negatives);
}

size_t SafetyCopy::stale_floats() const {
  size_t floats = 0;
  for (const Rows& table : tables_) floats += table.stale.size() * table.floats;
  return floats;
}

absl::Status SafetyCopy::Renew(Backend& gpu) {
  MakeStaleRowsDue();
  TIDEMILL_RETURN_IF_ERROR(gpu.Snapshot(incoming_));
  for (size_t i = 0; i < tables_.size(); ++i) {
    Rows& table = tables_[i];
    table.fetched.resize(table.due.size() * table.floats);
    TIDEMILL_RETURN_IF_ERROR(gpu.ReadRows(static_cast<Table>(i), table.due, table.fetched));
  }
  KeepFetched();
  return absl::OkStatus();
}

absl::Status SafetyCopy::SetAside(GpuBackend& gpu) {
  GpuBackend::RowNumbers rows;
  for (size_t i = 0; i < tables_.size(); ++i) rows[i] = tables_[i].stale;
  TIDEMILL_RETURN_IF_ERROR(gpu.SetAside(rows));
  MakeStaleRowsDue();
  return absl::OkStatus();
}

void SafetyCopy::StartFetching(GpuBackend& gpu, std::launch how) {
  fetch_ = std::async(how, [this, &gpu]() -> absl::Status {
    GpuBackend::RowValues values;
    for (size_t i = 0; i < tables_.size(); ++i) {
      tables_[i].fetched.resize(tables_[i].due.size() * tables_[i].floats);
      values[i] = tables_[i].fetched;
    }
    TIDEMILL_RETURN_IF_ERROR(gpu.ReadAside(incoming_, values));
    KeepFetched();
    return absl::OkStatus();
  });
}

absl::Status SafetyCopy::FinishFetching(bool wait) {
  if (!fetching() || (!wait && fetch_.wait_for(std::chrono::seconds(0)) == std::future_status::timeout)) {
    return absl::OkStatus();
  }
  return fetch_.get();
}

void SafetyCopy::Keep(Table table, std::span<const int32_t> rows, std::span<const float> values) {
  Rows& mine = tables_[static_cast<size_t>(table)];
  for (size_t i = 0; i < rows.size(); ++i) {
    int32_t& place = mine.places[rows[i]];
    if (place == kNoRow) {
      place = static_cast<int32_t>(mine.kept.size());
      mine.kept.push_back(rows[i]);
      mine.values.resize(mine.kept.size() * mine.floats);
    }
    std::copy_n(&values[i * mine.floats], mine.floats, &mine.values[place * mine.floats]);
  }
}

absl::Status SafetyCopy::WriteTo(Backend& backend) const {
  for (size_t i = 0; i < tables_.size(); ++i) {
    TIDEMILL_RETURN_IF_ERROR(backend.WriteRows(static_cast<Table>(i), tables_[i].kept, tables_[i].values));
  }
  return backend.Load(state_);
}

void SafetyCopy::MakeStaleRowsDue() {
  for (Rows& table : tables_) {
    table.due.swap(table.stale);
    table.stale.clear();
    for (const int32_t row : table.due) table.is_stale[row] = false;
  }
}

void SafetyCopy::KeepFetched() {
  constexpr size_t kMostIdleFloats = 1 << 18;
  std::swap(state_, incoming_);
  for (size_t i = 0; i < tables_.size(); ++i) {
    Rows& table = tables_[i];
    Keep(static_cast<Table>(i), table.due, table.fetched);
    if (table.fetched.size() > kMostIdleFloats) table.fetched = std::vector<float>();
  }
}

}  // namespace tidemill
