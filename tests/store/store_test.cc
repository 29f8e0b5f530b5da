#include <gmock/gmock.h>

#include <algorithm>

#include "base/random.h"
#include "store/checkpoint_folder.h"
#include "store/data_dir.h"
#include "store/frames.h"
#include "store/journal.h"
#include "tests/formats/scratch_folder.h"
#include "tests/learn/streams.h"

namespace tidemill {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

absl::Status ReadAll(const Path& path) {
  absl::StatusOr<FrameReader> reader = FrameReader::Open(path);
  if (!reader.ok()) return reader.status();
  for (std::string frame;;) {
    if (const absl::StatusOr<bool> more = reader->Next(frame); !more.value_or(false)) return more.status();
  }
}

TEST(Frames, EveryChangedByteAndEveryCutIsNoticed) {
  const ScratchFolder folder;
  const auto writer = FrameWriter::Create(folder.path() + "/f").value();
  ASSERT_TRUE(writer->Add("one").ok() && writer->Add("and another").ok());
  EXPECT_FALSE(std::filesystem::exists(folder.path() + "/f"));
  ASSERT_TRUE(writer->Commit().ok());
  const std::string whole = folder.Read("f");
  EXPECT_TRUE(ReadAll(folder.path() + "/f").ok());
  for (size_t at = 0; at < whole.size(); ++at) {
    std::string changed = whole;
    changed[at] ^= static_cast<char>(1 << at % 8);
    EXPECT_TRUE(absl::IsDataLoss(ReadAll(folder.Write("f", changed)))) << at;
    EXPECT_TRUE(absl::IsDataLoss(ReadAll(folder.Write("f", whole.substr(0, at))))) << at;
  }
}

class Checkpoints : public testing::Test {
 protected:
  void Write(uint64_t position, Nanos time = 0) {
    const auto learner = Make(options_);
    CheckpointHeader header = CheckpointHeader::Of(options_, {}, position);
    header.time = time;
    ASSERT_TRUE(learner->BeginSnapshot().ok() && folder_.Write(header, PiecesOf(*learner)).ok());
  }
  std::vector<uint64_t> Ids() const {
    std::vector<uint64_t> ids;
    for (const Checkpoint& each : folder_.List()) ids.push_back(each.id);
    return ids;
  }

  const LearnerOptions options_ = ForecastOptions();
  const ScratchFolder scratch_;
  const CheckpointFolder folder_{scratch_.path()};
};

TEST_F(Checkpoints, TheNewestAndTheLastOfEarlierDaysAreKept) {
  for (int i = 0; i < 12; ++i) Write(100 + i, i * kDay / 3);
  EXPECT_EQ(folder_.Prune({.keep_checkpoints = 2, .keep_days = 2}), 110);
  EXPECT_THAT(Ids(), ElementsAre(6, 9, 11, 12));
}

TEST_F(Checkpoints, ADamagedOneIsSetAsideAndItsNumberNotUsedAgain) {
  Write(1);
  Write(2);
  scratch_.Write("checkpoint-00000002", scratch_.Read("checkpoint-00000002").substr(0, 5000));
  EXPECT_EQ(folder_.RestoreNewest(options_)->header.position, 1);
  EXPECT_EQ(scratch_.Read("checkpoint-00000002.damaged").size(), 5000);
  Write(3);
  EXPECT_THAT(Ids(), ElementsAre(1, 3));
}

TEST_F(Checkpoints, NothingIsTouchedIfAllAreDamagedOrOneIsFromALaterRelease) {
  scratch_.Write("checkpoint-00000001", "junk");
  EXPECT_THAT(folder_.RestoreNewest(options_).status().ToString(), HasSubstr("every checkpoint"));
  Write(2);
  ASSERT_TRUE(FrameWriter::Create(scratch_.path() + "/checkpoint-00000003", kFormatVersion + 1).value()->Commit().ok());
  EXPECT_THAT(folder_.RestoreNewest(options_).status().ToString(),
              HasSubstr("has format version " + std::to_string(kFormatVersion + 1)));
  EXPECT_THAT(Ids(), ElementsAre(1, 2, 3));
}

std::string Record(uint64_t position) { return std::to_string(position) + std::string(900, 'x'); }

std::unique_ptr<Journal> Filled(const Path& folder, int segments, int each) {
  auto journal = Journal::Open(folder, ForecastOptions(), 0, false).value();
  for (int i = 0; i < segments * each; ++i) {
    EXPECT_TRUE(i % each != 0 || journal->Rotate().ok());
    EXPECT_TRUE(journal->Append(i + 1, Record(i + 1)).ok());
  }
  return journal;
}

std::vector<uint64_t> Positions(Journal& journal, uint64_t first = 1, uint64_t last = UINT64_MAX - 1) {
  std::vector<uint64_t> positions;
  journal.Read(first, last, [&](uint64_t position, std::string_view record, const Renamings&) {
    EXPECT_EQ(record, Record(position));
    positions.push_back(position);
    return true;
  });
  return positions;
}

TEST(Journal, IsReadAcrossSegmentsAndTrimmedByThem) {
  const ScratchFolder folder;
  auto journal = Filled(folder.path(), 3, 3);
  EXPECT_THAT(Positions(*journal, 3, 7), ElementsAre(3, 4, 5, 6, 7));
  journal->Trim(5);
  journal.reset();
  EXPECT_FALSE(Journal::ReachesBackToTheStart(folder.path()));
  journal = Journal::Open(folder.path(), ForecastOptions(), 5, false).value();
  EXPECT_EQ(journal->last(), 9);
  EXPECT_THAT(Positions(*journal), ElementsAre(4, 5, 6, 7, 8, 9));
}

TEST(Journal, RescuedRecordsOutlastACrashAndMoveToASegmentBeforeItIsSoundAgain) {
  const ScratchFolder folder;
  auto journal = Filled(folder.path(), 1, 2);
  ASSERT_TRUE(journal->PrepareReserve().ok());
  // As a write that failed and still reached the disk.
  for (const uint64_t position : {3, 4, 5}) ASSERT_TRUE(journal->Append(position, "refused").ok());
  for (const uint64_t position : {3, 4}) ASSERT_TRUE(journal->Rescue(position, Record(position)).ok());
  EXPECT_FALSE(journal->sound());
  EXPECT_FALSE(journal->Append(5, Record(5)).ok());

  const auto reopen = [&] {
    journal.reset();
    journal = Journal::Open(folder.path(), ForecastOptions(), 0, false).value();
  };
  reopen();
  EXPECT_EQ(journal->last(), 4);
  EXPECT_THAT(Positions(*journal), ElementsAre(1, 2, 3, 4));
  ASSERT_TRUE(journal->Rotate().ok());
  ASSERT_TRUE(journal->Append(5, Record(5)).ok());
  reopen();
  EXPECT_THAT(Positions(*journal), ElementsAre(1, 2, 3, 4, 5));

  // The reserve still has the bytes of 4, just where a record after this one would be.
  ASSERT_TRUE(journal->Rescue(6, Record(6)).ok());
  reopen();
  EXPECT_THAT(Positions(*journal), ElementsAre(1, 2, 3, 4, 5, 6));
}

TEST(Journal, RescuedRecordsKeepTheNamesOfTheirColumns) {
  const ScratchFolder folder;
  LearnerOptions options = ForecastOptions();
  ASSERT_TRUE(Journal::Open(folder.path(), options, 0, false).value()->Rescue(1, Record(1)).ok());
  options.schema.inputs.emplace_back("new");
  for (int start = 0; start < 2; ++start) {  // from the reserve, and then from a segment
    const auto journal = Journal::Open(folder.path(), options, 0, false).value();
    int renamed = 0;
    journal->Read(1, 1, [&](uint64_t, std::string_view, const Renamings& names) {
      renamed += !names.inputs.same();
      return true;
    });
    EXPECT_EQ(renamed, 1);
    ASSERT_TRUE(journal->Rotate().ok());
  }
}

TEST(Journal, DamageToAnyFileCostsOnlyItsSegmentAndGivesNoWrongRecord) {
  const ScratchFolder original;
  Filled(original.path(), 2, 200);
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(original.path() + "/journal-00000001")) {
    names.push_back("journal-00000001/" + entry.path().filename().string());
  }
  std::ranges::sort(names);
  Random random(0);
  for (const std::string& name : names) {
    for (const int harm : {0, 1, 2}) {
      const ScratchFolder folder;
      std::filesystem::copy(original.path(), folder.path(), std::filesystem::copy_options::recursive);
      std::string bytes = folder.Read(name);
      if (bytes.empty()) continue;
      const size_t at = random.Below(bytes.size());
      bytes[at] ^= 0x55;
      folder.Write(name, harm == 0 ? bytes : bytes.substr(0, at));
      if (harm == 2) Discard(folder.path() + "/" + name);
      const auto journal = Journal::Open(folder.path(), ForecastOptions(), 0, false);
      ASSERT_TRUE(journal.ok()) << name << harm << journal.status();
      const std::vector<uint64_t> left = Positions(**journal);
      EXPECT_TRUE(std::ranges::is_sorted(left));
      EXPECT_GE(left.size(), !name.ends_with(".log") ? 400 : harm == 0 ? 350 : 200) << name << " " << harm;
    }
  }
}

TEST(DataDir, OpensOnceAtATimeAndKeepsItsId) {
  const ScratchFolder folder;
  const StoreOptions options{.data_dir = folder.path() + "/a/b"};
  auto first = DataDir::Open(options).value();
  EXPECT_THAT(DataDir::Open(options).status().ToString(), HasSubstr("another process"));
  const std::string id = std::exchange(first, nullptr)->id();
  EXPECT_EQ(DataDir::Open(options).value()->id(), id);
}

}  // namespace
}  // namespace tidemill
