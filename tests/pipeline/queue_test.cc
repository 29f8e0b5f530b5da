// The queue, the log over it and the batcher, with no learner.

#include <gmock/gmock.h>

#include <deque>
#include <thread>

#include "base/random.h"
#include "pipeline/log/command_queue.h"
#include "pipeline/log/sample_log.h"
#include "pipeline/micro_batcher.h"

namespace tidemill {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

struct Numbered : Command {
  explicit Numbered(size_t count = 1, Nanos at = 0) {
    samples.Resize(count);
    submitted = at;
  }
  void OnQueued() override {
    ++times_queued;
    if (sender_bell != nullptr) sender_bell->Ring();
  }
  void OnDone() override {}

  int sender = 0, number = 0;
  int times_queued = 0;
  Doorbell* sender_bell = nullptr;
};

std::vector<size_t> Sizes(std::span<const MicroBatcher::Piece> batch) {
  std::vector<size_t> sizes;
  for (const auto& piece : batch) sizes.push_back(piece.end - piece.begin);
  return sizes;
}

TEST(CommandQueue, IsBoundedInSamplesUntilTheyAreReleased) {
  CommandQueue queue(10);
  Numbered six(6), large(100), one;
  EXPECT_TRUE(queue.TryPush(six));
  EXPECT_TRUE(queue.TryPush(large));
  EXPECT_FALSE(queue.TryPush(one));
  EXPECT_EQ(queue.Pop(), &six);
  EXPECT_EQ(queue.Pop(), &large);
  EXPECT_EQ(queue.Pop(), nullptr);
  EXPECT_FALSE(queue.TryPush(one));
  queue.Release(100);
  EXPECT_TRUE(queue.TryPush(one));
}

TEST(CommandQueue, KeepsTheOrderOfADeviceThatMovesBetweenThreadsWhileFull) {
  constexpr int kDevices = 3, kEach = 5000;
  CommandQueue queue(8);
  std::deque<Numbered> commands(kDevices * kEach);
  std::array<std::mutex, kDevices> turns;
  std::array<int, kDevices> sent = {};
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([&, thread] {
      for (int i = 0; i < kDevices * kEach / 4; ++i) {
        const int device = (i + thread) % kDevices;
        const std::lock_guard lock(turns[device]);
        Numbered& command = commands[device * kEach + sent[device]];
        command.sender = device;
        command.number = sent[device]++;
        while (!queue.TryPush(command)) std::this_thread::yield();
      }
    });
  }
  std::array<int, kDevices> received = {};
  int out_of_order = 0;
  for (int count = 0; count < kDevices * kEach;) {
    if (const auto* command = static_cast<Numbered*>(queue.Pop())) {
      out_of_order += command->number != received[command->sender]++;
      queue.Release(1);
      ++count;
    } else {
      std::this_thread::yield();
    }
  }
  EXPECT_EQ(out_of_order, 0);
}

TEST(MemoryLog, SendersWaitTheirTurnAndTooManyAreRefused) {
  Doorbell bell;
  const auto log = MakeMemoryLog(1, bell);
  std::deque<Numbered> commands(kMostWaitingCommands + 2);
  EXPECT_EQ(log->Append(commands[0]).value(), Admission::kQueued);
  for (size_t i = 1; i <= kMostWaitingCommands; ++i) ASSERT_EQ(log->Append(commands[i]).value(), Admission::kWaiting);
  EXPECT_EQ(log->Append(commands.back()).status().code(), absl::StatusCode::kResourceExhausted);
  for (size_t i = 0; i <= kMostWaitingCommands; ++i) {
    ASSERT_EQ(log->Take(), &commands[i]);
    ASSERT_EQ(commands[i].position, i + 1);
    ASSERT_EQ(commands[i].times_queued, i == 0 ? 0 : 1);
    ASSERT_EQ(commands[i + 1].times_queued, 0);
    log->Release(1);
  }
  EXPECT_EQ(log->depth(), 0);
}

TEST(MemoryLog, NoSenderOrWorkerMissesItsWakeUp) {
  constexpr int kSenders = 3, kEach = 3000;
  Doorbell worker;
  std::array<Doorbell, kSenders> bells;
  const auto log = MakeMemoryLog(2, worker);
  std::deque<Numbered> commands(kSenders * kEach);
  std::vector<std::jthread> threads;
  threads.reserve(kSenders);
  for (int sender = 0; sender < kSenders; ++sender) {
    threads.emplace_back([&, sender] {
      for (int i = 0; i < kEach; ++i) {
        Numbered& command = commands[sender * kEach + i];
        command.sender = sender;
        command.number = i;
        command.sender_bell = &bells[sender];
        if (log->Append(command).value() == Admission::kWaiting) bells[sender].Wait();
      }
    });
  }
  std::array<int, kSenders> received = {};
  for (int count = 0; count < kSenders * kEach;) {
    if (const auto* command = static_cast<Numbered*>(log->Take())) {
      EXPECT_EQ(command->number, received[command->sender]++);
      log->Release(1);
      ++count;
    } else {
      worker.Wait();
    }
  }
}

TEST(MicroBatcher, ClosesAtTheOldestSamplesDeadline) {
  MicroBatcher batcher({.max_size = 10, .max_delay = 1000});
  EXPECT_EQ(batcher.deadline(), kNever);
  Numbered first(2, 5000), second(3, 5900);
  batcher.Add(first);
  batcher.Add(second);
  EXPECT_EQ(batcher.deadline(), 6000);
  EXPECT_THAT(batcher.Close(5999), IsEmpty());
  EXPECT_THAT(Sizes(batcher.Close(6000)), ElementsAre(2, 3));
  EXPECT_THAT(batcher.Close(kNever), IsEmpty());
}

TEST(MicroBatcher, ClosesOnSizeAndTheRestKeepsItsOwnDeadline) {
  MicroBatcher batcher({.max_size = 10, .max_delay = 1000});
  Numbered first(4, 0), second(19, 100);
  batcher.Add(first);
  batcher.Add(second);
  EXPECT_THAT(Sizes(batcher.Close(100)), ElementsAre(4, 6));
  EXPECT_THAT(Sizes(batcher.Close(100)), ElementsAre(10));
  EXPECT_THAT(batcher.Close(1099), IsEmpty());
  EXPECT_THAT(Sizes(batcher.Close(1100)), ElementsAre(3));
}

TEST(MicroBatcher, GrowsWithTheBacklogAsFarAsItIsQuick) {
  MicroBatcher batcher({.max_size = 10, .max_grown_size = 95, .max_delay = 1000});
  Numbered backlog(300, 0);
  batcher.Add(backlog);
  EXPECT_THAT(Sizes(batcher.Close(0)), ElementsAre(10));  // until it knows what a sample costs
  EXPECT_FALSE(batcher.fully_grown(1000));
  batcher.Pace(10, 10);
  EXPECT_THAT(Sizes(batcher.Close(0)), ElementsAre(95));
  batcher.Pace(95, 3 * MicroBatcher::kGrownTime);
  EXPECT_THAT(Sizes(batcher.Close(0)), ElementsAre(30));
  batcher.Pace(30, 30);
  EXPECT_THAT(Sizes(batcher.Close(0)), ElementsAre(40));
  batcher.StopGrowing();
  EXPECT_THAT(Sizes(batcher.Close(0)), ElementsAre(10));
  batcher.Pace(10, kSecond);
  EXPECT_THAT(Sizes(batcher.Close(0)), ElementsAre(10));
}

TEST(MicroBatcher, CountsTheTimeThatASampleHasWaitedAlready) {
  MicroBatcher batcher({.max_delay = 1000});
  Numbered gathered(1, 5000);
  gathered.waited = 700;
  batcher.Add(gathered);
  EXPECT_EQ(batcher.deadline(), 5300);
}

TEST(MicroBatcher, NeverWaitsInOrderToGrow) {
  MicroBatcher batcher({.max_size = 10, .max_grown_size = 100, .max_delay = 1000});
  batcher.Pace(10, 10);
  Numbered first(12, 0), pause(0, 0);
  pause.kind = Command::Kind::kPauseTraining;
  batcher.Add(first);
  EXPECT_TRUE(batcher.has_room());
  EXPECT_EQ(batcher.deadline(), kNoTime);
  batcher.Add(pause);
  EXPECT_FALSE(batcher.has_room());  // what other commands cost is not known
  EXPECT_THAT(Sizes(batcher.Close(0)), ElementsAre(12, 1));
}

TEST(MicroBatcher, NoDelayOrAControlCommandTakesWhateverIsWaiting) {
  MicroBatcher eager({.max_delay = 0}), patient({.max_delay = kSecond});
  Numbered samples(2, 70), pause(0, 70);
  pause.kind = Command::Kind::kPauseTraining;
  eager.Add(samples);
  EXPECT_THAT(Sizes(eager.Close(70)), ElementsAre(2));
  patient.Add(samples);
  patient.Add(pause);
  EXPECT_THAT(Sizes(patient.Close(70)), ElementsAre(2, 1));
}

TEST(MicroBatcher, EverySampleLeavesOnceInOrderAndInTime) {
  for (uint64_t seed = 0; seed < 50; ++seed) {
    Random random(seed);
    const BatchOptions options{.max_size = 1 + static_cast<int>(random.Below(20)), .max_delay = random.Below(10)};
    MicroBatcher batcher(options);
    std::deque<Numbered> commands;
    size_t next_command = 0, next_sample = 0;
    for (Nanos now = 0; now < 300; ++now) {
      if (now < 280 && random.Below(3) == 0) batcher.Add(commands.emplace_back(1 + random.Below(30), now));
      for (auto batch = batcher.Close(now); !batch.empty(); batch = batcher.Close(now)) {
        size_t size = 0;
        for (const auto& piece : batch) {
          ASSERT_EQ(piece.command, &commands[next_command]);
          ASSERT_EQ(piece.begin, next_sample);
          ASSERT_LE(now, piece.command->submitted + options.max_delay);
          size += piece.end - piece.begin;
          next_sample = piece.ends_command() ? 0 : piece.end;
          next_command += piece.ends_command();
        }
        ASSERT_LE(size, options.max_size);
        ASSERT_TRUE(size == options.max_size || now == batch[0].command->submitted + options.max_delay);
      }
    }
    EXPECT_EQ(next_command, commands.size());
  }
}

}  // namespace
}  // namespace tidemill
