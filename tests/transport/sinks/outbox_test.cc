#include "transport/sinks/outbox.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <deque>
#include <functional>

#include "base/random.h"
#include "tests/learn/streams.h"
#include "tests/pipeline/senders.h"

namespace tidemill {
namespace {

using testing::ElementsAre;

// A whole sink. Each result is a record of its model and its device, and `receive` stands for the far end.
class DeviceSink : public ResultSink {
 public:
  using Receive = std::function<size_t(std::span<const SinkRecord>)>;

  DeviceSink(SinkTraits traits, Receive receive) : traits_(std::move(traits)), receive_(std::move(receive)) {}

  SinkTraits traits() const override { return traits_; }
  absl::StatusOr<std::unique_ptr<Watcher>> NewEncoder(const ServedModel& served, Outbox& outbox) override {
    return std::make_unique<Encoder>(served.model->schema(), outbox);
  }
  size_t Send(std::span<const SinkRecord> records) override { return receive_(records); }

 private:
  struct Encoder final : Watcher {
    Encoder(const Schema& schema, Outbox& outbox) : schema(schema), outbox(outbox) {}
    void OnResults(std::span<const Result> results) override {
      for (const Result& result : results) outbox.Add({schema.model, result.device});
    }

    const Schema& schema;
    Outbox& outbox;
  };

  const SinkTraits traits_;
  const Receive receive_;
};

std::unique_ptr<ResultSink> Sink(SinkTraits traits, DeviceSink::Receive receive) {
  return std::make_unique<DeviceSink>(std::move(traits), std::move(receive));
}

std::string Text(const SinkRecord& record) { return std::string(record.address) + ":" + std::string(record.payload); }

TEST(Outbox, AnUnreliableSinkIsOfferedEachRecordInOrderUntilItAcknowledgesIt) {
  constexpr int kRecords = 3000;
  Random random(1);
  std::vector<std::string> kept, received;
  int refusals = 0;
  Outbox outbox(Sink({.capacity = 50, .retry_every = 0}, [&](std::span<const SinkRecord> records) {
    const size_t count = random.Uniform() < 0.5 ? 0 : 1 + static_cast<size_t>(random.Uniform() * (records.size() - 1));
    refusals += count == 0;
    for (const SinkRecord& record : records.first(count)) received.push_back(Text(record) + std::to_string(record.tag));
    return count;
  }));
  uint64_t offered = 0;
  for (; kept.size() < kRecords; ++offered) {
    const std::string address(offered % 4, 'a'), payload = std::to_string(offered);
    const SinkRecord record{address, payload, static_cast<int>(offered % 3)};
    if (const uint64_t position = outbox.Add(record); position == 0) {
      std::this_thread::yield();
    } else {
      kept.push_back(Text(record) + std::to_string(record.tag));
      ASSERT_EQ(position, kept.size());
    }
    ASSERT_LE(outbox.depth(), 50);
    ASSERT_LE(outbox.acknowledged(), kept.size());
  }
  while (outbox.acknowledged() < kRecords) std::this_thread::yield();
  EXPECT_EQ(received, kept);
  EXPECT_GT(refusals, 0);
  EXPECT_EQ(outbox.depth(), 0);
  EXPECT_EQ(outbox.dropped(), offered - kRecords);
}

TEST(Outbox, ClosingDoesNotWaitForTheNextRetry) {
  std::atomic<int> tries = 0;
  {
    Outbox outbox(Sink({.capacity = 5, .retry_every = kDay}, [&](auto) { return ++tries, 0; }));
    outbox.Add({"a", "1"});
    while (tries == 0) std::this_thread::yield();
    outbox.Add({"a", "2"});
    EXPECT_EQ(outbox.acknowledged(), 0);
    EXPECT_EQ(outbox.depth(), 2);
  }
  EXPECT_EQ(tries, 2);
}

TEST(Outbox, ADirectSinkIsCalledAtOnce) {
  Outbox outbox(Sink({.direct = true}, [](auto records) { return records.front().payload == "taken" ? 1 : 0; }));
  EXPECT_EQ(outbox.Add({"a", "taken"}), 1);
  EXPECT_EQ(outbox.Add({"a", "refused"}), 0);
  EXPECT_EQ(outbox.Add({"a", "taken"}), 2);
  EXPECT_EQ(outbox.acknowledged(), 2);
  EXPECT_EQ(outbox.dropped(), 1);
}

TEST(Outbox, ASinkGetsTheResultsOfEveryModelThoughAnotherSinkIsStuck) {
  std::vector<std::unique_ptr<Model>> models;
  std::vector<ServedModel> served;
  for (const char* name : {"first", "second"}) {
    LearnerOptions options = ForecastOptions();
    options.schema.model = name;
    served.push_back({models.emplace_back(Model::Start(options, Make(options), {})).get()});
  }
  std::deque<Awaited> commands;
  const auto feed = [&](Model& model, const std::string& device) {
    ASSERT_TRUE(model.Submit(commands.emplace_back(Wave(2, 0, device))).ok());
    commands.back().future.wait();
  };
  std::vector<std::string> received;
  std::promise<void> released;
  {
    Outbox stuck(Sink({.capacity = 1}, [until = released.get_future().share()](auto) { return until.wait(), 0; }));
    Outbox working(Sink({.capacity = 10}, [&](std::span<const SinkRecord> records) {
      std::ranges::transform(records, std::back_inserter(received), Text);
      return records.size();
    }));
    EXPECT_TRUE(stuck.Follow(served).ok());
    EXPECT_TRUE(working.Follow(served).ok());
    feed(*models[0], "a");
    feed(*models[1], "b");
    EXPECT_EQ(stuck.dropped(), 3);
    released.set_value();
  }
  feed(*models[0], "after");
  for (const auto& model : models) EXPECT_TRUE(model->Stop().ok());
  EXPECT_THAT(received, ElementsAre("first:a", "first:a", "second:b", "second:b"));
}

TEST(Outbox, WhatIsSentAtOnceKeepsItsPlaceAmongWhatTheThreadSends) {
  struct PromptSink final : DeviceSink {
    using DeviceSink::DeviceSink;
    size_t SendAtOnce(std::span<const SinkRecord> records) override {
      return ++tries % 3 == 0 ? 0 : Send(records.first(1));
    }
    std::atomic<int> tries = 0;
  };
  const std::unique_ptr<Model> model = Model::Start(ForecastOptions(), Make(ForecastOptions()), {.max_delay = 0});
  std::deque<Awaited> commands;
  std::vector<std::string> sent, received;
  {
    auto sink = std::make_unique<PromptSink>(SinkTraits{.capacity = 1000}, [&](std::span<const SinkRecord> records) {
      received.emplace_back(records.front().payload);
      return 1;
    });
    const std::atomic<int>& tries = sink->tries;
    Outbox outbox(std::move(sink));
    ASSERT_TRUE(outbox.Follow(std::vector<ServedModel>{{model.get()}}).ok());
    for (int round = 0; round < 200; ++round) {
      const int count = 1 + round % 2;
      sent.insert(sent.end(), count, std::to_string(round));
      ASSERT_TRUE(model->Submit(commands.emplace_back(Wave(count, 0, sent.back()))).ok());
      commands.back().future.wait();
      while (round % 10 == 0 && outbox.acknowledged() < sent.size()) std::this_thread::yield();
    }
    EXPECT_GT(tries, 0);
  }
  EXPECT_TRUE(model->Stop().ok());
  EXPECT_EQ(received, sent);
}

TEST(Outbox, HoldsNoMoreBytesThanItsModelsBring) {
  const std::unique_ptr<Model> model = Model::Start(ForecastOptions(), Make(ForecastOptions()), {});
  const std::vector<ServedModel> served = {{.model = model.get(), .traffic = {.outbox_bytes = 250}}};
  Outbox outbox(Sink({.capacity = 100, .retry_every = kDay}, [](auto) { return 0; }));
  ASSERT_TRUE(outbox.Follow(served).ok());
  for (int i = 0; i < 10; ++i) outbox.Add({"", std::string(100, 'x')});
  EXPECT_EQ(outbox.depth(), 3);
  EXPECT_EQ(outbox.dropped(), 7);
}

}  // namespace
}  // namespace tidemill
