// A model with a journal. tests/e2e kills real services; these are the cases that need a hand on the disk or the clock.

#include <gmock/gmock.h>

#include <deque>
#include <numeric>
#include <thread>

#include "base/random.h"
#include "pipeline/checkpoint/checkpointer.h"
#include "store/data_dir.h"
#include "tests/formats/scratch_folder.h"
#include "tests/learn/streams.h"
#include "tests/pipeline/senders.h"

namespace tidemill {
namespace {

using testing::HasSubstr;

class StoredModel : public testing::Test {
 protected:
  StoredModel() { options_.training.shed = false; }
  ~StoredModel() override { model_.reset(); }

  void Open(const BatchOptions& batch, bool recover = true) {
    model_.reset();
    data_dir_.reset();
    data_dir_ = DataDir::Open({.data_dir = folder_.path(), .min_free = 1000}, [this] { return free_.load(); }).value();
    model_ = Model::Open(options_, batch, *data_dir_).value();
    model_->Watch(recorder_);
    if (recover) model_->Recover();
  }

  absl::StatusOr<Admission> Send(std::span<const Sample> samples, bool from_broker) {
    Awaited& command = commands_.emplace_back(samples);
    command.from_broker = from_broker;
    return model_->Submit(command);
  }

  template <typename Condition>
  void WaitUntil(Condition condition) {
    while (!condition(model_->status())) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }

  LearnerOptions options_ = ForecastOptions();
  const std::vector<Sample> samples_ = Wave(1200);
  const ScratchFolder folder_;
  std::atomic<uint64_t> free_ = uint64_t{1} << 40;
  Recorder recorder_;
  std::deque<Awaited> commands_;
  std::unique_ptr<DataDir> data_dir_;
  std::unique_ptr<Model> model_;
};

TEST_F(StoredModel, SpooledAndWaitingCommandsKeepOneOrderThroughCheckpointsAndRestarts) {
  Random random(1);
  std::array<int, 3> admissions = {};
  for (size_t first = 0; first < samples_.size();) {
    Open({.max_size = 4, .max_queued = 8});
    for (const size_t end = std::min(first + 400, samples_.size()); first < end;) {
      const size_t size = std::min<size_t>(1 + random.Below(9), end - first);
      ++admissions[static_cast<size_t>(Send(std::span(samples_).subspan(first, size), random.Below(3) > 0).value())];
      first += size;
      if (random.Below(20) == 0) model_->checkpointer()->Write([](const auto&) {});
    }
    ASSERT_TRUE(model_->Stop().ok());
    EXPECT_EQ(model_->status().received, first);
  }
  EXPECT_THAT(admissions, testing::Each(testing::Gt(0)));
  EXPECT_EQ(Exactly(recorder_.results), Exactly(Replay(options_, samples_)));
}

TEST_F(StoredModel, AFullBacklogClosesItToTheBrokerAndIsAnsweredAfterARestart) {
  Open({.max_size = 1, .max_queued = 1, .max_backlog = 2000}, /*recover=*/false);  // so nothing refills the queue
  size_t sent = 0;
  while (model_->open_to_broker()) ASSERT_TRUE(Send(std::span(samples_).subspan(sent++, 1), true).ok());
  EXPECT_GT(model_->status().storage.backlog, 20);
  Open({});
  ASSERT_TRUE(model_->Stop().ok());
  EXPECT_TRUE(model_->open_to_broker());
  EXPECT_EQ(model_->status().received, sent);
  EXPECT_EQ(Exactly(recorder_.results), Exactly(Replay(options_, std::span(samples_).first(sent))));
}

TEST_F(StoredModel, DroppedSamplesAreAnsweredAndCountedForLife) {
  Open({.max_size = 100, .max_queued = 100, .overload = Overload::kDrop, .max_backlog = 0});
  for (size_t first = 0; first < 1200; first += 100)
    ASSERT_TRUE(Send(std::span(samples_).subspan(first, 100), first % 200 == 0).ok());
  Open({});
  const ModelStatus status = model_->status();
  const auto dropped = std::ranges::count(recorder_.results, Outcome::kDropped, &Result::outcome);
  EXPECT_GT(dropped, 0);
  EXPECT_EQ(recorder_.results.size(), 1200);
  EXPECT_EQ(status.learner.samples[static_cast<size_t>(Outcome::kDropped)], dropped);
  EXPECT_EQ(status.received, 1200);
  EXPECT_EQ(std::reduce(status.learner.samples.begin(), status.learner.samples.end()), 1200);
}

TEST_F(StoredModel, AFillingDiskRefusesSendersTakesStragglersAndGivesUpItsJournal) {
  Open({});
  const std::span all(samples_);
  ASSERT_TRUE(Send(all.first(10), false).ok());
  free_ = 2000;  // more than min_free, and less than a checkpoint needs as well
  WaitUntil([](const ModelStatus& status) { return !status.storage.refusal.empty(); });
  EXPECT_FALSE(model_->open_to_broker());
  EXPECT_THAT(Send(all.subspan(10, 10), false).status().ToString(), HasSubstr("nearly full"));
  ASSERT_TRUE(Send(all.subspan(10, 10), true).ok());
  WaitUntil([&](const ModelStatus&) {
    const std::vector<Checkpoint> list = model_->checkpointer()->List();
    return !list.empty() && list.back().header.samples == 20 &&
           NumberedPaths(list.back().path.parent_path(), "journal-").size() == 1;
  });

  free_ = uint64_t{1} << 40;
  WaitUntil([](const ModelStatus& status) { return status.storage.refusal.empty(); });
  EXPECT_TRUE(model_->open_to_broker());
  ASSERT_TRUE(Send(all.subspan(20), false).ok());
  ASSERT_TRUE(model_->Stop().ok());
  EXPECT_EQ(Exactly(recorder_.results), Exactly(Replay(options_, samples_)));
}

}  // namespace
}  // namespace tidemill
