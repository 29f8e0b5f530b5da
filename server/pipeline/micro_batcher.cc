#include "pipeline/micro_batcher.h"

#include <algorithm>

namespace tidemill {

void MicroBatcher::Add(Command& command) {
  commands_.Push() = &command;
  size_ += command.weight();
  if (command.kind != Command::Kind::kSamples) ++urgent_;
}

// Training comes in bursts, so a slow batch counts at once and a quick one only by degrees.
void MicroBatcher::Pace(size_t samples, Nanos time) {
  if (samples < static_cast<size_t>(options_.max_size)) return;
  const double latest = static_cast<double>(std::max<Nanos>(time, 1)) / static_cast<double>(samples);
  sample_time_ = std::max(latest, (3 * sample_time_ + latest) / 4);
  const double fitting = std::min<double>(kGrownTime / sample_time_, options_.max_grown_size);
  // In whole multiples, since senders' messages and the learner's plans often have max_size samples.
  const auto whole = static_cast<size_t>(fitting) / options_.max_size * options_.max_size;
  most_ = std::max<size_t>(options_.max_size, fitting < options_.max_grown_size ? whole : options_.max_grown_size);
}

Nanos MicroBatcher::deadline() const {
  if (commands_.empty()) return kNever;
  const Command& oldest = *commands_.front();
  return full() || urgent_ > 0 ? kNoTime : oldest.submitted - oldest.waited + options_.max_delay;
}

std::span<const MicroBatcher::Piece> MicroBatcher::Close(Nanos now) {
  batch_.clear();
  if (now < deadline()) return {};
  for (size_t room = most_; room > 0 && !commands_.empty();) {
    Command* const command = commands_.front();
    const size_t count = std::min(room, command->weight() - taken_);
    batch_.push_back({command, taken_, taken_ + count});
    room -= count;
    size_ -= count;
    taken_ += count;
    if (batch_.back().ends_command()) {
      commands_.Pop();
      taken_ = 0;
      if (command->kind != Command::Kind::kSamples) --urgent_;
    }
  }
  return batch_;
}

}  // namespace tidemill
