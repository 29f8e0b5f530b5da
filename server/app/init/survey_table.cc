#include <algorithm>
#include <cmath>

#include "app/init/survey.h"
#include "formats/text/decimal_mark.h"
#include "formats/text/text.h"

namespace tidemill {
namespace {

constexpr size_t kMaxRows = 20'000, kMaxColumns = 512, kMaxBytes = size_t{64} << 20;
// An export that is sorted by series may fill the table with its first. So the table goes on to take this many rows
// after each new text of a column, until the column has had this many texts or numbers.
constexpr size_t kRowsAfterNews = 100, kMostWatchedTexts = 64, kMostWatchedNumbers = 8;

void Digest(SurveyTable::Column& column) {
  DecimalMark point('.', ','), comma(',', ';');
  absl::flat_hash_map<std::string, int> codes;
  for (std::string text : column.texts) {
    column.codes.push_back(codes.try_emplace(text, static_cast<int>(codes.size())).first->second);
    const bool missing = text.empty() || MeansMissing(text);
    column.filled += !text.empty();
    if (!missing && std::isnan(ParseNumber(text)) && !point.Respell(text, 0).ok()) comma.Respell(text, 0).IgnoreError();
    const double number = ParseNumber(text);
    column.numbers.push_back(number);
    column.numeric += !std::isnan(number);
    column.words += std::isnan(number) && !missing;
    column.whole &= std::isnan(number) || number == std::floor(number);
  }
  column.distinct = codes.size();
  column.whole |= !column.is_numeric();
}

}  // namespace

void SurveyTable::Add(const std::vector<NamedText>& values, Row row) {
  if (values.empty()) return;
  ++offered_;
  if (!full_ && (rows_.size() >= kMaxRows || bytes() >= kMaxBytes)) BeginWatching();
  if (full_) {
    if (ShowsNews(values)) following_ = kRowsAfterNews;
    if (following_ == 0 || rows_.size() >= 3 * kMaxRows || bytes() >= 2 * kMaxBytes) return;
    --following_;
  }
  rows_.push_back(std::move(row));
  for (Column& column : columns_) column.texts.emplace_back();
  for (const auto& [name, text] : values) {
    if (!index_.contains(name)) {
      if (columns_.size() == kMaxColumns || name.empty() || !IsUtf8(name)) continue;
      index_[name] = columns_.size();
      columns_.push_back({name, Texts(rows_.size())});
    }
    columns_[index_[name]].texts.back() = text;
    text_bytes_ += text.size();
  }
}

void SurveyTable::BeginWatching() {
  full_ = true;
  for (const Column& column : columns_) {
    absl::flat_hash_set<std::string> seen(column.texts.begin(), column.texts.end());
    if (seen.size() < kMostWatchedTexts) watched_[column.name] = std::move(seen);
  }
}

bool SurveyTable::ShowsNews(const std::vector<NamedText>& values) {
  bool news = false;
  for (const auto& [name, text] : values) {
    const auto found = watched_.find(name);
    if (found == watched_.end() || !found->second.insert(text).second) continue;
    news = true;
    if (found->second.size() >= (std::isnan(ParseNumber(text)) ? kMostWatchedTexts : kMostWatchedNumbers)) {
      watched_.erase(found);
    }
  }
  return news;
}

void SurveyTable::Finish() {
  for (Column& column : columns_) {
    column.tag = tags_.contains(column.name);
    Digest(column);
  }
}

}  // namespace tidemill
