#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <utility>

#include "cluster/membership/roster.h"
#include "cluster/partitions/partition_log.h"
#include "cluster/requests/survey_messages.h"
#include "pipeline/model_runtime.h"

namespace tidemill::cluster {

// Asks the owner of each partition for its share of a survey and merges what they find, and answers such questions.
// A worker that is stopped, silent or catching up is named as absent. Thread-safe.
class FleetSurveys {
 public:
  // All must outlive it.
  FleetSurveys(const Member& member, const PartitionLog& log, ModelRuntime& runtime, const RosterSeat& seat)
      : member_(member), log_(log), runtime_(runtime), seat_(seat), shape_(AnswerShapeOf(member.learner)) {}

  // As Model::TakeSurvey.
  void Take(const Survey& survey, Model::SurveyCallback done);
  void OnQuestion(const SurveyQuestion& question);
  void OnPiece(const SurveyPiece& piece);
  // Gives up on silent workers, and tells others that this one is at work. Call it a few times a second.
  void Tick();

 private:
  struct Awaited {
    Nanos heard = 0;
    uint32_t pieces = 0;
    std::string bytes;
  };
  struct Open {
    Survey survey;
    Model::SurveyCallback done;
    std::map<int32_t, Awaited> awaited;  // by worker
    std::set<int32_t> absent;
    absl::Status status;
    FleetFindings findings;
  };

  // By the worker that has them, or should.
  std::map<int32_t, std::vector<int32_t>> PartitionsFor(const Survey& survey, const Roster& roster) const;
  bool Serves(const std::vector<int32_t>& partitions) const;
  void Send(uint64_t session, uint64_t number, SurveyAnswer answer) const;
  void Absorb(int32_t worker, const std::string& bytes, Open& open) const;
  // Those that await nobody.
  void FinishComplete();

  const Member& member_;
  const PartitionLog& log_;
  ModelRuntime& runtime_;
  const RosterSeat& seat_;
  const uint64_t shape_;

  std::mutex mutex_;
  std::map<uint64_t, Open> open_;  // by number
  uint64_t asked_ = 0;
  std::set<std::pair<uint64_t, uint64_t>> answering_;  // sessions and numbers
};

}  // namespace tidemill::cluster
