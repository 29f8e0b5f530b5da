#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <memory>

#include "store/file.h"

namespace tidemill {

class DecoderSession;

// Keeps what a decoder remembers of its senders in a model's folder, so that it outlasts the process. It is not synced,
// so a power cut may take its last changes, which the decoder then takes for messages that it has missed. One thread at
// a time may use it.
class SessionStore {
 public:
  // What it and the decoder take, apart from `most_bytes`: LevelDB's two tables in memory and its compaction, and the
  // fingerprints of recent messages.
  static constexpr size_t kFixedBytes = size_t{6} << 20;

  // Loads `session`, which must outlive it. What is damaged is given up whole, since a part could mislead.
  static absl::StatusOr<std::unique_ptr<SessionStore>> Open(const Path& folder, DecoderSession& session,
                                                            size_t most_bytes);
  virtual ~SessionStore() = default;

  // Stores the changes of the last message. A failure is logged, and everything is written again once that works.
  virtual void Commit() = 0;
};

}  // namespace tidemill
