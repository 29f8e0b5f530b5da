#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/reusable.h"
#include "base/sample.h"

namespace tidemill {

// Where a decoder puts what must outlast the process. What one message changes is stored together, after its samples.
class SessionRecords {
 public:
  virtual ~SessionRecords() = default;
  virtual void Put(std::string_view key, std::string_view value) = 0;
  virtual void Delete(std::string_view key) = 0;
};

// The side of a MessageDecoder that follows its senders from message to message. Only the thread that decodes may use
// it, apart from gaps().
class DecoderSession {
 public:
  // A message for a sender, to be published at QoS 0.
  struct Request {
    std::string topic, payload;
  };

  virtual ~DecoderSession() = default;

  // The pattern of the topics that the decoder must be given, which covers the source's own.
  virtual const std::string& topic() const = 0;

  // From now on it remembers at most `most_bytes`, and tells `records`, which must outlive its last message, of each
  // change. Until then it stores nothing.
  virtual void KeepIn(SessionRecords& records, size_t most_bytes) = 0;
  // Takes back one record, in any order, before the first message. False if it cannot be read.
  virtual bool Load(std::string_view key, std::string_view value) = 0;
  // Puts every record again.
  virtual void PutAll() = 0;

  // Adds samples of the last message that did not fit in one batch. False if there are none.
  virtual bool More(Reusable<Sample>& samples) = 0;
  // What the last message calls for, unless too much has been asked lately. `now` is a SteadyTime.
  virtual std::optional<Request> TakeRequest(Nanos now) = 0;
  // How often it has found that messages were missing.
  virtual uint64_t gaps() const = 0;
};

}  // namespace tidemill
