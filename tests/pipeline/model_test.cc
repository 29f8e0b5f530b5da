#include "pipeline/model.h"

#include <gmock/gmock.h>

#include <deque>
#include <future>
#include <thread>

#include "tests/learn/hooked_backend.h"
#include "tests/learn/streams.h"
#include "tests/pipeline/senders.h"

namespace tidemill {
namespace {

using testing::HasSubstr;

std::unique_ptr<Model> Start(const LearnerOptions& options, const BatchOptions& batch, bool asynchronous,
                             HookedBackend::Hook hook = nullptr) {
  auto backend = std::make_unique<HookedBackend>(BackendOptionsFor(options), asynchronous, std::move(hook));
  return Model::Start(options, Learner::Create(options, std::move(backend)), batch);
}

absl::StatusOr<Result> Predict(Model& model, const std::string& device) {
  const auto answer = std::make_shared<std::promise<absl::StatusOr<Result>>>();
  model.Predict(device, {}, 0, {}, [answer](absl::StatusOr<Result> result) { answer->set_value(std::move(result)); });
  return answer->get_future().get();
}

class AnyBackend : public testing::TestWithParam<bool> {};

TEST_P(AnyBackend, WithoutSheddingAServiceAnswersAsReplayDoesWhileItIsQueried) {
  LearnerOptions options = ForecastOptions();
  options.training.shed = false;
  const auto samples = Wave(1500);
  const auto model = Start(options, {.max_size = 50, .max_queued = 100}, GetParam());
  Recorder recorder;
  model->Watch(recorder);
  std::deque<Awaited> commands;
  for (size_t first = 0, size = 1; first < samples.size(); first += size, size = size * 7 % 101) {
    size = std::min(size, samples.size() - first);
    ASSERT_TRUE(model->Submit(commands.emplace_back(std::span(samples).subspan(first, size))).ok());
    Predict(*model, "d").IgnoreError();
    EXPECT_LE(model->status().queue_depth, 200);
  }
  ASSERT_TRUE(model->Stop().ok());
  model->Unwatch(recorder);
  std::vector<Result> results;
  for (const Awaited& command : commands) results.insert(results.end(), command.results.begin(), command.results.end());
  EXPECT_EQ(Exactly(results), Exactly(Replay(options, samples)));
  EXPECT_EQ(Exactly(recorder.results), Exactly(results));
  const ModelStatus status = model->status();
  EXPECT_EQ(status.batch_size.sum, 1500);
  EXPECT_EQ(status.queue_depth, 0);
}

TEST_P(AnyBackend, ControlCommandsTakeTheirTurnInTheStream) {
  const auto samples = Wave(10);
  Awaited before(samples), reset, again, after(samples), empty;
  reset.kind = again.kind = Command::Kind::kResetDevice;
  reset.device = again.device = "d";
  const auto model = Start(ForecastOptions(), {}, GetParam());
  for (Awaited* command : {&before, &reset, &again, &after, &empty}) ASSERT_TRUE(model->Submit(*command).ok());
  empty.future.wait();
  EXPECT_TRUE(reset.status.ok());
  EXPECT_EQ(again.status.code(), absl::StatusCode::kNotFound);
  EXPECT_EQ(after.results[0].outcome, Outcome::kAccepted);
  EXPECT_EQ(model->status().learner.samples[0], 20);
  EXPECT_EQ(Predict(*model, "d").value().values, after.results[9].values);
}

TEST_P(AnyBackend, AFailedBackEndFailsEveryCommandAndSaysWhy) {
  const auto samples = Wave(10);
  Awaited first(samples), second(samples);
  const auto model = Start(ForecastOptions(), {}, GetParam(), [](StepPlan&) { return absl::InternalError("on fire"); });
  for (Awaited* command : {&first, &second}) {
    ASSERT_TRUE(model->Submit(*command).ok());
    command->future.wait();
    EXPECT_THAT(command->status.ToString(), HasSubstr("on fire"));
    EXPECT_TRUE(command->results.empty());
  }
  EXPECT_THAT(Predict(*model, "d").status().ToString(), HasSubstr("on fire"));
  EXPECT_THAT(model->status().failure, HasSubstr("on fire"));
}

TEST_P(AnyBackend, RehearsalThatWasPutOffIsDoneInSpareTime) {
  Awaited burst(Wave(801));
  // The wait for the last batch to fill would be spare time too.
  const auto model = Start(ForecastOptions(), {.max_delay = 0}, GetParam());
  ASSERT_TRUE(model->Submit(burst).ok());
  burst.future.wait();
  EXPECT_LT(burst.results[800].model_step, 5);
  while (model->status().learner.steps < 100) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  EXPECT_GT(model->status().stage_seconds[static_cast<size_t>(Stage::kRehearsal)], 0);
}

INSTANTIATE_TEST_SUITE_P(InlineOrOverlapped, AnyBackend, testing::Bool());

TEST(Model, StopAnswersAnOpenBatchAtOnceAndThenRefuses) {
  Awaited open(Wave(3)), refused(Wave(3));
  const auto model = Start(ForecastOptions(), {.max_delay = kDay}, false);
  ASSERT_TRUE(model->Submit(open).ok());
  EXPECT_EQ(Predict(*model, "d").status().code(), absl::StatusCode::kNotFound);
  EXPECT_FALSE(open.IsDone());
  ASSERT_TRUE(model->Stop().ok());
  EXPECT_TRUE(open.IsDone());
  EXPECT_EQ(open.results.size(), 3);
  EXPECT_EQ(model->Submit(refused).status().code(), absl::StatusCode::kUnavailable);
  EXPECT_EQ(Predict(*model, "d").status().code(), absl::StatusCode::kUnavailable);
}

TEST(Model, AQueryGoesAheadOfTheBacklog) {
  std::promise<void> working, asked;
  bool first = true;
  const auto hold_first_batch = [&](StepPlan&) {
    if (std::exchange(first, false)) {
      working.set_value();
      asked.get_future().wait();
    }
    return absl::OkStatus();
  };
  Awaited backlog(Wave(100));
  std::promise<std::string> id;
  const auto model = Start(ForecastOptions(), {.max_size = 10}, false, hold_first_batch);
  ASSERT_TRUE(model->Submit(backlog).ok());
  working.get_future().wait();
  model->Predict("d", {}, 0, {}, [&](const absl::StatusOr<Result>& result) { id.set_value(result.value().id); });
  asked.set_value();
  EXPECT_EQ(id.get_future().get(), "#10");
}

}  // namespace
}  // namespace tidemill
