// The short cuts must agree with the generated classes.
#include "formats/proto/ingest_wire.h"

#include <gtest/gtest.h>

#include "base/random.h"
#include "formats/proto/protobuf.h"

namespace tidemill {
namespace {

const Schema kFleet{.model = "m", .inputs = {"a", "b"}, .targets = {"a"}};

struct Maker {
  bool Coin(uint32_t sides = 2) { return random.Below(sides) == 0; }
  std::string Name() {
    return Coin() ? "" : std::string(random.Below(1U << random.Below(9)), 'n') + (Coin() ? "é" : "");
  }
  Nanos Time() { return Coin() ? kNoTime : Coin() ? 0 : static_cast<Nanos>(random.Next()); }
  double Number() { return Coin(4) ? kMissing : Coin(4) ? 0 : random.Normal(); }
  std::vector<double> Numbers(size_t count) {
    std::vector<double> numbers(count);
    for (double& number : numbers) number = Number();
    return numbers;
  }
  std::vector<double> Numbers() { return Numbers(Coin() ? 0 : random.Below(40)); }

  Random random{1};
};

TEST(IngestWire, ResultsAreTheSameBytes) {
  ASSERT_EQ(v1::Result::descriptor()->field_count(), 21) << "AppendWireResults may need the new field too";
  Maker make;
  for (int round = 0; round < 2000; ++round) {
    const Schema schema = make.Coin(8) ? Schema{.task = TaskKind::kRegress} : kFleet;
    const Result result{.device = make.Name(),
                        .id = make.Name(),
                        .time = make.Time(),
                        .outcome = static_cast<Outcome>(make.random.Below(kOutcomeNames.size())),
                        .reason = make.Coin(8) ? "why \xff" : "",
                        .model_step = static_cast<int64_t>(make.random.Next() >> 1 >> make.random.Below(64)),
                        .inputs = make.Numbers(),
                        .loss = make.Number(),
                        .anomaly = make.Number(),
                        .alert = make.Coin(),
                        .stale = make.Coin(),
                        .values = make.Numbers(),
                        .lower = make.Numbers(),
                        .upper = make.Numbers(),
                        .quantiles = make.Numbers(),
                        .forecast_times = std::vector<Nanos>(make.random.Below(3), make.Time()),
                        .row_time = make.Coin(4) ? make.Time() : kNoTime,
                        .row_inputs = make.Numbers()};
    v1::ResultBatch batch;
    for (int i = 0; i < 2; ++i) ToProto(schema, result, *batch.add_results());
    std::string bytes;
    AppendWireResults(schema, std::vector(2, result), bytes);
    ASSERT_EQ(bytes, batch.SerializeAsString()) << round;
  }
}

TEST(IngestWire, SamplesAreTheSameBytes) {
  Maker make;
  for (int round = 0; round < 1000; ++round) {
    Sample sample{.device = make.Name(), .id = make.Name(), .time = make.Time(), .values = make.Numbers()};
    if (make.Coin(8)) sample.categories = {"k"};
    if (make.Coin(8)) sample.label = {1};
    if (make.Coin(8)) sample.text = "t";
    if (make.Coin(8)) sample.tokens = {7};
    v1::SampleBatch batch;
    ToProto(kFleet, sample, *batch.add_samples());
    std::string bytes;
    AppendWireSample(kFleet, sample, bytes);
    ASSERT_EQ(bytes, batch.SerializeAsString()) << round;
  }
}

std::string Spelt(const Reusable<Sample>& samples) {
  std::string bytes;
  for (const Sample& sample : samples) {
    AppendWireSample(kFleet, sample, bytes);
    bytes += sample.problem;
  }
  return bytes;
}

TEST(IngestWire, WhatIsTakenForPlainIsReadAlikeEvenIfItIsDamaged) {
  Maker make;
  int plain = 0, other = 0;
  for (int round = 0; round < 20000; ++round) {
    v1::IngestRequest request;
    v1::SampleBatch& batch = *request.mutable_batch();
    StartBatch(kFleet, batch);
    if (make.Coin(10)) batch.mutable_columns()->SwapElements(0, 1);
    for (uint32_t count = make.random.Below(3); count > 0; --count) {
      const Sample sample{
          .device = make.Name(), .id = make.Name(), .time = make.Time(), .values = make.Numbers(make.Coin(10) ? 3 : 2)};
      ToProto(kFleet, sample, *batch.add_samples());
    }
    std::string bytes = request.SerializeAsString();
    if (make.Coin()) bytes[make.random.Below(bytes.size())] ^= static_cast<char>(1 << make.random.Below(8));

    Reusable<Sample> quick, slow;
    const std::optional<PlainRequest> scanned = PlainRequest::Scan(bytes);
    if (!scanned || !scanned->Read(kFleet, "default", quick)) {
      ++other;
      continue;
    }
    ++plain;
    ASSERT_TRUE(request.ParseFromString(bytes)) << round;
    ASSERT_TRUE(ReadSamples(request.batch(), kFleet, "default", slow).ok()) << round;
    ASSERT_EQ(scanned->model(), request.batch().model());
    ASSERT_EQ(scanned->size(), slow.size());
    ASSERT_EQ(Spelt(quick), Spelt(slow)) << round;
  }
  EXPECT_GT(plain, 5000);
  EXPECT_GT(other, 5000);
}

}  // namespace
}  // namespace tidemill
