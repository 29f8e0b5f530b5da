#pragma once

#include "app/config/config_file.h"
#include "learn/keys/key.h"

namespace tidemill {

// Fills in the fields of one model's keys from the file, which keeps the mistakes.
class KeyReader {
 public:
  // Gives the field its value in `table`, or else its default. True if the file has a value that can be used.
  bool Read(ConfigTable table, const keys::Key& key);
  // Also refuses a value that is outside the key's limits. It is for options that have no Check of their own.
  void ReadAndCheck(ConfigTable table, const keys::Key& key);

 private:
  // Without its required keys the model's kind is a guess, so no key is refused for not applying to it.
  bool kind_known_ = true;
};

}  // namespace tidemill
