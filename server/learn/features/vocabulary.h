#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/strings/string_view.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/archive.h"

namespace tidemill {

// Gives each word a row of the embedding as it first comes. When all are taken, a new word takes over the row of one
// that has gone unused.
class Vocabulary {
 public:
  static constexpr int32_t kUnknown = 0;

  explicit Vocabulary(int32_t capacity) : capacity_(capacity) {}

  int32_t Find(std::string_view word) const;
  // Notes a use of a row that Find gave.
  void Use(int32_t row);
  // `word` must be unknown, and not empty. It stays kUnknown if no row that has gone unused is soon found.
  int32_t Add(std::string_view word);
  // Into an empty one, in the order of the rows. False if a word comes twice, or is not one that Add could be given.
  bool Assign(const std::vector<std::string>& words);

  // Rows in use, kUnknown among them.
  int32_t size() const { return static_cast<int32_t>(entries_.size()); }
  const std::string& word(int32_t row) const { return entries_[row].word; }

  // As in WindowPool, for blocks of rows.
  void BeginSnapshot(std::function<void(uint32_t block)> save);
  bool SaveNext();
  void Transfer(Archive& archive);
  void TransferBlock(Archive& archive, uint32_t block);
  // False if the words that were read make no sense.
  bool EndRestore();

 private:
  static constexpr int32_t kBlock = 256;

  struct Entry {
    std::string word;
    uint8_t uses = 0;  // halved each time that the hand passes
  };

  void WillChange(int32_t row);
  int32_t FreeRow();

  int32_t capacity_;
  std::deque<Entry> entries_{1};                          // which never move,
  absl::flat_hash_map<absl::string_view, int32_t> rows_;  // since these point into them
  int32_t hand_ = 0;

  std::function<void(uint32_t)> save_;
  std::vector<bool> unsaved_;  // by block
  size_t next_block_ = 0;
};

}  // namespace tidemill
