#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "base/log.h"
#include "transport/mqtt/broker_connection.h"

namespace tidemill {

// Messages on their way to the broker, in order. A thread of its own publishes them, so that a slow or absent broker
// holds up no model. Thread-safe.
class Outbox {
 public:
  Outbox(BrokerConnection& connection, size_t capacity);
  // Publishes what is left, for as long as the broker keeps taking it.
  ~Outbox();

  // Never waits: with the outbox full, the message is dropped and counted.
  void Add(std::string_view topic, std::string_view payload, int qos);

  uint64_t depth() const { return depth_; }
  uint64_t dropped() const { return dropped_; }

 private:
  struct Entry {
    size_t topic_size, payload_size;
    int qos;
  };
  struct Messages {
    std::vector<Entry> entries;
    std::string text;  // each entry's topic, then its payload
  };

  void Run();
  // False if the broker took nothing for too long while the outbox was closing.
  bool Publish(const Messages& messages);

  BrokerConnection& connection_;
  const size_t capacity_;
  std::atomic<uint64_t> depth_ = 0, bytes_ = 0, dropped_ = 0;
  std::atomic<bool> closing_ = false;
  LimitedLog log_;

  std::mutex mutex_;
  std::condition_variable added_;
  Messages waiting_;
  std::thread thread_;
};

}  // namespace tidemill
