#include "app/remote/fleet/fleet_tables.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "app/remote/remote.h"
#include "formats/results/result_file.h"
#include "formats/text/json_text.h"
#include "formats/text/time_text.h"

namespace tidemill {
namespace {

// Gathers cells, row after row. In CSV they are exact, and for a terminal they are rounded and lined up.
class CellTable {
 public:
  CellTable(const std::vector<std::string>& heads, bool csv) : csv_(csv), widths_(heads.size()), left_(heads.size()) {
    for (const std::string& head : heads) Text(head);
    left_.assign(heads.size(), false);
  }

  void Text(const std::string& text) {
    std::string cell;
    if (csv_) AppendCsvText(text, cell);
    left_[cells_.size() % left_.size()] = true;
    Add(csv_ ? cell.substr(0, cell.size() - 1) : Shown(text));
  }

  void Time(Nanos time) {
    std::string cell;
    if (time != kNoTime) AppendTime(csv_ ? time : time / kMillisecond * kMillisecond, cell);
    left_[cells_.size() % left_.size()] = true;
    Add(std::move(cell));
  }

  void Number(double value, int digits = 7) {
    std::string cell;
    if (std::isfinite(value) && csv_) AppendJsonNumber(value, cell);
    Add(std::isfinite(value) && !csv_ ? fmt::format("{:.{}g}", value, digits) : cell);
  }

  void Count(uint64_t count) { Add(std::to_string(count)); }

  std::string Lines() const {
    std::string text;
    for (size_t at = 0; at < cells_.size(); ++at) {
      const size_t column = at % widths_.size();
      const bool last = column + 1 == widths_.size();
      if (csv_) {
        text += cells_[at];
      } else {
        text += left_[column] ? fmt::format("{:<{}}", cells_[at], widths_[column])
                              : fmt::format("{:>{}}", cells_[at], widths_[column]);
      }
      text += last ? "\n" : csv_ ? "," : "  ";
    }
    return text;
  }

 private:
  void Add(std::string cell) {
    if (cell.empty() && !csv_) cell = "-";
    size_t& width = widths_[cells_.size() % widths_.size()];
    width = std::max(width, cell.size());
    cells_.push_back(std::move(cell));
  }

  const bool csv_;
  std::vector<size_t> widths_;
  std::vector<bool> left_;
  std::vector<std::string> cells_;
};

// Adds a row that sums up some values of one target.
void AddDay(const std::string& target, Nanos time, std::span<const double> values, CellTable& table) {
  double least = kMissing, most = kMissing, total = 0;
  uint64_t count = 0;
  for (const double value : values) {
    if (std::isnan(value)) continue;
    least = std::fmin(least, value);
    most = std::fmax(most, value);
    total += value;
    ++count;
  }
  table.Text(target);
  table.Time(time);
  table.Count(count);
  for (const double figure : {least, count > 0 ? total / static_cast<double>(count) : kMissing, most})
    table.Number(figure);
}

// In spans of 24 hours that end with the last value.
std::string DaysTable(const Schema& schema, const DeviceHistory& history) {
  const std::vector<Nanos>& times = history.times;
  const auto days_back = [&](size_t at) { return Between(times[at], times.back()) / kDay; };
  CellTable table({"target", "from", "values", "least", "mean", "most"}, /*csv=*/false);
  for (size_t target = 0; target < schema.targets.size(); ++target) {
    for (size_t first = 0, end = 0; first < times.size(); first = end) {
      while (end < times.size() && days_back(end) == days_back(first)) ++end;
      AddDay(schema.targets[target], times[first],
             std::span(history.values).subspan(target * times.size() + first, end - first), table);
    }
  }
  return table.Lines();
}

}  // namespace

std::string DevicesTable(std::span<const DeviceSummary> devices, bool csv) {
  CellTable table({"device", "last_seen", "spacing_seconds", "error", "mae_ratio", "anomaly", "open_incidents"}, csv);
  for (const DeviceSummary& summary : devices) {
    table.Text(summary.device);
    table.Time(summary.last_seen);
    table.Number(summary.spacing > 0 ? ToSeconds(summary.spacing) : kMissing);
    for (const double figure : {summary.error, summary.mae_ratio, summary.anomaly}) table.Number(figure, 3);
    table.Count(summary.open_incidents);
  }
  return table.Lines();
}

std::string SumTable(const Schema& schema, const ForecastSum& sum, bool csv) {
  CellTable table({"target", "time", "devices", "value", "lower", "upper", "independent_lower", "independent_upper"},
                  csv);
  for (size_t at = 0; at < sum.values.size(); ++at) {
    table.Text(schema.targets[at / sum.times.size()]);
    table.Time(sum.times[at % sum.times.size()]);
    table.Count(sum.counts[at]);
    for (const auto* list : {&sum.values, &sum.lower, &sum.upper, &sum.independent_lower, &sum.independent_upper})
      table.Number((*list)[at]);
  }
  return table.Lines();
}

std::string HistoryCsv(const Schema& schema, const DeviceHistory& history) {
  std::vector<std::string> heads = {"time"};
  heads.insert(heads.end(), schema.targets.begin(), schema.targets.end());
  CellTable table(heads, /*csv=*/true);
  for (size_t at = 0; at < history.times.size(); ++at) {
    table.Time(history.times[at]);
    for (size_t target = 0; target < schema.targets.size(); ++target)
      table.Number(history.values[target * history.times.size() + at]);
  }
  return table.Lines();
}

std::string DetailText(const Schema& schema, const DeviceDetail& detail) {
  std::string text = DevicesTable({&detail.summary, 1}, /*csv=*/false);
  if (!detail.history.times.empty())
    text += "\nIts past, which --csv gives in full:\n" + DaysTable(schema, detail.history);
  return text +
         (detail.latest ? "\nIts latest result:\n" + ResultTable(schema, *detail.latest) : "\nIt has no result yet.\n");
}

}  // namespace tidemill
