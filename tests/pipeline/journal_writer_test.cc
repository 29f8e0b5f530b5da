#include "pipeline/log/journal_writer.h"

#include <gmock/gmock.h>

#include <array>
#include <future>

#include "pipeline/log/command_record.h"
#include "tests/pipeline/senders.h"

namespace tidemill {
namespace {

TEST(JournalWriter, NoSenderWaitsForTheDiskAndThoseThatCameMeanwhileShareOneWrite) {
  std::array<Awaited, 5> commands;
  for (size_t i = 0; i < commands.size(); ++i) {
    commands[i].kind = Command::Kind::kResetDevice;
    commands[i].device = std::to_string(i);
  }
  std::promise<void> began, disk;
  std::vector<std::string> groups;
  JournalWriter writer([&](std::span<const JournalWriter::Entry>, std::span<const std::string_view> records) {
    if (groups.empty()) {
      began.set_value();
      disk.get_future().wait();
    }
    groups.emplace_back();
    for (const std::string_view record : records) {
      Awaited read;
      EXPECT_TRUE(ReadRecord(record, {}, read));
      groups.back() += read.device;
    }
  });
  writer.Add({commands.data()});
  began.get_future().wait();
  for (size_t i = 1; i < 4; ++i) writer.Add({&commands[i]});
  absl::Status outcome;
  const uint64_t last = writer.Add({.command = &commands[4], .outcome = &outcome});
  disk.set_value();
  writer.Await(last);
  EXPECT_THAT(groups, testing::ElementsAre("0", "1234"));
}

}  // namespace
}  // namespace tidemill
