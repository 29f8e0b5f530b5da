#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/sample.h"
#include "base/schema.h"
#include "formats/source_options.h"

namespace tidemill {

// Which rows a replay goes through, and in what order.
struct ReplayOrder {
  std::vector<std::string> files;
  int epochs = 1;
  size_t shuffle = 0;  // rows to draw from; 0 keeps their order
  uint64_t seed = 0;
  size_t most_shuffled_bytes = size_t{2} << 30;
  bool sort = false;  // by time, across the files; not with a shuffle
};

// Of all that decides a shuffle apart from the rows themselves: the files' sizes, the buffer and the seed. 0 with no
// shuffle, and 1 for a sort.
uint64_t ShuffleFingerprint(const ReplayOrder& order);

struct ReplayRow {
  Sample sample;
  int epoch = 0;           // from 0
  size_t file = 0;         // in ReplayOrder::files; 0 after a sort
  uint64_t number = 0;     // in its file, from 1
  double done = kMissing;  // how much of all epochs had been read with it, from 0 to 1
  size_t bytes = 0;        // about
};

// Reads and decodes ahead on a thread of its own, straight across the ends of files and epochs. Every row of an epoch
// comes before any of the next, in an order that depends only on the files and the ReplayOrder. It is for one thread.
class ReplayReader {
 public:
  // Limits on what is read ahead, and on the files that a shuffle takes turns with.
  static constexpr size_t kAheadRows = 4096, kAheadBytes = size_t{256} << 20, kOpenFiles = 32;

  static absl::StatusOr<std::unique_ptr<ReplayReader>> Start(const Schema& schema, const SourceOptions& source,
                                                             const ReplayOrder& order);
  // Ends the thread, even if it waits for a pipe.
  virtual ~ReplayReader() = default;

  // The next row, which the caller may use and change until the next call. Null at the end, and also if none came in a
  // twentieth of a second. An error comes after the rows before it, but for those still in the shuffle's buffer.
  virtual absl::StatusOr<ReplayRow*> Next() = 0;
  // Whether Next has come to the end.
  virtual bool ended() const = 0;
  // What the user should know, since the last call.
  virtual std::vector<std::string> TakeWarnings() = 0;
  // As FileReader's, of the files that have been read to their end.
  virtual absl::Status CheckNumbers() = 0;
};

}  // namespace tidemill
