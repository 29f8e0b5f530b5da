#include "pipeline/log/journal_log.h"

#include <gtest/gtest.h>

#include <thread>

#include "base/random.h"
#include "pipeline/log/command_record.h"
#include "tests/formats/scratch_folder.h"
#include "tests/learn/streams.h"

namespace tidemill {
namespace {

struct BrokerMessage final : Command {
  BrokerMessage() { from_broker = true; }
  void OnDone() override { delete this; }
};

// Each round leaves one message in the journal, and sends another at about the moment that the spool has read it back.
TEST(JournalLog, AMessageThatComesAsTheSpoolCatchesUpIsQueuedOnce) {
  const ScratchFolder folder;
  const auto data_dir = DataDir::Open({.data_dir = folder.path(), .min_free = 0}).value();
  const auto journal = Journal::Open(data_dir->FolderOf("m").value(), ForecastOptions(), 0, false).value();
  ASSERT_TRUE(journal->Rotate().ok());
  Doorbell worker;
  const auto log = MakeJournalLog("m", {.max_queued = 2}, *data_dir, *journal, 0, worker).value();
  log->Recover();

  uint64_t sent = 0, taken = 0, out_of_turn = 0;
  const auto send = [&] {
    auto* message = new BrokerMessage;
    if (log->Append(*message).value() == Admission::kSpooled) message->OnDone();
    ++sent;
  };
  const auto take_until = [&](uint64_t position) {
    while (taken < position) {
      Command* const command = log->Take();
      if (command == nullptr) {
        std::this_thread::yield();
        continue;
      }
      out_of_turn += command->position != taken + 1;
      taken = command->position;
      command->OnDone();
      log->Release(1);
    }
  };
  Random random(1);
  for (int round = 0; round < 5000 && out_of_turn == 0; ++round) {
    for (int i = 0; i < 3; ++i) send();
    take_until(sent - 1);
    const Nanos moment = SteadyTime() + static_cast<Nanos>(random.Below(60'000));
    while (SteadyTime() < moment) std::this_thread::yield();
    send();
    take_until(sent);
  }
  EXPECT_EQ(out_of_turn, 0);
  ModelStatus status;
  log->ReadStatus(status);
  EXPECT_EQ(status.storage.journal_lost, 0);
}

TEST(JournalLog, MessagesThatAreStoredLaterAreInTheJournalAndTheQueueOnceAwaited) {
  const ScratchFolder folder;
  const auto data_dir = DataDir::Open({.data_dir = folder.path(), .min_free = 0}).value();
  const auto journal = Journal::Open(data_dir->FolderOf("m").value(), ForecastOptions(), 0, false).value();
  ASSERT_TRUE(journal->Rotate().ok());
  Doorbell worker;
  const auto log = MakeJournalLog("m", {.max_queued = 150}, *data_dir, *journal, 0, worker).value();
  std::vector<BrokerMessage> messages(200);
  for (size_t i = 0; i < messages.size(); ++i) {
    messages[i].stored_later = true;
    messages[i].samples.Add() = {.device = std::to_string(i), .values = {1, 2}};
    EXPECT_EQ(log->Append(messages[i]).value(), i < 150 ? Admission::kQueued : Admission::kSpooled);
    if (i == 99) log->AwaitStored();
    if (i < 150 && i != 99) continue;
    EXPECT_EQ(journal->last(), i + 1);
  }
  for (size_t i = 0; i < 150; ++i) EXPECT_EQ(log->Take(), &messages[i]);
  size_t read = 0;
  journal->Read(1, messages.size(), [&](uint64_t, std::string_view record, const Renamings& names) {
    BrokerMessage back;
    EXPECT_TRUE(ReadRecord(record, names, back) && back.samples[0].device == std::to_string(read++));
    return true;
  });
  EXPECT_EQ(read, messages.size());
}

TEST(CommandRecord, EveryPartOfASampleIsReadBack) {
  const auto parts = [](const Sample& s) {
    return std::tie(s.device, s.id, s.time, s.arrival, s.values, s.categories, s.label, s.problem, s.text, s.tokens);
  };
  BrokerMessage message, back;
  message.samples.Add() = {"device", "id", 1, 2, {3, 4}, {}, {5}, "problem", "text", {6, 7, 8}};
  message.samples.Add() = {.categories = {"a", ""}};
  message.samples.Add();
  std::string record;
  WriteRecord(message, record);
  ASSERT_TRUE(ReadRecord(record, {}, back));
  ASSERT_EQ(back.samples.size(), 3);
  for (size_t i = 0; i < 3; ++i) EXPECT_EQ(parts(back.samples[i]), parts(message.samples[i]));
}

}  // namespace
}  // namespace tidemill
