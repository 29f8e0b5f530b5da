#include "app/replay/replay_reader.h"

#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>
#include <sys/stat.h>

#include <map>
#include <numeric>

#include "base/status.h"
#include "formats/files/tfrecord/tfrecord.h"
#include "tests/formats/scratch_folder.h"

namespace tidemill {
namespace {

using testing::HasSubstr;
using Epochs = std::vector<std::vector<int>>;

const Schema kSchema{.inputs = {"x"}};

// Files whose rows count up from 0.
std::vector<std::string> Write(const ScratchFolder& folder, const std::vector<int>& sizes) {
  std::vector<std::string> files;
  int row = 0;
  for (const int size : sizes) {
    std::string text = "x\n";
    for (int i = 0; i < size; ++i) absl::StrAppend(&text, row++, "\n");
    files.push_back(folder.Write(absl::StrCat(files.size(), ".csv"), text));
  }
  return files;
}

Epochs Read(const ReplayOrder& order, std::vector<std::string>* warnings = nullptr) {
  const auto reader = ReplayReader::Start(kSchema, {}, order).value();
  Epochs epochs(order.epochs);
  for (int epoch = 0; !reader->ended();) {
    const ReplayRow* const row = reader->Next().value();
    if (row == nullptr) continue;
    EXPECT_GE(row->epoch, std::exchange(epoch, row->epoch));
    epochs.at(epoch).push_back(static_cast<int>(row->sample.values.at(0)));
  }
  if (warnings != nullptr) *warnings = reader->TakeWarnings();
  return epochs;
}

TEST(ReplayReader, GivesEachRowOnceInEachEpochAndAlwaysAlike) {
  const ScratchFolder folder;
  EXPECT_TRUE(rc::check([&] {
    const auto sizes = *rc::gen::nonEmpty(rc::gen::container<std::vector<int>>(rc::gen::inRange(0, 6)));
    const ReplayOrder order{Write(folder, sizes), *rc::gen::inRange(1, 5), *rc::gen::element<size_t>(0, 1, 2, 7, 1000),
                            *rc::gen::arbitrary<uint64_t>(), *rc::gen::element<size_t>(1, 2000, 1 << 30)};
    std::vector<int> all(std::reduce(sizes.begin(), sizes.end()));
    std::iota(all.begin(), all.end(), 0);
    Epochs epochs = Read(order);
    RC_ASSERT(epochs == Read(order));
    for (std::vector<int>& rows : epochs) {
      if (order.shuffle > 0) std::ranges::sort(rows);
      RC_ASSERT(rows == all);
    }
  }));
}

TEST(ReplayReader, MixesFilesOfUnequalSizeThroughoutAndAnewInEachEpoch) {
  const ScratchFolder folder;
  ReplayOrder order{Write(folder, {9000, 1000}), 2, 10};
  const Epochs epochs = Read(order);
  for (const std::vector<int>& rows : epochs) {
    for (int part = 0; part < 4; ++part) {
      const auto small =
          std::ranges::count_if(std::span(rows).subspan(part * 2500, 2500), [](int row) { return row >= 9000; });
      EXPECT_NEAR(small, 250, 130) << part;
    }
  }
  EXPECT_TRUE(epochs[0] != epochs[1]);
  order.seed = 1;
  EXPECT_TRUE(Read(order)[0] != epochs[0]);
}

TEST(ReplayReader, DrawsFromAsManyRowsAsItsBufferMayHold) {
  const ScratchFolder folder;
  ReplayOrder order{Write(folder, {2000}), 2, 100};
  std::vector<std::string> warnings;
  const auto most_early = [&](int epoch) {
    const std::vector<int> rows = Read(order, &warnings)[epoch];
    int most = 0;
    for (int i = 0; i < rows.size(); ++i) most = std::max(most, rows[i] - i);
    return most;
  };
  EXPECT_EQ(most_early(0), 99);
  EXPECT_EQ(most_early(1), 99);
  EXPECT_TRUE(warnings.empty());
  order.most_shuffled_bytes = 10 * sizeof(ReplayRow);
  EXPECT_EQ(most_early(0), 9);
  EXPECT_THAT(warnings, testing::ElementsAre(HasSubstr("10 of the 100 samples")));
}

TEST(ReplayReader, EndsWhileItWaitsForAPipeOrForRoom) {
  const ScratchFolder folder;
  const std::string pipe = folder.path() + "/pipe";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  const auto waiting = ReplayReader::Start(kSchema, {}, {{pipe}}).value();
  const auto endless = ReplayReader::Start(kSchema, {}, {Write(folder, {1000}), 1'000'000}).value();
  EXPECT_EQ(waiting->Next().value(), nullptr);
  EXPECT_FALSE(waiting->ended());
}

// The records, and then the error if there is one.
std::vector<std::string> Records(const ScratchFolder& folder, const std::string& bytes) {
  TfRecordReader reader(InputFile::Open(folder.Write("records", bytes), "").value());
  std::vector<std::string> records;
  for (TfRecord record;;) {
    const absl::StatusOr<bool> more = reader.Next(record);
    if (!more.ok()) records.push_back(Message(more.status()));
    if (!more.value_or(false)) return records;
    records.push_back(record.data);
  }
}

TEST(TfRecord, EveryCutAndEveryChangedByteIsAnErrorThatSaysWhere) {
  const ScratchFolder folder;
  std::string whole;
  for (const char* data : {"first", "second"}) AppendTfRecord(data, whole);
  constexpr size_t kSecond = 21;
  for (size_t at = kSecond; at < whole.size(); ++at) {
    std::string changed = whole;
    changed[at] ^= 4;
    EXPECT_THAT(Records(folder, changed),
                testing::ElementsAre("first", HasSubstr("record 2, at byte 21: the checksum")));
    if (at == kSecond) continue;
    EXPECT_THAT(Records(folder, whole.substr(0, at)),
                testing::ElementsAre("first", HasSubstr("record 2, at byte 21: the file is cut")));
  }
}

TEST(TfRecord, ReadsAnyLengthEvenOneThatLooksLikeGzip) {
  const ScratchFolder folder;
  std::vector<std::string> records;
  std::string whole;
  for (const size_t size : {0x088b1f, 0, 65536 - 16, 65536, 1, 300'000}) {
    std::string& data = records.emplace_back();
    while (data.size() < size) absl::StrAppend(&data, data.size());
    data.resize(size);
    AppendTfRecord(data, whole);
  }
  EXPECT_TRUE(Records(folder, whole) == records);
  whole.resize(whole.size() - 1000);
  EXPECT_THAT(Records(folder, whole).back(), HasSubstr("lacks its last 1000 bytes"));
}

}  // namespace
}  // namespace tidemill
