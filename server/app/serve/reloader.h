#pragma once

#include <absl/status/status.h>

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include "base/clock.h"
#include "transport/reloading.h"

namespace tidemill {

struct RunningService;

// The thread that reloads a service, one request at a time. It logs and counts each. Thread-safe.
class Reloader final : public Reloading {
 public:
  // With `on_change`, it also reloads once the file at `path`, or one that it names, has changed. Make it before they
  // are first read, so that no change is missed.
  Reloader(std::string path, bool on_change);
  ~Reloader() override { Stop().IgnoreError(); }

  // Requests wait for this. From then until Stop, no other thread may use `service`.
  void Start(RunningService& service);
  // Finishes the reload in hand, and refuses the others. An error says that a reload has lost a model, for which it has
  // sent the process SIGTERM.
  absl::Status Stop();

  // `done` may be null.
  void Reload(Done done) override;
  void Check(std::string text, std::string name, Done done) override;

 private:
  struct Request {
    std::optional<std::string> text;  // to be checked; with none, it is a reload
    std::string name;
    Done done;
  };

  void Add(Request request);
  void Run();
  bool FilesHaveChanged();
  ReloadReport Apply();
  void Record(const ReloadReport& report);

  const std::string path_;
  const bool on_change_;
  RunningService* service_ = nullptr;

  // The thread's own. The first two are hashes of the files: at the last reload, and at the last look.
  uint64_t tried_ = 0, seen_ = 0;
  Nanos retry_at_ = kNever;  // a SteadyTime
  absl::Status lost_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Request> requests_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace tidemill
