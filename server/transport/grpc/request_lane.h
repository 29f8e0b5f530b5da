#pragma once

#include <pthread.h>

#include <atomic>
#include <functional>
#include <thread>
#include <utility>

#include "pipeline/doorbell.h"
#include "pipeline/mailbox.h"

namespace tidemill {

// The thread that parses and journals large requests, one at a time. gRPC has only a few threads, and while those are
// busy it answers no call at all. Thread-safe.
class RequestLane {
 public:
  // Finishes what it was given.
  ~RequestLane() {
    stopping_ = true;
    doorbell_.Ring();
    thread_.join();
  }

  void Add(std::function<void()> work) {
    waiting_.Put(std::move(work));
    doorbell_.Ring();
  }

 private:
  void Run() {
    pthread_setname_np(pthread_self(), "requests");
    for (bool last = false; !last;) {
      doorbell_.Wait();
      last = stopping_;
      for (std::function<void()>& work : waiting_.TakeAll()) std::exchange(work, nullptr)();
    }
  }

  Mailbox<std::function<void()>> waiting_;
  Doorbell doorbell_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_{[this] { Run(); }};
};

}  // namespace tidemill
