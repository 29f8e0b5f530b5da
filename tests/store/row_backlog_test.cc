#include "store/row_backlog.h"

#include <gmock/gmock.h>

#include <filesystem>
#include <string>
#include <vector>

#include "tests/formats/scratch_folder.h"

namespace tidemill {
namespace {

// Each frame has 3 rows and takes 1,032 bytes, so a file holds 64 of them and the backlog 1,016.
class RowBacklogTest : public testing::Test {
 protected:
  RowBacklogTest() { Reopen(); }

  void Reopen() {
    backlog_.reset();
    backlog_ = RowBacklog::Open(folder_.path(), 1 << 20, [this](uint64_t) { return room_; }).value();
  }

  // Returns how many it took.
  int Append(int count) {
    int taken = 0;
    for (int i = 0; i < count; ++i)
      taken += backlog_->Append(3, std::to_string(next_++).append(1000, ' ').substr(0, 1000)).ok();
    return taken;
  }

  std::vector<int> Take(size_t most = SIZE_MAX) {
    std::vector<int> numbers;
    while (numbers.size() < most && backlog_->standing().rows > 0) {
      const RowBacklog::Batch batch = backlog_->Read(std::min<size_t>(most - numbers.size(), 10) * 3, SIZE_MAX);
      for (const RowBacklog::Frame& frame : batch.frames) numbers.push_back(std::stoi(frame.bytes));
      backlog_->Settle(batch, {.written = batch.rows});
    }
    return numbers;
  }

  static std::vector<int> From(int first, int end) {
    std::vector<int> numbers(end - first);
    for (int& number : numbers) number = first++;
    return numbers;
  }

  void Spoil(const std::string& name, size_t offset) {
    std::string bytes = folder_.Read(name);
    bytes.at(offset) ^= 1;
    folder_.Write(name, bytes);
  }

  const ScratchFolder folder_;
  bool room_ = true;
  int next_ = 0;
  std::unique_ptr<RowBacklog> backlog_;
};

TEST_F(RowBacklogTest, GivesEachFrameOnceWhereverItIsClosed) {
  int taken = 0;
  for (const int count : {1, 63, 64, 65, 0, 130, 7}) {
    for (const bool reopen : {false, true}) {
      Append(count + 1);
      backlog_->Read(30, SIZE_MAX);  // and not settled
      if (reopen) Reopen();
      EXPECT_EQ(Take(count), From(taken, taken + count));
      taken += count;
      EXPECT_EQ(backlog_->standing().rows, 3 * (next_ - taken));
      EXPECT_EQ(backlog_->standing().bytes, 1032 * (next_ - taken));
    }
  }
  EXPECT_EQ(Take(), From(taken, next_));
  Reopen();
  EXPECT_EQ(backlog_->standing().total.written, 3 * next_);
  EXPECT_THAT(NumberedPaths(folder_.path(), "rows-"), testing::IsEmpty());
}

TEST_F(RowBacklogTest, GoesOnFromAFileThatWasEmptiedWhileItWasTheLast) {
  for (int round = 0; round < 3; ++round) {
    Append(64);
    EXPECT_EQ(Take(), From(next_ - 64, next_));
    EXPECT_EQ(backlog_->standing().bytes, 0);
    EXPECT_EQ(NumberedPaths(folder_.path(), "rows-").size(), 1);
  }
}

TEST_F(RowBacklogTest, CountsWhatItsLimitOrTheDiskHasNoRoomFor) {
  EXPECT_EQ(Append(1100), 1016);
  Reopen();
  EXPECT_EQ(backlog_->standing().total.lost, 3 * 84);
  EXPECT_EQ(Take(), From(0, 1016));
  room_ = false;
  EXPECT_EQ(Append(100), 64);
  Take();
  EXPECT_EQ(Append(1), 1);
}

TEST_F(RowBacklogTest, AFrameThatACrashCutShortWasNeverThere) {
  Append(3);
  std::filesystem::resize_file(folder_.path() + "/rows-00000000", 3 * 1032 - 1);
  Reopen();
  Append(1);
  EXPECT_THAT(Take(), testing::ElementsAre(0, 1, 3));
  EXPECT_EQ(backlog_->standing().total.lost, 0);
}

TEST_F(RowBacklogTest, DamageIsCountedAndBlocksNothing) {
  Append(200);
  Spoil("rows-00000000", 40);         // the bytes of frame 0
  Spoil("rows-00000000", 62 * 1032);  // the head of frame 62
  std::filesystem::remove(folder_.path() + "/rows-00000192");
  std::vector<int> expected = From(1, 62);
  for (const int number : From(128, 200)) expected.push_back(number);
  EXPECT_EQ(Take(), expected);
  EXPECT_EQ(backlog_->standing().total.lost, 3 * (200 - expected.size()));
}

TEST_F(RowBacklogTest, ADamagedMarkOnlyRepeatsFrames) {
  Append(70);
  Take(66);
  Spoil("settled", 0);
  Reopen();
  EXPECT_EQ(Take(), From(64, 70));
}

}  // namespace
}  // namespace tidemill
