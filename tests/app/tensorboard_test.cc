// That TensorBoard itself reads the events is tested in tests/e2e/files/test_epochs.py.

#include "app/tensorboard.h"

#include <gtest/gtest.h>

#include <cmath>

#include "formats/files/tfrecord/tfrecord.h"
#include "tests/formats/scratch_folder.h"
#include "tests/pipeline/senders.h"

namespace tidemill {
namespace {

// How many events of the folder's one file have a loss.
int CountPoints(const std::string& folder) {
  TfRecordReader reader(InputFile::Open(std::filesystem::directory_iterator(folder)->path(), "").value());
  int points = 0;
  for (TfRecord record; reader.Next(record).value_or(false);) points += record.data.find("loss") != std::string::npos;
  return points;
}

TEST(TensorBoard, PointsThinOutInALongRun) {
  const ScratchFolder folder;
  TensorBoardCurves curves = TensorBoardCurves::Create(folder.path(), "m").value();
  for (LearnerStats stats{.recent = {.loss = 1}}; stats.steps <= 70'000; ++stats.steps) {
    if (!curves.due(stats)) continue;
    ASSERT_TRUE(curves.Add(stats, kMissing).ok());
  }
  EXPECT_EQ(CountPoints(folder.path() + "/m"), 30'000);
}

TEST(TensorBoard, ARunningModelGetsAPointOnlyOnceItWasUpdated) {
  const ScratchFolder folder;
  const LearnerOptions options{.schema = {.model = "m", .inputs = {"x"}, .targets = {"x"}}, .backend = "cpu"};
  const auto model = Model::Start(options, Learner::Create(options).value(), {});
  TensorBoardWriter::Start(folder.path() + "/idle", {model.get()}, kMillisecond).value().reset();
  auto often = TensorBoardWriter::Start(folder.path() + "/often", {model.get()}, kMillisecond).value();
  auto seldom = TensorBoardWriter::Start(folder.path() + "/seldom", {model.get()}, kDay).value();

  Awaited command;
  for (int i = 0; i < 600; ++i) command.samples.Add() = {.device = "d", .values = {std::sin(i)}};
  ASSERT_TRUE(model->Submit(command).ok());
  command.future.wait();
  while (CountPoints(folder.path() + "/often/m") == 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  EXPECT_EQ(CountPoints(folder.path() + "/seldom/m"), 0);
  seldom.reset();
  EXPECT_EQ(CountPoints(folder.path() + "/seldom/m"), 1);
  EXPECT_EQ(CountPoints(folder.path() + "/idle/m"), 0);
  EXPECT_TRUE(model->Stop().ok());
}

}  // namespace
}  // namespace tidemill
