// Who gets the worker when several want it.
#include <gmock/gmock.h>

#include <future>
#include <thread>

#include "pipeline/model_runtime.h"
#include "tests/learn/hooked_backend.h"
#include "tests/learn/streams.h"
#include "tests/pipeline/senders.h"

namespace tidemill {
namespace {

// A sample arrives during the first plan of a query, and each plan takes longer than a query's lead.
class LongQuery : public testing::Test {
 protected:
  void Start(const LearnerOptions& options, const Sample& sample) {
    arriving_.samples.Add() = sample;
    const auto hook = [this](StepPlan& plan) {
      if (!std::exchange(arrived_, true)) model_->Submit(arriving_).IgnoreError();
      overtaken_ |= !plan.rows.empty() && model_->status().learner.samples[0] > 0;
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
      return absl::OkStatus();
    };
    auto backend = std::make_unique<HookedBackend>(BackendOptionsFor(options), false, hook);
    model_ = Model::Start(options, Learner::Create(options, std::move(backend)), {.max_delay = 0});
  }

  absl::StatusOr<Reusable<Result>> PredictBatch(const std::vector<Sample>& samples) {
    const auto answer = std::make_shared<std::promise<absl::StatusOr<Reusable<Result>>>>();
    model_->PredictBatch(samples, 0, [answer](auto results) { answer->set_value(std::move(results)); });
    return answer->get_future().get();
  }

  Awaited arriving_;
  bool arrived_ = false, overtaken_ = false;
  std::unique_ptr<Model> model_;
};

TEST_F(LongQuery, ABatchLetsASampleGoFirstAndAnswersAsItWouldWhole) {
  const LearnerOptions options = SequenceOptions(TaskKind::kClassify, "tokens");
  std::vector<Sample> samples = Sequences(options.schema, 600);
  Start(options, samples[7]);  // which has no label, and so teaches nothing
  const Reusable<Result> sliced = PredictBatch(samples).value();
  ASSERT_TRUE(model_->Stop().ok());
  EXPECT_TRUE(overtaken_);
  Reusable<Result> whole;
  ASSERT_TRUE(Make(options)->PredictBatch(samples, 0, whole).ok());
  EXPECT_EQ(Exactly({sliced.begin(), sliced.end()}), Exactly({whole.begin(), whole.end()}));
}

TEST_F(LongQuery, ABadSampleLateInABatchFailsItBeforeAnyWork) {
  const LearnerOptions options = SequenceOptions(TaskKind::kClassify, "tokens");
  std::vector<Sample> samples = Sequences(options.schema, 600);
  samples[499].problem = "unreadable";
  Start(options, samples[0]);
  EXPECT_THAT(PredictBatch(samples).status().ToString(), testing::HasSubstr("sample 500 of the batch"));
  EXPECT_FALSE(arrived_);
}

TEST_F(LongQuery, AHistoryLetsASampleGoFirst) {
  Start(ForecastOptions(), At(0, {1}, "other"));
  std::promise<size_t> values;
  model_->Predict("d", Wave(600), 0, {}, [&](const auto& result) { values.set_value(result->values.size()); });
  EXPECT_EQ(values.get_future().get(), 1);
  ASSERT_TRUE(model_->Stop().ok());
  EXPECT_TRUE(overtaken_);
}

TEST(SlowCheckpoint, HoldsSamplesBackAndNotQueries) {
  const LearnerOptions options = ForecastOptions();
  const auto clocked = Model::Start(options, Make(options), {});
  Doorbell doorbell;
  const auto log = MakeMemoryLog(1000, doorbell);
  ModelRuntime runtime(*clocked, options, {.max_delay = 0, .max_unwritten_bytes = 100}, Make(options), 0, *log,
                       doorbell);
  const auto ask = [&] {
    const auto answered = std::make_shared<std::promise<void>>();
    runtime.Predict("d", {}, 0, {}, [answered](const auto&) { answered->set_value(); });
    answered->get_future().wait();
  };
  std::vector<Sample> fleet;
  fleet.reserve(999);
  for (int device = 0; device < 999; ++device) fleet.push_back(At(0, {1}, std::to_string(device)));
  Awaited before(fleet), during(Wave(5));
  ASSERT_TRUE(runtime.Enter().ok() && log->Append(before).ok());
  before.future.wait();

  const std::shared_ptr<SnapshotPipe> pipe = runtime.worker().BeginSnapshot().value().pipe;
  while (!pipe->full()) std::this_thread::yield();
  ASSERT_TRUE(runtime.Enter().ok() && log->Append(during).ok());
  for (int i = 0; i < 3; ++i) ask();
  EXPECT_FALSE(during.IsDone());
  for (std::string piece; pipe->Next(piece).value();) continue;
  during.future.wait();
  runtime.BeginStop();
  runtime.AwaitIdle();
}

}  // namespace
}  // namespace tidemill
