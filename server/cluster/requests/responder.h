#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <utility>

#include "cluster/membership/member.h"
#include "cluster/messages.h"
#include "pipeline/model.h"

namespace tidemill::cluster {

struct StreamCommand;

// How often a worker says that it has watchers.
inline constexpr Nanos kWatchingEvery = kSecond;

// Sends this worker's results to the workers whose clients wait for them, or watch. Thread-safe.
class Responder final : public Watcher {
 public:
  explicit Responder(const Member& member) : member_(member), shape_(AnswerShapeOf(member.learner)) {}

  // Keeps the answer too, until its Gateway is known to have it or to have given up.
  void Respond(StreamCommand& command);
  void OnRecall(const Recall& recall);
  void Respond(const Question& question, absl::StatusOr<Result> result) const;

  void OnWatching(uint64_t session);
  void OnResults(std::span<const Result> results) override;

  // Forgets the sessions that have fallen silent.
  void Tick();

 private:
  struct Kept {
    std::map<uint64_t, std::string> answers;  // by number
    Nanos until = 0;
  };

  const Member& member_;
  const uint64_t shape_;
  std::mutex mutex_;
  std::map<std::pair<uint64_t, uint32_t>, Kept> kept_;  // by session and partition
  std::map<uint64_t, Nanos> watching_;                  // until when, by session
};

}  // namespace tidemill::cluster
