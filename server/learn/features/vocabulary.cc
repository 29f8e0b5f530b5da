#include "learn/features/vocabulary.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "base/utf8.h"

namespace tidemill {

int32_t Vocabulary::Find(std::string_view word) const {
  const auto found = rows_.find(ToAbsl(word));
  return found == rows_.end() ? kUnknown : found->second;
}

void Vocabulary::Use(int32_t row) {
  if (entries_[row].uses == UINT8_MAX) return;
  WillChange(row);
  ++entries_[row].uses;
}

int32_t Vocabulary::FreeRow() {
  if (size() < capacity_) {
    WillChange(size());
    entries_.emplace_back();
    return size() - 1;
  }
  constexpr int kMostPassed = 64;
  for (int passed = 0; passed < kMostPassed; ++passed) {
    hand_ = hand_ % (size() - 1) + 1;
    WillChange(hand_);
    Entry& entry = entries_[hand_];
    if (entry.uses == 0) {
      rows_.erase(entry.word);
      return hand_;
    }
    entry.uses /= 2;
  }
  return kUnknown;
}

int32_t Vocabulary::Add(std::string_view word) {
  const int32_t row = FreeRow();
  if (row == kUnknown) return row;
  entries_[row] = {std::string(word)};
  rows_.emplace(entries_[row].word, row);
  return row;
}

bool Vocabulary::Assign(const std::vector<std::string>& words) {
  for (size_t row = 1; row < words.size(); ++row) entries_.push_back({words[row], 1});
  return size() <= capacity_ && EndRestore();
}

void Vocabulary::WillChange(int32_t row) {
  const uint32_t block = row / kBlock;
  if (block >= unsaved_.size() || !unsaved_[block]) return;
  unsaved_[block] = false;
  save_(block);
}

void Vocabulary::BeginSnapshot(std::function<void(uint32_t)> save) {
  save_ = std::move(save);
  unsaved_.assign(size() == 1 ? 0 : (size() + kBlock - 1) / kBlock, true);
  next_block_ = 0;
}

bool Vocabulary::SaveNext() {
  if (next_block_ == unsaved_.size()) return false;
  WillChange(static_cast<int32_t>(next_block_++) * kBlock);
  return true;
}

void Vocabulary::Transfer(Archive& archive) {
  int32_t rows = size();
  archive.Within(rows, 1, std::max(capacity_, 1));
  archive.Within(hand_, 0, rows - 1);
  entries_.resize(rows);
}

void Vocabulary::TransferBlock(Archive& archive, uint32_t block) {
  const int64_t first = int64_t{block} * kBlock;
  archive.Require(first < size());
  for (int64_t row = first; row < std::min<int64_t>(first + kBlock, size()); ++row) {
    archive(entries_[row].word, entries_[row].uses);
  }
}

bool Vocabulary::EndRestore() {
  rows_.reserve(size());
  for (int32_t row = 1; row < size(); ++row) {
    const std::string& each = word(row);
    if (!each.empty() && !(IsUtf8(each) && rows_.emplace(each, row).second)) return false;
  }
  return word(kUnknown).empty();
}

}  // namespace tidemill
