#include "cluster/requests/responder.h"

#include <algorithm>
#include <vector>

#include "cluster/partitions/partition_reader.h"

namespace tidemill::cluster {

void Responder::Respond(StreamCommand& command) {
  const uint32_t partition = command.after.partition;
  const uint32_t worker = partition == member_.fleet() ? member_.options.worker : 0;
  Answer answer{partition + worker, command.number, shape_, command.status, command.loss};
  // Lent, so that the command keeps their memory.
  answer.results.resize(command.results.size());
  std::ranges::swap_ranges(answer.results, command.results);
  answer.labels = command.answers;
  std::string bytes = Encode(answer);
  std::ranges::swap_ranges(answer.results, command.results);
  if (bytes.size() > member_.nats.room()) {
    const absl::Status why = absl::OutOfRangeError("it was applied, but its results do not fit in a message of NATS");
    bytes = Encode(Answer{answer.partition, answer.number, shape_, why});
  }
  if (!command.repeated) member_.nats.Publish(member_.names.To(command.session, "answer"), bytes);

  const std::lock_guard lock(mutex_);
  Kept& kept = kept_[{command.session, partition}];
  kept.answers.erase(kept.answers.begin(), kept.answers.lower_bound(command.settled));
  kept.answers[command.number] = std::move(bytes);
  kept.until = SteadyTime() + member_.options.answer_timeout;
}

void Responder::OnRecall(const Recall& recall) {
  const std::lock_guard lock(mutex_);
  const auto kept = kept_.find({recall.session, recall.partition});
  if (kept == kept_.end()) return;
  for (const uint64_t number : recall.numbers) {
    const auto answer = kept->second.answers.find(number);
    if (answer == kept->second.answers.end()) continue;
    member_.nats.Publish(member_.names.To(recall.session, "answer"), answer->second);
  }
}

void Responder::Respond(const Question& question, absl::StatusOr<Result> result) const {
  Answer answer{.number = question.number, .shape = shape_, .status = result.status()};
  if (result.ok()) answer.results.push_back(*std::move(result));
  member_.nats.Publish(member_.names.To(question.session, "prediction"), Encode(answer));
}

void Responder::OnWatching(uint64_t session) {
  const std::lock_guard lock(mutex_);
  watching_[session] = SteadyTime() + 10 * kWatchingEvery;
}

void Responder::OnResults(std::span<const Result> results) {
  const std::lock_guard lock(mutex_);
  if (watching_.empty()) return;
  const size_t most = std::max<size_t>(1, member_.nats.room() / ResultBytes(member_.learner));
  while (!results.empty()) {
    const std::span<const Result> some = results.first(std::min(most, results.size()));
    results = results.subspan(some.size());
    const std::string bytes = Encode(Answer{.shape = shape_, .results = {some.begin(), some.end()}});
    for (const auto& [session, until] : watching_) member_.nats.Publish(member_.names.To(session, "results"), bytes);
  }
}

void Responder::Tick() {
  const Nanos now = SteadyTime();
  const std::lock_guard lock(mutex_);
  std::erase_if(kept_, [now](const auto& each) { return each.second.until < now; });
  std::erase_if(watching_, [now](const auto& each) { return each.second < now; });
}

}  // namespace tidemill::cluster
