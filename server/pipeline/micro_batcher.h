#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "base/ring.h"
#include "pipeline/command.h"
#include "pipeline/options.h"

namespace tidemill {

// Gathers commands into batches, in order. A batch closes when it has max_size samples, when its oldest has waited
// max_delay since it was submitted, or when a command that is not samples joins it. It has no clock: it is told the
// time.
//
// A batch never waits for more than max_size samples, but it may take more that are there already: see Pace.
class MicroBatcher {
 public:
  // The part of a command that is in a batch, in units of its weight.
  struct Piece {
    Command* command;
    size_t begin, end;

    bool ends_command() const { return end == command->weight(); }
  };

  // A batch grows no further than it is likely to be done in this time, since all else waits for it.
  static constexpr Nanos kGrownTime = 4 * kMillisecond;

  explicit MicroBatcher(const BatchOptions& options) : options_(options), most_(options.max_size) {}

  // Notes that a batch of `samples` took `time`, and lets the next ones grow by that, up to max_grown_size.
  void Pace(size_t samples, Nanos time);
  // Keeps batches to max_size until the next Pace.
  void StopGrowing() { most_ = options_.max_size; }

  bool has_room() const { return !full() || (size_ < most_ && urgent_ == 0); }
  // How many more samples would close a batch that has begun; 0 if none has.
  size_t missing() const { return commands_.empty() || full() ? 0 : options_.max_size - size_; }
  // Requires room. What does not fit begins the next batch.
  void Add(Command& command);

  // When the batch closes if nothing more comes: kNever if it is empty, kNoTime if it has closed.
  Nanos deadline() const;
  // The batch, if it has closed by `now`, or else nothing. It holds until the next call.
  std::span<const Piece> Close(Nanos now);
  // Whether a batch of so many has grown as far as it may, so that more are likely to be waiting.
  bool fully_grown(size_t samples) const { return samples >= most_ && most_ > static_cast<size_t>(options_.max_size); }

 private:
  bool full() const { return size_ >= static_cast<size_t>(options_.max_size); }

  BatchOptions options_;
  size_t most_;             // that the next batch may have
  double sample_time_ = 0;  // of late, in full batches
  Ring<Command*> commands_;
  size_t taken_ = 0;  // of the first command, by earlier batches
  size_t size_ = 0;
  size_t urgent_ = 0;  // commands that are not samples
  std::vector<Piece> batch_;
};

}  // namespace tidemill
