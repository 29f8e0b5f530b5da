#include "incidents/book.h"

#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>

#include <map>
#include <string>
#include <vector>

#include "base/random.h"

namespace tidemill {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

Incident Opening(std::string id, std::string device, Nanos time = 1) {
  const IncidentKind kind = device.empty() ? IncidentKind::kSilent : IncidentKind::kLimit;
  return {.id = std::move(id), .device = std::move(device), .kind = kind, .time = time};
}

Incident Ending(Incident record, Nanos time = 2) {
  record.open = false;
  record.time = time;
  return record;
}

std::string BytesOf(IncidentBook& book) {
  std::string bytes;
  Archive::Writing(bytes)(book);
  return bytes;
}

class BookTest : public testing::Test {
 protected:
  BookTest() { Do(change::Configure{kDay, 100, {"r"}}); }

  void Do(IncidentChange what, int worker = 0) { book_.Apply({now_, worker, {std::move(what)}}); }
  void Record(const Incident& record, int worker = 0) { Do(change::Record{record}, worker); }
  void Reconcile(const std::vector<Incident>& open, int worker = 0) {
    const auto own = [&](const std::string& device, int whose) { return !device.empty() || whose == worker; };
    book_.Apply({now_, worker, book_.Reconcile(open, worker, own)});
  }
  const ReceiverBacklog& backlog() const { return *book_.BacklogOf("r"); }

  // Each as "+id" or "-id".
  std::vector<std::string> Deliver() {
    std::vector<std::string> got;
    for (const Notice& notice : backlog().First(SIZE_MAX)) {
      got.push_back((notice.record.open ? "+" : "-") + notice.record.id);
      Do(change::Settle{"r", notice.position});
    }
    return got;
  }

  IncidentBook book_;
  Nanos now_ = kDay;
};

TEST_F(BookTest, ARecoveryRepeatsNothingAndAnEndWithNoBeginningIsNotTold) {
  for (int round = 0; round < 2; ++round) {
    Record(Opening("a", "d"));
    Record(Ending(Opening("a", "d")));
    Record(Opening("b", "d", 3));
    Record(Ending(Opening("unknown", "d")));
  }
  EXPECT_THAT(Deliver(), ElementsAre("+a", "-a", "+b"));
}

TEST_F(BookTest, ARecorderGetsWhatASilenceKeepsFromTheOthers) {
  Do(Silence{"s", "*", now_ + kSecond});
  Record(Opening("a", "d"));
  Do(change::Configure{kDay, 100, {"r", "db"}, {"db"}});
  Record(Opening("b", "e"));
  Record(Ending(Opening("a", "d")));
  std::vector<std::string> got;
  for (const Notice& notice : book_.BacklogOf("db")->First(SIZE_MAX)) {
    got.push_back((notice.record.open ? "+" : "-") + notice.record.id);
  }
  EXPECT_THAT(got, ElementsAre("+a", "+b", "-a"));
  EXPECT_THAT(Deliver(), IsEmpty());
}

TEST_F(BookTest, WhatWaitsForARecorderIsBoundedByTheStore) {
  Do(change::Configure{kDay, 100, {"db"}, {"db"}});
  Do(Silence{"s", "quiet", now_ + kDay});
  for (int i = 0; i < 1000; ++i, ++now_) {
    const Incident record = Opening(absl::StrCat(i), i % 2 == 0 ? "quiet" : "loud");
    Record(record);
    Record(Ending(record));
  }
  const ReceiverBacklog& waiting = *book_.BacklogOf("db");
  EXPECT_EQ(waiting.size(), 200 + ReceiverBacklog::kMostInFlight);
  EXPECT_EQ(waiting.size() + waiting.lost(), 2000);
}

TEST_F(BookTest, WorkersThatAllMissTheFleetMakeOneIncident) {
  Record(Opening("fleet-1", ""), 0);
  Record(Opening("fleet-1", ""), 1);
  Record(Opening("fleet-7", ""), 2);
  Record(Ending(Opening("fleet-1", "")), 0);
  Reconcile({}, 2);
  EXPECT_THAT(Deliver(), ElementsAre("+fleet-1"));
  Record(Ending(Opening("fleet-1", "")), 1);
  EXPECT_THAT(Deliver(), ElementsAre("-fleet-1"));
}

TEST_F(BookTest, AnOutageThatWasMarkedFalseIsNotBroughtBackByAnotherWorker) {
  Record(Opening("f", ""), 0);
  Record(Opening("g", ""), 1);
  Do(change::MarkFalse{"f", {now_}});
  Reconcile({Opening("g", "")}, 1);
  Record(Ending(Opening("g", "")), 1);
  EXPECT_THAT(Deliver(), ElementsAre("+f", "-f"));
}

TEST_F(BookTest, AnIncidentThatARecoveryRenamedStaysOpenUnderItsId) {
  Record(Opening("a", "d"));
  Reconcile({Opening("b", "d")});
  EXPECT_THAT(Deliver(), ElementsAre("+a"));
  Record(Ending(Opening("b", "d")));
  EXPECT_THAT(Deliver(), ElementsAre("-a"));
}

TEST_F(BookTest, AnIdThatIsGivenOutAgainIsANewIncident) {
  Record(Opening("a", "d"));
  Record(Ending(Opening("a", "d")));
  Record(Opening("a", "d", 9));
  Record(Ending(Opening("a", "d"), 10));
  EXPECT_THAT(Deliver(), ElementsAre("+a", "-a", "+a.2", "-a.2"));
}

TEST_F(BookTest, ReconcilingLeavesOthersDevicesAlone) {
  Record(Opening("a", "theirs"));
  const auto nothing = [](const std::string&, int) { return false; };
  EXPECT_THAT(book_.Reconcile(std::vector{Opening("b", "moving")}, 0, nothing), IsEmpty());
}

TEST_F(BookTest, AStoreFullOfOpenIncidentsTakesAnotherOnceThereIsRoom) {
  Do(change::Configure{kDay, 1, {"r"}});
  Record(Opening("a", "d"));
  Record(Opening("b", "e"));
  Reconcile({Opening("a", "d"), Opening("b", "e")});
  EXPECT_EQ(book_.Status(now_).dropped, 1);
  Record(Ending(Opening("a", "d")));
  Reconcile({Opening("b", "e")});
  EXPECT_THAT(Deliver(), ElementsAre("+a", "-a", "+b"));
  EXPECT_EQ(book_.Status(now_).stored, 1);
}

TEST_F(BookTest, PatternsTakeWholeNames) {
  EXPECT_TRUE(DeviceMatches("barn/*", "barn/south/.2"));
  EXPECT_TRUE(DeviceMatches("_fleet", ""));
  EXPECT_TRUE(DeviceMatches("a\\*", "a*"));
  EXPECT_FALSE(DeviceMatches("a\\*", "ab"));
  EXPECT_FALSE(DeviceMatches("a", std::string("a\0b", 3)));
}

TEST_F(BookTest, ASnapshotWithAnyByteChangedIsRefusedOrCanBeUsed) {
  Do(Silence{"s", "e", 2 * kDay});
  for (const char* device : {"d", "e", ""}) Record(Opening(absl::StrCat(device, "1"), device));
  Record(Ending(Opening("d1", "d")));
  const std::string sound = BytesOf(book_);
  size_t refused = 0;
  for (size_t at = 0; at < 2 * sound.size(); ++at) {
    std::string bytes = sound;
    bytes[at / 2] ^= at % 2 == 0 ? 0x01 : 0x7f;
    book_ = {};
    Archive archive = Archive::Reading(bytes);
    archive(book_);
    refused += archive.ok() ? 0 : 1;
    if (!archive.ok()) continue;
    Record(Opening("d2", "d"));
    Reconcile({});
    book_.Apply({400 * kDay});
    EXPECT_LE(book_.Status(now_).open, book_.List({}).incidents.size());
  }
  EXPECT_GT(refused, 0);
}

// Whatever happens, a receiver gets an incident's end only after its beginning, gets every end that it is owed, and
// the counts add up. A book that is read back from a snapshot goes on as the first one does.
TEST_F(BookTest, AReceiverGetsBothRecordsOrNeither) {
  Do(change::Configure{100 * kSecond, 20, {"r"}});
  uint64_t seed = 0;
  const auto draw = [&](uint64_t count) { return Mix(++seed) % count; };
  std::map<uint64_t, bool> told;  // whether open, by number
  uint64_t taken = 0;
  const auto take = [&](const Notice& notice) {
    EXPECT_EQ(notice.record.open, !told.contains(notice.number));
    EXPECT_TRUE(notice.record.open || told[notice.number]);
    told[notice.number] = notice.record.open;
    ++taken;
  };
  std::map<std::string, Incident> open;  // by device
  std::vector<Notice> in_flight;
  IncidentBook twin;
  for (int step = 0; step < 20'000; ++step) {
    if (step % 500 == 0) {
      twin = {};
      Archive::Reading(BytesOf(book_))(twin);
    }
    LedgerEntry entry{now_ += kSecond};
    const std::string device = absl::StrCat("d", draw(25));
    const uint64_t event = draw(200);
    if (event < 2) {
      entry.changes = {Silence{absl::StrCat(step), absl::StrCat("*", draw(10)), now_ + 40 * kSecond}};
    } else if (event < 4 && open.contains(device)) {
      entry.changes = {change::MarkFalse{open[device].id, {now_}}};
    } else if (event == 4 && !in_flight.empty()) {
      if (in_flight[0].record.open) entry.changes = {change::Settle{"r", in_flight[0].position, true}};
      in_flight.clear();
    } else if (event == 5) {
      std::ranges::for_each(in_flight, take);
      if (!in_flight.empty()) Do(change::Settle{"r", in_flight.back().position});
      if (!in_flight.empty()) twin.Apply({now_, 0, {change::Settle{"r", in_flight.back().position}}});
      in_flight = backlog().First(ReceiverBacklog::kMostInFlight);
    } else if (const auto was = open.extract(device)) {
      entry.changes = {change::Record{Ending(was.mapped(), step)}};
    } else {
      entry.changes = {change::Record{open[device] = Opening(absl::StrCat(step), device, step)}};
    }
    for (uint64_t times = 1 + draw(2); times > 0; --times) {
      book_.Apply(entry);
      twin.Apply(entry);
    }
    ASSERT_LE(book_.Status(now_).stored, 20);
    ASSERT_LE(backlog().size(), 2 * ReceiverBacklog::kMostInFlight + 3 * 20);
    if (step % 500 == 499) {
      ASSERT_EQ(BytesOf(twin), BytesOf(book_));
    }
  }
  Reconcile({});
  const ReceiverStatus status = book_.Status(now_).receivers.at(0);
  EXPECT_EQ(status.delivered, taken);
  EXPECT_GT(status.lost, 0);
  std::ranges::for_each(backlog().First(SIZE_MAX), take);
  EXPECT_THAT(told, testing::Each(testing::Pair(testing::_, false)));
  EXPECT_GT(told.size(), 1000);
}

}  // namespace
}  // namespace tidemill
