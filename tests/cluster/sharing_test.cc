#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "cluster/averaging/averager.h"
#include "cluster/membership/pulses.h"
#include "cluster/messages.h"
#include "cluster/nats/layout.h"
#include "tests/learn/streams.h"

namespace tidemill::cluster {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(Owners, AreEvenAndOnlyTheLastWorkersPartitionsMove) {
  for (const int partitions : {1, 7, 24, 64}) {
    for (int workers = 1; workers <= partitions; ++workers) {
      const std::vector<int> owners = OwnersAmong(workers, partitions);
      const std::vector<int> before = OwnersAmong(std::max(1, workers - 1), partitions);
      for (int i = 0; i < partitions; ++i) EXPECT_THAT(owners[i], testing::AnyOf(before[i], workers - 1));
      for (int worker = 0; worker < workers; ++worker) {
        EXPECT_THAT(std::ranges::count(owners, worker) - partitions / workers, testing::AnyOf(0, 1));
      }
    }
  }
}

TEST(Topics, BecomeSubjectsAsInNats) {
  for (const auto& [topic, subject] : {std::pair{"a/b", "a.b"}, {"/a", "/.a"}, {"a/", "a./"}, {"a//b", "a./.b"}}) {
    EXPECT_EQ(SubjectOfTopic(topic), subject);
    EXPECT_EQ(TopicOfSubject(subject), topic);
  }
  EXPECT_EQ(SubjectOfTopic("out/1.2 */>"), "out.1%2E2%20%2A.%3E");
  EXPECT_EQ(TopicOfSubject("/.in.10//0//1//15.////././/"), "/in/10.0.1.15/..//.");
}

TEST(Placement, CountsADotAsNatsWritesItUnlessTheRosterIsOlder) {
  EXPECT_EQ(Placement{256}.Of("10.0.1.15"), Placement{256}.Of("10//0//1//15"));
  EXPECT_EQ((Placement{256, /*dots_as_nats=*/false}.Of("10.0.1.15")), 225);

  Roster roster = Roster::New(4, 1), read;
  const std::string bytes = Encode(roster), older = bytes.substr(0, bytes.size() - 1);
  ASSERT_TRUE(Decode(older, read));
  EXPECT_FALSE(read.dots_as_nats);
  EXPECT_EQ(Encode(read), older);
  ASSERT_TRUE(Decode(bytes, read));
  EXPECT_TRUE(read.dots_as_nats);
}

TEST(Pulses, MissAWorkerThatHasPartitionsForAsLongAsSendersWait) {
  Pulses pulses(/*grace=*/3 * kSecond, /*patience=*/60 * kSecond);
  Roster roster = Roster::New(2, 1);
  roster.shares[0].owner = 1;
  EXPECT_FALSE(pulses.AnyMissing(roster, 10 * kSecond));
  pulses.Hear(1, 10 * kSecond);
  const auto missing = [&](int second) { return pulses.AnyMissing(roster, second * kSecond); };
  EXPECT_THAT((std::vector{missing(11), missing(12), missing(70), missing(71)}), ElementsAre(false, true, true, false));
  roster.shares[0].owner = 0;
  EXPECT_FALSE(missing(12));
}

TEST(Topics, ThatNatsCannotPartitionAreRefused) {
  const auto refusal = [](const char* topic, const char* other = "") {
    return Message(MappingsFor("c", 4, {{"m", {.topic = topic}}, {"n", {.topic = other}}}).status());
  };
  EXPECT_EQ(refusal("{device}/state", "plant/{device}/data"), "");
  EXPECT_THAT(refusal("plant/+"), HasSubstr("must have {device}"));
  EXPECT_THAT(refusal("plant/{device...}"), HasSubstr("must have {device}"));
  EXPECT_THAT(refusal("v1.0/{device}"), HasSubstr("cannot have a space"));
  EXPECT_THAT(refusal("$share/g/a/{device}"), HasSubstr("cannot start with $"));
  EXPECT_THAT(refusal("{device}/#"), HasSubstr("no wildcard"));
  EXPECT_THAT(refusal("a/{device}/#", "a/{device}"), HasSubstr("cannot overlap"));
}

TEST(Share, DividesAStepsWindowsAmongWorkersThatAverage) {
  const auto share = [](int windows, int workers, Nanos interval = kSecond) {
    LearnerOptions options;
    options.training.windows_per_step = windows;
    ClusterOptions cluster;
    cluster.workers = workers;
    cluster.averaging_interval = interval;
    return ShareOf(options, cluster).training.windows_per_step;
  };
  EXPECT_THAT((std::vector{share(8, 1), share(8, 2), share(8, 3), share(8, 64)}), ElementsAre(8, 4, 3, 2));
  EXPECT_EQ(share(1, 3), 1);
  EXPECT_EQ(share(8, 4, /*interval=*/0), 8);
}

TEST(Share, KeepsAdamsBalanceOfDecayAndLearning) {
  LearnerOptions options = ForecastOptions();
  options.training.windows_per_step = 8;
  ClusterOptions cluster;
  cluster.workers = 4;
  options.training.optimizer.weight_decay = 0.5;
  EXPECT_FLOAT_EQ(ShareOf(options, cluster).training.optimizer.weight_decay, 0.25);
  EXPECT_NEAR(ShareOf(options, cluster).training.learning_rate, options.training.learning_rate / std::sqrt(2), 1e-9);
  options.schema.text = "note";
  EXPECT_EQ(ShareOf(options, cluster).training.windows_per_step, 8);
  options.schema.text = "";
  options.training.optimizer.kind = Optimizer::Kind::kSgd;
  EXPECT_FLOAT_EQ(ShareOf(options, cluster).training.optimizer.weight_decay, 0.5);
}

Contribution Given(uint64_t learnt, std::vector<float> weights, uint64_t generation = 10) {
  return {.generation = generation, .learnt = learnt, .weights = std::move(weights)};
}

TEST(Merge, WeighsBySamplesLearnt) {
  const Merger merger = Merge(Given(1, {1, 2}), std::vector{Given(3, {3, -2})});
  EXPECT_THAT(merger.change, ElementsAre(1.5, -3));
  EXPECT_EQ(merger.generation, 11);
  EXPECT_EQ(merger.refused, 0);
}

TEST(Merge, LeadsOnFromTheLastMean) {
  const std::vector<float> last = {0, 2};
  EXPECT_THAT(Merge(Given(1, {1, 2}), std::vector{Given(1, {3, 2})}, last).change, ElementsAre(2, 0));
  EXPECT_THAT(Merge(Given(0, {1, 2}), std::vector{Given(1, {3, 2})}, last).change, ElementsAre(2, 0));
  EXPECT_THAT(Merge(Given(1, {1, 2}), {}, last).change, ElementsAre());
}

TEST(Merge, LeavesOutWhatWouldDoHarm) {
  Contribution reshaped = Given(9, {1, 1});
  reshaped.shape = 1;
  for (const Contribution& bad :
       {Given(9, {NAN, 1}), Given(9, {1}), Given(9, {50, 1}), Given(9, {1, 1}, 7), reshaped}) {
    const Merger merger = Merge(Given(1, {1, 2}), std::vector{bad, Given(1, {2, 1})});
    EXPECT_THAT(merger.change, ElementsAre(0.5, -0.5));
    EXPECT_EQ(merger.refused, 1);
    EXPECT_EQ(merger.laggard, bad.generation == 7);
  }
}

TEST(Merge, GivesAStaleOrDivergedWorkerTheOthersWeights) {
  EXPECT_THAT(Merge(Given(999, {1, 2}, 3), std::vector{Given(1, {2, 1})}).change, ElementsAre(1, -1));
  EXPECT_THAT(Merge(Given(999, {90, 2}), std::vector{Given(1, {2, 1})}).change, ElementsAre(-88, -1));
  for (const Contribution& own : {Given(9, {1, 2}, 3), Given(9, {90, 2}), Given(9, {NAN, 2})}) {
    const Merger merger = Merge(own, std::vector{Given(1, {2, 1})});
    EXPECT_TRUE(merger.outcast);
    EXPECT_THAT(merger.mean, ElementsAre(2, 1));
  }
  EXPECT_FALSE(Merge(Given(0, {1, 2}), std::vector{Given(1, {2, 1})}).outcast);
}

TEST(Merge, DoesNotTakeGrownWeightsForDivergedBesideStaleOnes) {
  for (const int stale : {1, 2, 5}) {
    const Merger merger = Merge(Given(1, {10, 20}), std::vector(stale, Given(1, {1, 2}, 1)));
    EXPECT_THAT(merger.change, ElementsAre());
    EXPECT_TRUE(merger.laggard);
  }
  const std::vector half_stale = {Given(1, {1, 2}, 1), Given(1, {10, 20}), Given(1, {10, 20})};
  EXPECT_THAT(Merge(Given(1, {2, 1}, 1), half_stale).mean, ElementsAre(10, 20));
}

TEST(Merge, LeavesALearnerNothingOfWeightsThatWereRefused) {
  const std::unique_ptr<Learner> learner = Make(ForecastOptions());
  std::vector<float> weights;
  ASSERT_TRUE(learner->ReadWeights(weights).ok());
  // What it published is not what it has by now, as after any step.
  const std::vector<float> published(weights.size(), 90), sound(weights.size(), 0.125);
  ASSERT_TRUE(Apply(Merge(Given(1, published), std::vector{Given(1, sound)}), *learner).ok());
  ASSERT_TRUE(learner->ReadWeights(weights).ok());
  EXPECT_EQ(weights, sound);
}

TEST(Contribution, IsRecentForTwoRoundsAndAMinute) {
  EXPECT_TRUE(IsRecent({.round = 1005}, 1000, 10 * kSecond));
  EXPECT_TRUE(IsRecent({.round = 992}, 1000, 10 * kSecond));
  EXPECT_FALSE(IsRecent({.round = 991}, 1000, 10 * kSecond));
}

TEST(Merge, DoesNotFollowADivergedWorkerThatClaimsToBeAhead) {
  const Merger merger = Merge(Given(1, {1, 2}), std::vector{Given(9, {900, 1}, 99), Given(1, {2, 1})});
  EXPECT_THAT(merger.change, ElementsAre(0.5, -0.5));
  EXPECT_EQ(merger.generation, 11);
}

// The error of the LSTM alone over the last third, with a wave for each device and a round after `each` of its samples.
double ErrorAmong(int workers, int devices, int samples, int each) {
  LearnerOptions options = ForecastOptions();
  options.blend = false;
  ClusterOptions cluster;
  cluster.workers = workers;
  std::vector<std::unique_ptr<Learner>> learners;
  std::vector<std::vector<Sample>> fleets;
  for (int worker = 0; worker < workers; ++worker) {
    std::vector<std::vector<Sample>> waves;
    for (int i = worker; i < devices; i += workers) waves.push_back(Wave(samples, i, "d" + std::to_string(i)));
    learners.push_back(Make(ShareOf(options, cluster)));
    fleets.push_back(Interleave(waves));
  }
  std::vector<std::vector<Result>> results(workers);
  std::vector<float> last_mean;
  const size_t round = size_t{1} * each * devices / workers;
  for (size_t first = 0; first < fleets[0].size(); first += round) {
    std::vector<Contribution> all(workers, Given(1, {}));
    for (int i = 0; i < workers; ++i) {
      std::ranges::move(FeedAll(*learners[i], std::span(fleets[i]).subspan(first, round)),
                        std::back_inserter(results[i]));
      EXPECT_TRUE(learners[i]->ReadWeights(all[i].weights).ok());
    }
    Merger merger = Merge(all[0], std::span(all).subspan(1), last_mean);
    for (int i = 0; i < workers && workers > 1; ++i) {
      std::vector<float> change = merger.change;
      for (size_t k = 0; k < change.size(); ++k) change[k] += all[0].weights[k] - all[i].weights[k];
      EXPECT_TRUE(learners[i]->AddToWeights(change).ok());
    }
    last_mean = std::move(merger.mean);
  }
  double error = 0;
  for (int i = 0; i < devices; ++i) {
    const std::vector<Result>& own = results[i % workers];
    error += ErrorRatio(own, own.size() * 2 / 3, "d" + std::to_string(i)) / devices;
  }
  return error;
}

TEST(Averaging, FourWorkersKeepUpWithOneProcess) {
  EXPECT_LT(ErrorAmong(4, 32, 1600, 20), 1.05 * ErrorAmong(1, 32, 1600, 1600));
}

TEST(Averaging, ManyWorkersWithShortRoundsStaySteady) { EXPECT_LT(ErrorAmong(16, 32, 1200, 2), 0.05); }

}  // namespace
}  // namespace tidemill::cluster
