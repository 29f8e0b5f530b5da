#include "learn/seasons/known_series.h"

#include <cmath>
#include <iterator>

#include "learn/features/input_encoder.h"

namespace tidemill {

bool KnownSeries::Set(const KnownValues& known, size_t most, Nanos now) {
  for (size_t column = 0; column < columns_.size(); ++column) {
    const auto& values = columns_[column].values;
    const bool adds = !std::isnan(UsableOrMissing(known.values[column])) && !values.contains(known.time);
    if (adds && values.size() >= most && std::next(values.begin())->first > now) return false;
  }
  for (size_t column = 0; column < columns_.size(); ++column) {
    if (std::isnan(UsableOrMissing(known.values[column]))) continue;
    auto& values = columns_[column].values;
    values.insert_or_assign(known.time, known.values[column]);
    if (values.size() > most) values.erase(values.begin());
  }
  return true;
}

void KnownSeries::DropBefore(Nanos time) {
  for (auto& [values] : columns_) {
    while (values.size() > 2 && std::next(values.begin(), 2)->first <= time) values.erase(values.begin());
  }
}

void KnownSeries::Fill(std::span<const Nanos> times, std::span<double> filled) const {
  for (size_t column = 0; column < columns_.size(); ++column) {
    const auto& values = columns_[column].values;
    if (values.empty()) continue;
    const Nanos last = values.rbegin()->first;
    const Nanos end = Later(last, values.size() > 1 ? Between(std::next(values.rbegin())->first, last) : kDay);
    auto after = values.upper_bound(times.front());
    for (size_t row = 0; row < times.size() && times[row] < end; ++row) {
      if (after != values.end() && after->first <= times[row]) ++after;
      if (after != values.end() && after->first <= times[row]) after = values.upper_bound(times[row]);
      double& value = filled[row * columns_.size() + column];
      if (after != values.begin() && std::isnan(value)) value = std::prev(after)->second;
    }
  }
}

size_t KnownSeries::size() const {
  size_t count = 0;
  for (const Column& column : columns_) count += column.values.size();
  return count;
}

void KnownSeries::Column::Transfer(Archive& archive) {
  const size_t count = archive.Count(values.size(), sizeof(Nanos) + sizeof(double));
  if (!archive.reading()) {
    for (auto [time, value] : values) {
      Nanos stored = time;
      archive(stored, value);
    }
    return;
  }
  values.clear();
  for (size_t i = 0; i < count; ++i) {
    Nanos time = 0;
    double value = 0;
    archive(time, value);
    if (archive.Require(time != kNoTime && !std::isnan(UsableOrMissing(value))))
      values.emplace_hint(values.end(), time, value);
  }
}

}  // namespace tidemill
