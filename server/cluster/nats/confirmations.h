#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <thread>

#include "cluster/nats/nats.h"

namespace tidemill::cluster {

// Hears a stream's answers to messages that nobody waits for, and has `nats` count those that were refused or never
// answered, as during an election. Thread-safe.
class Confirmations {
 public:
  // `nats` must outlive it.
  explicit Confirmations(const Nats& nats);
  ~Confirmations();

  // Publishes a message that a stream is to store.
  void Publish(const std::string& subject, std::string_view data, const Nats::Header& header);

 private:
  void Run();
  // False if the round has been given up on, and so counted already.
  bool Settle(uint64_t round);
  void EndRound();

  const Nats& nats_;
  const std::string prefix_;  // of the subjects of answers, which end in their message's round
  const Inbox inbox_;

  std::mutex mutex_;
  uint64_t round_ = 0;                       // a second for which there was a connection
  std::map<uint64_t, uint64_t> unanswered_;  // by round

  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

}  // namespace tidemill::cluster
