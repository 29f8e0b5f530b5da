#pragma once

#include <absl/status/status.h>

#include <memory>
#include <string_view>

#include "store/file.h"

namespace tidemill {

// A lasting row of entries, which all its readers get in the same order. A snapshot can take the place of its
// beginning. For one thread.
class IncidentLedger {
 public:
  // An error of these ends the reading.
  class Reader {
   public:
    virtual ~Reader() = default;
    // In place of all that it has had. An empty snapshot stands for a new ledger.
    virtual absl::Status Restore(std::string_view snapshot) = 0;
    virtual absl::Status Apply(std::string_view entry) = 0;
  };

  virtual ~IncidentLedger() = default;

  // Gives `reader` what has come since the last call, or with `to_the_end` all that anybody has appended. That is
  // needed at first, and after any call has failed.
  virtual absl::Status Read(Reader& reader, bool to_the_end) = 0;
  // Returns once the entry is safe, and `reader` has had it in its turn. After an error it may yet be in the ledger.
  virtual absl::Status Append(std::string_view entry, Reader& reader) = 0;
  // Puts `snapshot` in the place of all that has been read.
  virtual absl::Status Compact(std::string_view snapshot) = 0;
};

// A single process's, in `folder`, which it makes at the first reading.
std::unique_ptr<IncidentLedger> MakeDiskLedger(Path folder);

}  // namespace tidemill
