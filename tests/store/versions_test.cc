#include <gmock/gmock.h>

#include <algorithm>

#include "store/checkpoint.h"
#include "tests/learn/streams.h"

namespace tidemill {
namespace {

const Path kVersion1 = TIDEMILL_STORED "/v1/data/models/f/checkpoint-00000001";

// The model `f` of that fixture.
LearnerOptions StoredForecaster() {
  return {.schema = {.model = "f", .inputs = {"a", "b"}, .categories = {"mode"}, .targets = {"b"}, .horizon = 2},
          .backend = "cpu",
          .network = {.hidden = 3, .vocabulary = 4, .embedding = 2},
          .training = {.window = 4, .windows_per_step = 2, .rehearsal = 2, .rehearsal_buffer = 4}};
}

struct Grown {
  void Transfer(Archive& archive) {
    archive(first);
    if (archive.version() > kFormatVersion) archive(later);
  }

  int32_t first = 0, later = 7;
};

TEST(Versions, AFieldThatOldBytesLackKeepsItsDefault) {
  std::string bytes;
  Grown written{1, 2}, read;
  Archive::Writing(bytes)(written);
  Archive old = Archive::Reading(bytes);
  old(read);
  EXPECT_TRUE(old.ok() && old.at_end());
  EXPECT_EQ(read.first, 1);
  EXPECT_EQ(read.later, 7);

  Archive later = Archive::Reading(bytes, kFormatVersion + 1);
  later(read);
  EXPECT_FALSE(later.ok());
}

TEST(Versions, Version1IsReadAsVersion1) {
  const RestoredModel model = ReadCheckpoint(kVersion1, StoredForecaster()).value();
  EXPECT_EQ(model.header.compatibility.version, 1);
  EXPECT_EQ(StatsOf(*model.learner).devices, 3);
  EXPECT_EQ(model.learner->Predict("d0", {})->values.size(), 2);
}

TEST(Versions, ASettingThatVersion1LacksHasItsDefault) {
  const Compatibility stored = InspectCheckpoint(1, kVersion1).header.compatibility;
  ASSERT_EQ(std::ranges::count(stored.fixed, "network.pooling", &Compatibility::Setting::key), 0);
  Compatibility now = Compatibility::Of(StoredForecaster());
  now.fixed.push_back({"network.pooling", "last"});
  EXPECT_TRUE(Renamings::Between(stored, now).ok());
  EXPECT_TRUE(Renamings::Between(now, stored).ok());

  now.fixed.back().value = "max";
  EXPECT_EQ(Renamings::Between(stored, now).status().message(), R"(network.pooling was "last" and is now "max")");
  EXPECT_EQ(Renamings::Between(now, stored).status().message(), R"(network.pooling was "max" and is now "last")");
}

}  // namespace
}  // namespace tidemill
