// Results must not depend on how a fleet's work is shared out.

#include <gmock/gmock.h>

#include <algorithm>
#include <atomic>
#include <numbers>
#include <numeric>

#include "base/random.h"
#include "compute/cpu/cpu_mixer.h"
#include "learn/shards/per_shard.h"
#include "learn/shards/rounds.h"
#include "tests/learn/hooked_backend.h"
#include "tests/learn/streams.h"

namespace tidemill {
namespace {

using testing::ElementsAre;

// Hourly, with a daily cycle, gaps, spikes, frozen devices, repeats and bad samples. Devices come in no fixed order.
std::vector<Sample> UnrulyFleet(const Schema& schema, int devices, int count, Random& random) {
  std::vector<Sample> samples;
  std::vector<int> hours(devices);
  for (int i = 0; i < count; ++i) {
    if (i > 0 && random.Below(60) == 0) {
      samples.push_back(Sample(samples[i - 1 - random.Below(std::min(i, 50))]));
      continue;
    }
    const int device = static_cast<int>(random.Below(4) == 0 ? random.Below(devices) : i % devices);
    const int hour = hours[device]++;
    std::vector<double> values;
    for (size_t input = 0; input < schema.inputs.size(); ++input) {
      const double usual = std::sin(2 * std::numbers::pi * hour / 24 + device + input) + 0.1 * random.Normal();
      const uint32_t draw = random.Below(200);
      values.push_back(draw == 0 ? 90 : draw < 4 ? kMissing : device % 7 == 0 && hour > 40 ? 1 : usual);
    }
    if (random.Below(300) == 0) values.pop_back();
    Sample& sample = samples.emplace_back(At(60 * hour, values, std::to_string(device)));
    if (!schema.labels.empty() && random.Below(2) == 0) sample.label = {static_cast<double>(hour % 24 < 12)};
  }
  return samples;
}

struct Told {
  std::vector<std::string> results, incidents;
  LearnerStats stats;
};

Told FeedInRuns(Learner& learner, std::span<const Sample> samples, size_t longest, Random random) {
  std::vector<Result> results(samples.size());
  for (size_t at = 0, size = 0; at < samples.size(); at += size) {
    size = std::min<size_t>(1 + random.Below(longest), samples.size() - at);
    EXPECT_TRUE(learner.FeedAll(samples.subspan(at, size), std::span(results).subspan(at, size)).ok());
    EXPECT_TRUE(learner.Flush().ok());
  }
  EXPECT_TRUE(learner.Drain().ok());
  Told told{.results = Exactly(results), .stats = StatsOf(learner)};
  std::vector<Incident> records;
  learner.TakeIncidents(records);
  for (const Incident& record : records) told.incidents.push_back(record.id + record.summary);
  return told;
}

class AnyThreads : public testing::TestWithParam<int> {};

TEST_P(AnyThreads, GiveTheSameResultsIncidentsAndScores) {
  Random random(GetParam());
  const std::array kinds = {ForecastOptions(11, 1), ForecastOptions(3, 1), ForecastOptions(2, 12), ClassifyOptions(9)};
  LearnerOptions options = kinds[GetParam() % kinds.size()];
  options.training.rehearsal = 1;
  options.alerts.limits = {{"x0", {.max = 50}}};
  if (GetParam() % 4 == 1) {
    options.schema.targets = {"x2", "x0"};
    options.training.scaling = Scaling::kFleet;
    options.resample = 120 * kMinute;
  }
  if (GetParam() % 4 == 2) options.training.rehearsal = 4;  // so that the mixer learns
  const std::vector<Sample> samples = UnrulyFleet(options.schema, GetParam() < 4 ? 130 : 9, 6000, random);

  const Told alone = FeedInRuns(*Make(options), samples, 1, random);
  EXPECT_GT(alone.incidents.size(), 10);
  EXPECT_EQ(alone.stats.seasonal_devices > 0 || GetParam() % 4 != 2, true);
  for (const int threads : {2, 7}) {
    options.threads = threads;
    const Told shared = FeedInRuns(*Make(options), samples, 2000, random);
    EXPECT_TRUE(shared.results == alone.results) << threads;
    EXPECT_EQ(shared.incidents, alone.incidents);
    const auto figures = [](const LearnerStats& s) {
      return std::tuple(s.samples, s.alerts, s.lifetime.loss, s.recent.error_ratio, s.season_bytes, s.snapshot_bytes);
    };
    EXPECT_EQ(figures(shared.stats), figures(alone.stats));
    EXPECT_EQ(shared.stats.threads, threads);
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, AnyThreads, testing::Range(0, 8));

// Asks for large calls, as a GPU does.
class BatchingBackend : public HookedBackend {
 public:
  struct Largest {
    std::atomic<size_t> origins = 0, examples = 0;
  };

  BatchingBackend(const BackendOptions& options, size_t batch, Largest& largest)
      : HookedBackend(options, true), batch_(batch), largest_(largest) {}

  std::unique_ptr<Mixer> MakeMixer() const override { return std::make_unique<Noting>(batch_, largest_); }

 private:
  struct Noting : Mixer {
    Noting(size_t batch, Largest& largest) : batch(batch), largest(largest) {}

    size_t preferred_batch() const override { return batch; }
    void Predict(const MixerWeights& weights, std::span<const MixerOrigin> origins, std::span<const MixerStep> steps,
                 std::span<MixerForecast> forecasts) override {
      largest.origins = std::max(largest.origins.load(), origins.size());
      inner->Predict(weights, origins, steps, forecasts);
    }
    double Gradient(const MixerWeights& weights, std::span<const MixerExample> examples,
                    MixerWeights& gradient) override {
      largest.examples = std::max(largest.examples.load(), examples.size());
      return inner->Gradient(weights, examples, gradient);
    }
    void Update(const MixerWeights& gradient, const MixerUpdate& update, MixerTraining& training) override {
      inner->Update(gradient, update, training);
    }

    size_t batch;
    Largest& largest;
    std::unique_ptr<Mixer> inner = MakeCpuMixer();
  };

  size_t batch_;
  Largest& largest_;
};

TEST(Chunks, GiveTheMixerManyDevicesAtOnceAndChangeNoForecast) {
  Random random(1);
  LearnerOptions options = ForecastOptions(1, 6);
  options.training.rehearsal = 4;
  options.forecast_every = {.samples = 2};
  const std::vector<Sample> samples = UnrulyFleet(options.schema, 30, 9000, random);
  const auto with = [&](size_t batch, BatchingBackend::Largest& largest) {
    auto backend = std::make_unique<BatchingBackend>(BackendOptionsFor(options), batch, largest);
    return FeedInRuns(*Learner::Create(options, std::move(backend)), samples, 500, random);
  };
  const Told plain = FeedInRuns(*Make(options), samples, 1, random);

  BatchingBackend::Largest forecasts, lessons;
  EXPECT_TRUE(with(100, forecasts).results == plain.results);
  EXPECT_GT(forecasts.origins, 4);
  options.training.rehearsal = 32;
  options.forecast_every = {};
  const double loss = FeedInRuns(*Make(options), samples, 1, random).stats.lifetime.loss;
  EXPECT_NEAR(with(4096, lessons).stats.lifetime.loss, loss, 0.02 * loss);
  EXPECT_GT(lessons.examples, forecasts.examples);
}

std::vector<Sample> InTurn(int devices, int count) {
  std::vector<Sample> samples(count);
  for (int i = 0; i < count; ++i) samples[i] = At(i / devices, {std::sin(i)}, std::to_string(i % devices));
  return samples;
}

TEST(Growth, AServicesStepsGrowOnlyWhileRehearsalIsShed) {
  LearnerOptions options = ForecastOptions(1, 1);
  options.training.window = 4;
  options.training.windows_per_step = 2;
  options.on_gpu = options.beside_transports = true;
  const std::vector<Sample> samples = InTurn(200, 40'000);
  const auto largest_step = [&](bool shed) {
    size_t windows = 0;
    const auto note = [&](StepPlan& plan) {
      windows = std::max(windows, plan.windows.size());
      return absl::OkStatus();
    };
    const auto learner =
        Learner::Create(options, std::make_unique<HookedBackend>(BackendOptionsFor(options), true, note));
    if (shed) learner->PutOffRehearsal();
    FeedAll(*learner, std::span(samples).first(shed ? samples.size() : 5000));
    EXPECT_TRUE(!shed || StatsOf(*learner).samples_trained > 39'000);
    return windows;
  };
  EXPECT_EQ(largest_step(true), 32);
  options.training.max_windows_per_step = 5;
  EXPECT_EQ(largest_step(true), 5);
  options.training.rehearsal = 2;
  EXPECT_EQ(largest_step(false), 2);
}

TEST(Growth, ALargeFleetRehearsesAsMuchInLargerSteps) {
  LearnerOptions options = ForecastOptions(1, 1);
  options.training.window = 4;
  options.training.windows_per_step = 2;
  options.training.rehearsal = 4;
  for (const auto& [devices, most] : {std::pair{3, 2}, {200, 16}}) {
    const std::vector<Sample> samples = InTurn(devices, 8000);
    std::vector<size_t> steps;
    const auto note = [&](StepPlan& plan) {
      if (!plan.windows.empty()) steps.push_back(plan.windows.size());
      return absl::OkStatus();
    };
    FeedAll(*Learner::Create(options, std::make_unique<HookedBackend>(BackendOptionsFor(options), false, note)),
            samples);
    EXPECT_EQ(std::ranges::max(steps), most);
    EXPECT_LE(std::ranges::max(std::span(steps).first(200)), 2);
    EXPECT_NEAR(std::reduce(steps.begin(), steps.end()), 8000, 500);
  }
}

TEST(Inbox, GivesPostsInTheOrderOfTheirEntries) {
  Inbox<int> inbox(3);
  for (const auto& [shard, entry, item] : {std::array{0, 0, 1}, {0, 4, 6}, {2, 1, 2}, {2, 1, 3}, {1, 2, 4}, {2, 3, 5}})
    inbox.Post({static_cast<size_t>(shard), static_cast<uint32_t>(entry)}, item);
  std::vector<int> taken;
  for (int time = 0; time < 2; ++time) inbox.Empty(3, [&](int item) { taken.push_back(item); });
  EXPECT_THAT(taken, ElementsAre(1, 2, 3, 4, 5, 6));
}

TEST(Rounds, GrowWithAgeToTheFleetAndGiveEachRankOnce) {
  for (const auto& [devices, longest] : {std::pair<size_t, size_t>{1, 32}, {1000, 1024}, {100'000, 4096}}) {
    Rounds rounds;
    std::vector<uint32_t> ranks;
    for (size_t steps = 0; steps < 50'000; steps += ranks.size()) {
      ranks.clear();
      do {
        ranks.push_back(rounds.Step(devices, 1).rank);
      } while (!rounds.ended());
      ASSERT_LE(ranks.size(), std::max<size_t>(steps / 8, 1));
      std::ranges::sort(ranks);
      for (size_t i = 0; i < ranks.size(); ++i) ASSERT_EQ(ranks[i], std::min(i, devices - 1));
    }
    EXPECT_EQ(ranks.size(), longest);
  }
}

}  // namespace
}  // namespace tidemill
