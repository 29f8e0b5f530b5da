#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <cstdint>
#include <map>
#include <string>
#include <thread>

#include "cluster/membership/member.h"
#include "cluster/nats/stream_reader.h"

namespace tidemill::cluster {

// Makes the consumer through which kMqttStream keeps a partition's messages until a Relay has them, unless it is there.
// Returns whether it was not.
absl::StatusOr<bool> AddRelayConsumer(const Nats& nats, const Names& names, int partition);

// NATS acknowledges an MQTT message once its own kMqttStream has it, whether or not the partition's stream took it,
// which during an election it does not. So this thread moves those messages from the one to the other, in order. It may
// move some twice, and the partition's reader knows those by their numbers.
class Relay {
 public:
  // It adds to `lost` the messages that it cannot move.
  Relay(const Member& member, int partition, std::atomic<uint64_t>& lost);
  ~Relay();

  void AskToStop() { stopping_ = true; }
  // Messages that wait to be moved.
  uint64_t backlog() const { return backlog_; }
  // The SteadyTime at which there last were none.
  Nanos empty_at() const { return empty_at_; }

 private:
  void Run();
  // Returns false if the consumer does not answer.
  bool Gather(Nanos patience);
  void Verify();
  void Move();
  void DropUndeliverable();

  const Member& member_;
  std::atomic<uint64_t>& lost_;
  const int partition_;
  const std::string consumer_;
  Puller puller_;
  std::map<uint64_t, Delivered> held_;  // by sequence
  uint64_t turn_ = 0;
  bool whole_ = false;  // no message before the last of `held_` is missing from it
  uint64_t gaps_ = 0;   // in the turns
  Nanos inspected_ = SteadyTime();
  uint64_t moved_ = 0;  // the sequence of the last, and its time
  Nanos moved_time_ = 0;

  std::atomic<uint64_t> backlog_ = 0;
  std::atomic<Nanos> empty_at_ = 0;
  std::atomic<bool> stopping_ = false;
  LimitedLog log_{30 * kSecond};
  std::thread thread_;
};

}  // namespace tidemill::cluster
