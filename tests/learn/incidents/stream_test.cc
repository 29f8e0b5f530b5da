#include <map>

#include "tests/learn/hooked_backend.h"
#include "tests/learn/incidents/watched.h"

namespace tidemill {
namespace {

std::string BytesOf(std::vector<Incident> records) {
  std::ranges::stable_sort(records, {}, &Incident::device);
  std::string bytes;
  Archive::Writing(bytes)(records);
  return bytes;
}

// A fleet with faults of every kind, wild times and garbage.
class AnyFaults : public testing::TestWithParam<int> {
 protected:
  AnyFaults() : random_(GetParam()) {
    options_.alerts.limits = {{"x0", {.max = 32}}};
    if (GetParam() % 3 == 2) options_.resample = kHour;
    std::vector<int> faults(4);
    const Signal daily = Daily(GetParam());
    for (int step = 0; step < 900; ++step) {
      for (size_t device = 0; device < faults.size(); ++device) {
        int& fault = faults[device];
        if (random_.Below(fault == 0 ? 80 : 25) == 0) fault = fault == 0 ? static_cast<int>(1 + random_.Below(5)) : 0;
        const double hour = step / 2.0, wild = random_.Normal() * std::pow(10, 600 * random_.Uniform() - 300);
        const std::array values = {daily(hour), 21.0, kMissing, daily(hour) + 30, wild, 0.0};
        const Nanos time = random_.Below(300) == 0 ? static_cast<Nanos>(random_.Next() | 1) : AtHour(hour);
        if (fault < 5)
          samples_.push_back(
              {.device = absl::StrCat("d", device), .time = time, .values = {values[fault], daily(hour)}});
      }
    }
    plain_ = Watched(options_);
    plain_.Feed(samples_);
  }

  Random random_;
  LearnerOptions options_ = WatchOptions(2, 2);
  std::vector<Sample> samples_;
  Watched plain_;
};

TEST_P(AnyFaults, EachOpensOnceAndIsResolvedOnceInOrder) {
  std::map<std::string, Incident> all, open;
  for (const Incident& record : plain_.records()) {
    const std::string subject = absl::StrCat(record.device, Name(record.kind), record.input);
    ASSERT_FALSE(record.summary.empty());
    ASSERT_THAT(record.summary, testing::Not(testing::HasSubstr("nan")));
    if (record.open) {
      ASSERT_TRUE(all.emplace(record.id, record).second && open.emplace(subject, record).second) << subject;
      ASSERT_TRUE(record.score >= 0 && record.score <= 1 && record.started <= record.time);
    } else {
      ASSERT_EQ(open[subject].id, record.id);
      ASSERT_GE(record.time, open[subject].time);
      open.erase(subject);
    }
  }
  EXPECT_GT(all.size(), 20);
  EXPECT_EQ(plain_.learner().OpenIncidents()->size(), open.size());
}

TEST_P(AnyFaults, NeitherBatchesNorOverlapNorASnapshotChangesThem) {
  Watched watched(options_);
  watched.Replace(Learner::Create(options_, std::make_unique<HookedBackend>(BackendOptionsFor(options_), true)));
  const size_t cut = random_.Below(samples_.size());
  std::vector<Result> results(cut);
  for (size_t i = 0; i < cut; ++i) {
    ASSERT_TRUE(watched.learner().Feed(samples_[i], results[i]).ok());
    ASSERT_TRUE(random_.Below(9) > 0 || watched.learner().Flush().ok());
  }
  const auto pieces = SnapshotOf(watched.learner());
  ASSERT_LE(watched.records().size(), plain_.records().size());
  watched.Replace(Restored(pieces, options_, options_).value());
  watched.Feed({samples_.begin() + static_cast<int>(cut), samples_.end()});
  EXPECT_TRUE(BytesOf(watched.records()) == BytesOf(plain_.records()));
}

TEST_P(AnyFaults, GoWithTheirDevicesToAnotherLearner) {
  Watched heir(options_);
  const auto everyone = [](const std::string&) { return true; };
  std::vector<Incident> open = plain_.learner().OpenIncidents().value();
  std::erase_if(open, [](const Incident& each) { return each.device.empty(); });
  const size_t before = plain_.records().size();
  ASSERT_TRUE(heir.learner().AdoptDevices(plain_.learner(), everyone).ok());
  ASSERT_TRUE(plain_.learner().ForgetDevices(everyone).ok());
  EXPECT_EQ(plain_.records().size(), before);
  EXPECT_TRUE(BytesOf(heir.learner().OpenIncidents().value()) == BytesOf(open));
}

INSTANTIATE_TEST_SUITE_P(Seeds, AnyFaults, testing::Range(0, 9));

}  // namespace
}  // namespace tidemill
