#include "learn/training/table_rows.h"

#include <algorithm>

#include "base/status.h"

namespace tidemill {
namespace {

constexpr size_t kRecordFloats = 1 << 15;

}  // namespace

TableRows::TableRows(const Network& network) {
  if (!network.sequences()) return;
  for (const Table table : {Table::kEmbedding, Table::kOutput}) {
    State& state = tables_[static_cast<size_t>(table)];
    state.floats = 3 * static_cast<size_t>(network.table_width(table));
    if (state.floats > 0) state.epochs.resize(network.vocabulary);
  }
}

void TableRows::BeginSnapshot(std::string& out) {
  out_ = &out;
  ++epoch_;
  for (State& table : tables_) table.unsaved = table.epochs.size();
}

void TableRows::WillChange(State& table, std::span<const int32_t> rows) {
  if (table.epochs.empty()) return;
  for (const int32_t row : rows) {
    uint32_t& epoch = table.epochs[row];
    if (epoch == 0) {
      trained_bytes_ += sizeof(float) * (table.floats + 1);
    } else if (epoch != epoch_) {
      table.due.push_back(row);
    }
    epoch = epoch_;
  }
}

void TableRows::WillTrain(const StepPlan& plan) {
  auto& [embedding, output] = tables_;
  WillChange(embedding, plan.window_tokens);
  WillChange(output, plan.window_next);
  WillChange(output, plan.negatives);
}

bool TableRows::SaveNext() {
  const auto table = std::ranges::find_if(tables_, [](const State& each) { return each.unsaved > 0; });
  if (table == tables_.end()) return false;
  while (table->unsaved > 0 && table->due.size() * table->floats < kRecordFloats) {
    const auto row = static_cast<int32_t>(--table->unsaved);
    if (table->epochs[row] != 0) WillChange(*table, {&row, 1});
  }
  return true;
}

absl::Status TableRows::WriteDue(Backend& backend) {
  for (size_t i = 0; i < tables_.size(); ++i) {
    State& table = tables_[i];
    if (table.due.empty()) continue;
    values_.resize(table.due.size() * table.floats);
    TIDEMILL_RETURN_IF_ERROR(backend.ReadRows(static_cast<Table>(i), table.due, values_));
    Archive archive = Archive::Writing(*out_);
    uint8_t kind = kRecord, which = i;
    archive(kind, which, table.due, values_);
    table.due.clear();
  }
  return absl::OkStatus();
}

absl::Status TableRows::ReadRecord(Archive& archive, Backend& backend) {
  uint8_t which = 0;
  std::vector<int32_t> rows;
  archive.Within(which, 0, 1);
  archive(rows, values_);
  const State& table = tables_[which];
  const auto known = [&](int32_t row) { return row >= 0 && row < std::ssize(table.epochs); };
  if (!archive.Require(!rows.empty() && values_.size() == rows.size() * table.floats &&
                       std::ranges::all_of(rows, known))) {
    return absl::OkStatus();  // the archive tells of it
  }
  return Write(static_cast<Table>(which), rows, values_, backend);
}

absl::Status TableRows::Write(Table table, std::span<const int32_t> rows, std::span<const float> values,
                              Backend& backend) {
  WillChange(tables_[static_cast<size_t>(table)], rows);
  return backend.WriteRows(table, rows, values);
}

}  // namespace tidemill
