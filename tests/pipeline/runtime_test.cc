// The parts that a single process and a cluster's worker share.
#include <gmock/gmock.h>

#include <deque>
#include <filesystem>
#include <future>
#include <thread>

#include "learn/fleet/survey.h"
#include "pipeline/checkpoint/checkpoint_requests.h"
#include "pipeline/checkpoint/checkpoint_writer.h"
#include "pipeline/drop_counter.h"
#include "pipeline/model_runtime.h"
#include "tests/formats/scratch_folder.h"
#include "tests/learn/streams.h"
#include "tests/pipeline/senders.h"

namespace tidemill {
namespace {

using absl::StatusCode;

class Runtime : public testing::Test {
 protected:
  ~Runtime() override {
    runtime_.BeginStop();
    runtime_.AwaitIdle();
  }

  void Feed(std::span<const Sample> samples) {
    Awaited& command = commands_.emplace_back(samples);
    ASSERT_TRUE(runtime_.Enter().ok());
    ASSERT_TRUE(log_->Append(command).ok());
    command.future.wait();
  }

  StatusCode Predict() {
    const auto code = std::make_shared<std::promise<StatusCode>>();
    runtime_.Predict("d", {}, 0, {}, [code](const auto& result) { code->set_value(result.status().code()); });
    return code->get_future().get();
  }

  const LearnerOptions options_ = ForecastOptions();
  const std::unique_ptr<Model> clocked_ = Model::Start(options_, Make(options_), {});
  std::deque<Awaited> commands_;
  Doorbell doorbell_;
  const std::unique_ptr<SampleLog> log_ = MakeMemoryLog(1000, doorbell_);
  ModelRuntime runtime_{*clocked_, options_, {}, Make(options_), 0, *log_, doorbell_};
};

TEST_F(Runtime, QueriesHereAndElsewhereShareOneBound) {
  Feed(Wave(5));
  int elsewhere = 0;
  while (elsewhere < 5000 && runtime_.EnterQuery().ok()) ++elsewhere;
  EXPECT_EQ(elsewhere, 1024);
  EXPECT_EQ(Predict(), StatusCode::kResourceExhausted);
  Feed(Wave(5, 0, "other"));  // commands are not queries
  runtime_.LeaveQuery();
  for (int i = 0; i < 3; ++i) EXPECT_EQ(Predict(), StatusCode::kOk);
  while (--elsewhere > 0) runtime_.LeaveQuery();
}

TEST_F(Runtime, SurveysPastTheirBoundAreRefusedUntilOthersEnd) {
  Feed(Wave(5));
  std::promise<void> go;
  const auto held_up = [wait = go.get_future().share()](const std::string&) {
    wait.wait();
    return true;
  };
  const auto survey = [&] {
    const auto code = std::make_shared<std::promise<StatusCode>>();
    runtime_.TakeSurvey({}, held_up, [code](const auto& found) { code->set_value(found.status().code()); });
    return code->get_future();
  };
  std::vector<std::future<StatusCode>> open(ModelRuntime::kMostOpenSurveys);
  for (auto& each : open) each = survey();
  std::future<StatusCode> surplus = survey();
  go.set_value();
  EXPECT_EQ(surplus.get(), StatusCode::kResourceExhausted);
  for (auto& each : open) EXPECT_EQ(each.get(), StatusCode::kOk);
  EXPECT_EQ(survey().get(), StatusCode::kOk);
}

TEST_F(Runtime, AStopRefusesNewWorkAndWaitsForWhatHasEntered) {
  ASSERT_TRUE(runtime_.EnterQuery().ok());
  EXPECT_TRUE(runtime_.BeginStop());
  EXPECT_FALSE(runtime_.BeginStop());
  EXPECT_EQ(runtime_.Enter().code(), StatusCode::kUnavailable);
  EXPECT_EQ(Predict(), StatusCode::kUnavailable);
  std::atomic<bool> answered = false;
  const std::jthread elsewhere([&] {
    answered = true;
    runtime_.LeaveQuery();
  });
  runtime_.AwaitIdle();
  EXPECT_TRUE(answered);
}

TEST_F(Runtime, AWriteThatFailedLeavesTheWorkerReadyForTheNext) {
  const ScratchFolder scratch;
  const Path folder = Path(scratch.path()) / "model";
  CheckpointWriter writer(options_, folder, runtime_.worker());
  Feed(Wave(40));
  EXPECT_FALSE(writer.Finish(writer.Begin().value()).ok());

  std::filesystem::create_directory(folder);
  CheckpointWriter::Draft draft = writer.Begin().value();
  draft.header.dropped = 7;
  const Checkpoint written = writer.Finish(draft).value();
  const RestoredModel restored = ReadCheckpoint(written.path, options_).value();
  EXPECT_EQ(restored.header.position, 1);
  EXPECT_EQ(restored.header.dropped, 7);
  EXPECT_EQ(StatsOf(*restored.learner).samples[0], 40);

  writer.NoteFailure();
  writer.NoteStored(written, SteadyTime());
  StorageStatus status{.backlog = 3};
  writer.ReadStatus(status);
  EXPECT_EQ(status.checkpoints, 1);
  EXPECT_EQ(status.checkpoint_failures, 1);
  EXPECT_EQ(status.checkpoint_bytes, std::filesystem::file_size(written.path));
  EXPECT_EQ(status.backlog, 3);
}

TEST(CheckpointRequests, RefusesPastItsBoundAndOnceClosed) {
  Doorbell doorbell;
  CheckpointRequests requests(doorbell);
  std::vector<StatusCode> answers;
  const auto ask = [&] { requests.Add({[&](const auto& outcome) { answers.push_back(outcome.status().code()); }}); };
  for (size_t i = 0; i <= CheckpointRequests::kMostWaiting; ++i) ask();
  EXPECT_EQ(requests.TakeAll().size(), CheckpointRequests::kMostWaiting);
  ask();
  requests.Close();
  ask();
  EXPECT_THAT(answers,
              testing::ElementsAre(StatusCode::kResourceExhausted, StatusCode::kUnavailable, StatusCode::kUnavailable));
  EXPECT_TRUE(requests.TakeAll().empty());
}

TEST(DropCounter, AnswersWithoutAnOverlongNameAndCountsOnFromBefore) {
  DropCounter counter(2);
  Result result;
  result.values = {1};
  counter.Drop(At(3, {0}, std::string(kMaxNameBytes + 1, 'x')), result);
  EXPECT_EQ(result.outcome, Outcome::kDropped);
  EXPECT_EQ(result.time, kStart + 3 * kMinute);
  EXPECT_TRUE(result.device.empty() && result.values.empty());
  ModelStatus status{.received = 10};
  counter.ReadStatus(status);
  EXPECT_EQ(status.received, 13);
  EXPECT_EQ(status.learner.samples[static_cast<size_t>(Outcome::kDropped)], 3);
}

}  // namespace
}  // namespace tidemill
