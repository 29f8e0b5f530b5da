#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <thread>
#include <utility>

#include "cluster/membership/member.h"
#include "cluster/messages.h"
#include "cluster/nats/stream_reader.h"
#include "cluster/partitions/relay.h"
#include "pipeline/log/sample_log.h"
#include "store/checkpoint.h"
#include "transport/routing/command_pool.h"
#include "transport/routing/topics.h"

namespace tidemill::cluster {

class PartitionReader;

// A command that came from a partition. These are the ones that are `from_log`.
struct StreamCommand final : Command {
  void OnQueued() override;
  void OnDone() override;

  PartitionReader* reader = nullptr;
  PartitionMark after;                            // the partition's, once this is applied
  uint64_t session = 0, number = 0, settled = 0;  // as in Calls; no session for an MQTT message
  size_t footprint = 0;
};

// A mark's sequence and entry, which order marks.
using Place = std::pair<uint64_t, uint32_t>;
inline Place PlaceOf(const PartitionMark& mark) { return {mark.sequence, mark.entry}; }

// Where the commands of all partitions go, and what is counted of them.
struct Intake {
  SampleLog& queue;
  std::function<void(StreamCommand&)> on_done;  // on the delivery thread
  CommandPool<StreamCommand> pool;
  std::atomic<uint64_t> samples = 0, lost = 0;
};

// The thread that turns one partition's stream into commands, from a mark on.
class PartitionReader {
 public:
  // Commands up to `answered` are `repeated`.
  PartitionReader(const Member& member, Intake& intake, const PartitionMark& mark, Place answered);
  // Waits until its commands are done.
  ~PartitionReader();

  void AskToStop();
  uint64_t lag() const;
  // Whether the model has had all that the stream held when this began.
  bool caught_up() const { return applied() >= first_end_; }
  // Whether it was at the stream's end a moment ago.
  bool current() const;

 private:
  friend struct StreamCommand;

  void Run();
  bool IsOfLaterRelease(const NatsMessage& message) const;
  void NoteProgress();
  void Read(const Delivered& got);
  void ReadCalls(const Calls& calls, uint64_t sequence);
  void ReadMqtt(std::string_view subject, std::string_view payload, Nanos time, bool too_large);
  // Moves the mark past that entry of the message, unless it is past it already.
  bool Advance(uint64_t sequence, size_t entry, size_t entries);
  void Append(std::unique_ptr<StreamCommand> command);
  uint64_t applied() const;

  const Member& member_;
  Intake& intake_;
  const int partition_;
  const Place answered_;
  const std::string prefix_;  // of the subjects of MQTT messages
  PartitionMark mark_;
  StreamReader stream_;
  TopicReader topics_;
  uint64_t lost_ = 0;
  LimitedLog log_;

  // Sequences of the stream.
  std::atomic<uint64_t> read_, done_, end_ = 0, first_end_ = UINT64_MAX;
  std::atomic<int64_t> open_ = 0;  // commands
  std::atomic<Nanos> at_end_ = 0;
  std::atomic<bool> queued_ = false, stopping_ = false;
  Doorbell doorbell_;
  std::optional<Relay> relay_;
  std::thread thread_;
};

}  // namespace tidemill::cluster
