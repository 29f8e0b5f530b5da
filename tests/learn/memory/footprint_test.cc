// Holds what a plan reckons with against what a learner really allocates.
#include "learn/memory/footprint.h"

#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>
#include <malloc.h>

#include "base/random.h"
#include "tests/learn/seasons/series.h"

namespace tidemill {
namespace {

uint64_t Allocated() {
  const struct mallinfo2 info = mallinfo2();
  return info.uordblks + info.hblkhd;
}

struct Fleet {
  LearnerOptions options;
  int steps;
  Nanos spacing = kAnHour;
};

// What a learner with no memory to spare has allocated once its devices have each sent so many steps.
uint64_t Grow(Fleet fleet, int devices) {
  fleet.options.memory.spare_bytes = 0;
  const Schema& schema = fleet.options.schema;
  const uint64_t before = Allocated();
  const auto learner = Make(fleet.options);
  learner->PutOffRehearsal();
  Random random(1);
  std::vector<Sample> samples(devices);
  for (int step = 0; step < fleet.steps; ++step) {
    for (int device = 0; device < devices; ++device) {
      const Nanos time = kAMonday + step * fleet.spacing;
      const double value = TwoPeaks(static_cast<double>(step * fleet.spacing) / kDay) + 0.1 * random.Normal();
      samples[device] = {.device = absl::StrCat("plant/line-7/boiler-", device),
                         .arrival = time,  // with no time of its own it leaves nothing among the duplicates
                         .values = std::vector<double>(schema.inputs.size(), value)};
      if (schema.known_ahead.empty()) continue;
      const KnownValues known{samples[device].device, time + schema.horizon * fleet.spacing, {value}};
      EXPECT_EQ(learner->SetKnownAhead(known).value(), "");
    }
    FeedAll(*learner, samples);
  }
  if (schema.kind().forecasts() && fleet.options.seasons) {
    EXPECT_EQ(StatsOf(*learner).seasonal_devices, devices);
  }
  return Allocated() - before;
}

// Both fleets are large enough to fill what devices share, so their difference is that of the devices alone.
void ExpectFits(Fleet fleet) {
  if (Allocated() == 0) GTEST_SKIP() << "the allocator is a sanitizer's";
  constexpr int kFew = 1400, kMore = 1700;
  fleet.options.training.rehearsal_buffer = 16;
  const LearnerFootprint footprint = LearnerFootprint::Of(fleet.options);
  const uint64_t few = Grow(fleet, kFew), more = Grow(fleet, kMore);
  const uint64_t waiting = std::min(fleet.options.max_waiting, kMore * fleet.steps) * footprint.waiting_sample;
  const uint64_t each = (more - few) / (kMore - kFew);
  EXPECT_LE(more, footprint.fixed + waiting + kMore * footprint.device);
  EXPECT_LE(each, footprint.device);
  EXPECT_GE(each, footprint.device / 4);  // or far fewer devices would be taken than could be
}

TEST(Footprint, OfADayAhead) { ExpectFits({ForecastOptions(2, 24), 50}); }
TEST(Footprint, WithReadingsFinerThanItsSeasons) { ExpectFits({ForecastOptions(4, 8), 40, 30 * kMinute}); }

TEST(Footprint, WithQuantilesAndValuesKnownAhead) {
  LearnerOptions options = ForecastOptions(1, 24);
  options.schema.quantiles = {0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95};
  options.schema.known_ahead = {"price"};
  options.resample = kAnHour;
  ExpectFits({options, 50});
}

TEST(Footprint, OfAClassifierWhoseSamplesWait) {
  LearnerOptions options = ClassifyOptions(8);
  options.max_waiting = 5000;
  ExpectFits({options, 40});
}

}  // namespace
}  // namespace tidemill
