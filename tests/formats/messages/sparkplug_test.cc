#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <map>

#include "base/random.h"
#include "base/utf8.h"
#include "formats/messages/decoder_session.h"
#include "formats/messages/message_decoder.h"
#include "formats/sparkplug/address.h"
#include "formats/sparkplug/payload.h"
#include "formats/text/json_text.h"
#include "sparkplug_messages.h"

namespace tidemill::spb {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::SizeIs;
using testing::UnorderedElementsAre;
using Shown = std::vector<std::string>;

class Sparkplug : public testing::Test, public SessionRecords {
 protected:
  void SetUp() override { Restart(); }
  void Put(std::string_view key, std::string_view value) override { stored_[std::string(key)] = value; }
  void Delete(std::string_view key) override { stored_.erase(std::string(key)); }

  void Restart(size_t most_bytes = 1 << 20) {
    decoder_ = MakeDecoder(schema_, source_);
    for (const auto& [key, value] : stored_) EXPECT_TRUE(session().Load(key, value));
    session().KeepIn(*this, most_bytes);
  }
  DecoderSession& session() { return *decoder_->session(); }

  // A line for each sample: "device @milliseconds values...", with ? for a missing value and x for one that has ended.
  static Shown Show(const Reusable<Sample>& samples) {
    Shown lines;
    for (const Sample& sample : samples) {
      std::string line = sample.device;
      if (sample.time != kNoTime) absl::StrAppend(&line, " @", sample.time / kMillisecond);
      for (const double value : sample.values) {
        line += value == kUnavailable ? " x" : std::isnan(value) ? " ?" : " ";
        if (std::isfinite(value)) AppendJsonNumber(value, line);
      }
      for (const std::string& category : sample.categories) line += " " + category;
      lines.push_back(sample.problem.empty() ? line : sample.problem);
    }
    return lines;
  }

  Shown Send(const std::string& end, const std::string& payload) {
    Reusable<Sample> samples;
    decoder_->Decode({.name = "spBv1.0/g/" + end}, payload, samples);
    return Show(samples);
  }
  Shown Data(uint64_t time, std::initializer_list<std::string> metrics) {
    return Send("DDATA/n/d", Packet(time, seq_++ % 256, metrics));
  }

  // Of the node n and its device d, whose a and b are 1 and 2, with those aliases.
  Shown Births(uint64_t time = 1000, uint64_t bd_seq = 7) {
    Send("NBIRTH/n", Packet(time, 0, {BdSeq(bd_seq)}));
    seq_ = 2;
    return Send("DBIRTH/n/d", Packet(time, 1,
                                     {Named("a") + Alias(1) + Type(2) + At(5) + Int(1),
                                      Named("b") + Alias(2) + Type(2) + Int(2), Named("c") + Alias(3) + Int(3)}));
  }

  Schema schema_{.model = "m", .inputs = {"a", "b"}, .targets = {"a"}};
  SourceOptions source_{.format = &kSparkplugFormat};
  std::map<std::string, std::string> stored_;
  std::unique_ptr<MessageDecoder> decoder_;
  int seq_ = 0;
};

TEST_F(Sparkplug, DataByExceptionGivesWholeSamples) {
  EXPECT_THAT(Births(), ElementsAre("g/n/d @1000 1 2"));
  EXPECT_THAT(Data(2000, {Alias(2) + Int(5)}), ElementsAre("g/n/d @2000 1 5"));
  EXPECT_THAT(Data(3000, {Named("a") + Int(65535)}), ElementsAre("g/n/d @3000 -1 5"));
  EXPECT_THAT(Data(4000, {Alias(3) + Int(9), Named("other") + Int(1)}), IsEmpty());
  EXPECT_THAT(Send("DCMD/n/d", Packet(5000, 0, {Named("a") + Int(9)})), IsEmpty());
  EXPECT_THAT(Send("NCMD/n", "?"), IsEmpty());
  EXPECT_TRUE(sparkplug::Address::Parse("spBv1.0/STATE/host"));
  EXPECT_EQ(session().gaps(), 0);

  source_.uncarried = {"a"};
  Restart();
  EXPECT_THAT(Data(6000, {Alias(2) + Int(6)}), ElementsAre("g/n/d @6000 ? 6"));
}

TEST_F(Sparkplug, ReadsEachTypeAsSendersWriteIt) {
  const std::pair<std::string, std::string> cases[] = {{Type(1) + Int(0xfe), "-2"},
                                                       {Type(1) + Int(0xfffffffe), "-2"},
                                                       {Type(1) + Int(-2), "-2"},
                                                       {Type(1) + Int(127), "127"},
                                                       {Type(2) + Int(0x8000), "-32768"},
                                                       {Type(2) + Int(0xffff8000), "-32768"},
                                                       {Type(2) + Int(200), "200"},
                                                       {Type(3) + Int(0xfffffffe), "-2"},
                                                       {Type(3) + Long(0xfffffffe), "-2"},
                                                       {Type(4) + Long(-2), "-2"},
                                                       {Type(4) + Long(0xfffffffe), "4294967294"},
                                                       {Type(5) + Int(0xfe), "254"},
                                                       {Type(5) + Int(0xfffffffe), "254"},
                                                       {Type(6) + Int(0xfffe), "65534"},
                                                       {Type(7) + Int(0xfffffffe), "4294967294"},
                                                       {Type(7) + Int(-2), "4294967294"},
                                                       {Type(7) + Long(0xfffffffe), "4294967294"},
                                                       {Type(9) + Float(21.3F), "21.3"},
                                                       {Type(10) + Double(-0.125), "-0.125"},
                                                       {Type(11) + WireNumber(14, 1), "1"},
                                                       {Type(11) + WireNumber(14, 0), "0"},
                                                       {Type(12) + Text(" 4.5 "), "4.5"},
                                                       {Type(13) + Long(1770792000123), "1770792000123"},
                                                       {Float(NAN), "x"},
                                                       {Text("fault"), "x"},
                                                       {Null(), "x"},
                                                       {Int(0) + Quality(0), "x"},
                                                       {Int(4) + Quality(500), "x"},
                                                       {Quality(0x80000203), "x"},
                                                       {Int(4) + Quality(192), "4"}};
  for (const auto& [metric, value] : cases)
    EXPECT_THAT(Data(0, {Named("a") + metric}), ElementsAre("g/n/d " + value + " ?"));

  Reusable<Sample> samples;
  decoder_->Decode({.name = "spBv1.0/g/NDATA/o"}, Metrics({Named("a") + Type(8) + Long(1ULL << 63)}), samples);
  EXPECT_EQ(samples[0].values.at(0), 0x1p63);
  EXPECT_THAT(Data(0, {Named("a") + Int(0xfffffffe)}), ElementsAre(HasSubstr("whether \"a\" is signed")));
  EXPECT_THAT(Data(0, {Named("a") + WireBytes(16, "12")}), ElementsAre(HasSubstr("is an array")));
}

TEST_F(Sparkplug, AValueThatHasEndedStaysSoUntilTheNext) {
  Births();
  EXPECT_THAT(Data(2000, {Alias(1) + Null()}), ElementsAre("g/n/d @2000 x 2"));
  EXPECT_THAT(Data(3000, {Alias(2) + Int(3)}), ElementsAre("g/n/d @3000 x 3"));
  EXPECT_THAT(Data(4000, {Alias(1) + Int(4)}), ElementsAre("g/n/d @4000 4 3"));
}

TEST_F(Sparkplug, MetricsHaveTheirOwnTimes) {
  Births();
  EXPECT_THAT(Data(9000, {Alias(1) + At(3000) + Int(4), Alias(1) + At(2000) + Int(3), Alias(2) + At(3002) + Int(5)}),
              ElementsAre("g/n/d @2000 3 2", "g/n/d @3002 4 5"));
  EXPECT_THAT(Data(9100, {Alias(1) + At(4000) + Int(6), Alias(1) + At(4010) + Int(7), Alias(2) + At(4010) + Int(8)}),
              ElementsAre("g/n/d @4000 6 5", "g/n/d @4010 7 8"));
  // From before the last sample, yet current.
  EXPECT_THAT(Data(9200, {Alias(2) + At(3500) + Int(9)}), ElementsAre("g/n/d @9200 7 9"));
  // A clock that was set back is left to the model.
  EXPECT_THAT(Data(500, {Alias(2) + At(400) + Int(1)}), ElementsAre("g/n/d @400 7 1"));
  EXPECT_THAT(Data(1770792000123456, {Alias(2) + Int(1)}), ElementsAre(HasSubstr("not in milliseconds")));
}

TEST_F(Sparkplug, HistoryIsLearntInOrderAndIsNeverCurrent) {
  Births();
  EXPECT_THAT(Data(9000, {Alias(1) + At(900) + Historical() + Int(7)}), ElementsAre(HasSubstr("is not after")));
  EXPECT_THAT(Data(9001, {Alias(1) + Historical() + Int(7)}), ElementsAre(HasSubstr("has no timestamp")));
  EXPECT_THAT(Data(9002, {Alias(2) + At(3000) + Historical() + Int(9), Alias(1) + At(2000) + Historical() + Int(8)}),
              ElementsAre("g/n/d @2000 8 2", "g/n/d @3000 8 9"));
  EXPECT_THAT(Data(9003, {Alias(2) + Int(4)}), ElementsAre("g/n/d @9003 1 4"));
}

TEST_F(Sparkplug, ADeathEndsItsOwnSessionOnly) {
  Births();
  Send("DBIRTH/n/e", Packet(1000, 2, {Named("a") + Alias(1) + Int(1)}));
  Send("DBIRTH/n/f", Packet(1000, 3, {Named("a") + Alias(1) + Int(1)}));
  Send("DBIRTH/n/foreign", Packet(1000, 4, {Named("z") + Int(1)}));
  EXPECT_THAT(Send("DDEATH/n/f", Packet(2000, 5)), ElementsAre("g/n/f @2000 x x"));
  Restart();
  EXPECT_THAT(Send("NDEATH/n", Metrics({BdSeq(6)})), IsEmpty());
  EXPECT_THAT(Send("NDEATH/n", WireNumber(1, 999) + Metrics({BdSeq(7)})),
              UnorderedElementsAre("g/n/d x x", "g/n/e x x"));
  // The next session's birth was missed, and its aliases may be others.
  seq_ = 2;
  EXPECT_THAT(Data(5000, {Alias(1) + Int(5)}), ElementsAre(HasSubstr("set rebirth = true")));
}

TEST_F(Sparkplug, ANodeWithOneBdSeqForAllSessionsDiesEachTimeAndOutlivesAStaleWill) {
  for (const uint64_t time : {1000, 2000}) {
    Births(time, 0);
    EXPECT_THAT(Send("NDEATH/n", Metrics({BdSeq(0)})), ElementsAre("g/n/d x x"));
  }
  EXPECT_THAT(Data(3000, {Alias(1) + Int(5)}), ElementsAre("g/n/d @3000 5 2"));
}

TEST_F(Sparkplug, WhatDoesNotFitABatchIsHandedOnOrNamed) {
  schema_.max_batch = 2;
  Restart();
  Births();
  EXPECT_THAT(Data(9000, {Alias(1) + At(2000) + Int(3), Alias(1) + At(3000) + Int(4), Alias(1) + At(4000) + Int(5)}),
              ElementsAre("g/n/d @2000 3 2", HasSubstr("has 3 readings")));
  for (const std::string device : {"e", "f"}) Send("DBIRTH/n/" + device, Packet(1000, seq_++, {Named("a") + Int(1)}));
  EXPECT_THAT(Send("NDEATH/n", ""), SizeIs(2));
  Reusable<Sample> rest;
  EXPECT_TRUE(session().More(rest));
  EXPECT_FALSE(session().More(rest));
  EXPECT_THAT(Show(rest), ElementsAre("g/n/d x x"));
}

TEST_F(Sparkplug, ABirthThatIsReplacedOrUnreadableVoidsItsAliases) {
  Births();
  Send("DBIRTH/n/d", Packet(2000, seq_++, {Named("b") + Alias(1) + Int(3), Named("a") + Alias(9) + Int(4)}));
  EXPECT_THAT(Data(3000, {Alias(1) + Int(5), Alias(2) + Int(6)}),
              ElementsAre("g/n/d @3000 4 5", HasSubstr("the alias 2")));
  EXPECT_THAT(Send("DBIRTH/n/d", "\x12\x7f"), ElementsAre(HasSubstr("cut short")));
  EXPECT_THAT(Data(4000, {Alias(1) + Int(5)}), ElementsAre(HasSubstr("the alias 1")));
  Births(5000);
  Send("NBIRTH/n", Packet(6000, 0));
  EXPECT_THAT(Data(7000, {Alias(1) + Int(5)}), ElementsAre(HasSubstr("the alias 1")));
}

TEST_F(Sparkplug, CountsGapsAcrossTheWrapAndOtherDevices) {
  source_.topic = "spBv1.0/g/+/+/d";
  Restart();
  EXPECT_EQ(session().topic(), "spBv1.0/g/+/+/#");
  Births();
  for (int i = 0; i < 300; ++i) {
    EXPECT_THAT(Send("DDATA/n/e", Packet(2000 + i, seq_++ % 256, {Named("a") + Int(1)})), IsEmpty());
    EXPECT_THAT(Data(2000 + i, {Alias(1) + Int(1)}), SizeIs(1));
  }
  EXPECT_EQ(session().gaps(), 0);
  ++seq_;
  EXPECT_THAT(Data(9000, {Alias(1) + Int(5)}), ElementsAre("g/n/d @9000 5 2"));
  EXPECT_EQ(session().gaps(), 1);
  EXPECT_FALSE(session().TakeRequest(kDay));
  EXPECT_THAT(Send("NDEATH/n", Metrics({BdSeq(99)})), ElementsAre("g/n/d x x"));
}

TEST_F(Sparkplug, AsksForBirthsAtALimitedRate) {
  source_.rebirth = true;
  Restart();
  const auto asks = [&](const std::string& node, Nanos now) {
    Send("NDATA/" + node, Metrics({Alias(1) + Int(1)}));
    return session().TakeRequest(kDay + now).value_or(DecoderSession::Request()).topic;
  };
  EXPECT_EQ(asks("o", 0), "spBv1.0/g/NCMD/o");
  EXPECT_EQ(asks("o", 59 * kSecond), "");
  EXPECT_EQ(asks("o", 60 * kSecond), "spBv1.0/g/NCMD/o");
  int asked = 0;
  for (int node = 0; node < 100; ++node) asked += !asks(absl::StrCat(node), kDay).empty();
  EXPECT_EQ(asked, 20);

  Births();
  Data(2000, {Alias(1) + Int(1)});
  EXPECT_FALSE(session().TakeRequest(3 * kDay));
  ++seq_;
  Data(3000, {Alias(1) + Int(1)});
  EXPECT_TRUE(session().TakeRequest(3 * kDay));
}

TEST_F(Sparkplug, MessagesThatComeAgainAfterACrashChangeNothing) {
  const auto traffic = [&] {
    Shown all = Births(1000, 0);
    for (const Shown& more : {Data(2000, {Alias(1) + Int(3)}), Send("NDEATH/n", Metrics({BdSeq(0)})), Births(3000, 0),
                              Data(4000, {Alias(2) + Int(4)})})
      all.insert(all.end(), more.begin(), more.end());
    return all;
  };
  EXPECT_THAT(traffic(), SizeIs(5));
  const auto before = std::exchange(stored_, {});
  session().PutAll();
  EXPECT_EQ(stored_, before);
  schema_.inputs = {"c", "b", "a"};
  Restart();
  EXPECT_THAT(traffic(), IsEmpty());
  EXPECT_THAT(Data(5000, {Alias(3) + Int(5)}), ElementsAre("g/n/d @5000 5 4 1"));
  EXPECT_EQ(session().gaps(), 0);
}

TEST_F(Sparkplug, ForgetsTheQuietestNodesWhenMemoryIsShort) {
  Restart(20'000);
  Births();
  for (int node = 0; node < 500; ++node) {
    Send(absl::StrCat("NBIRTH/", node), Metrics({Named("a") + Alias(1) + Int(1)}));
    ASSERT_THAT(Data(0, {Alias(1) + Int(5)}), ElementsAre("g/n/d 5 2"));
  }
  EXPECT_LT(stored_.size(), 200);
  EXPECT_THAT(Send("NDATA/0", Metrics({Alias(1) + Int(1)})), ElementsAre(HasSubstr("no birth")));
}

TEST_F(Sparkplug, ReadsTemplatesMembersAndCategories) {
  schema_.categories = {"mode"};
  source_.fields = {{"a", "Line/Motor/Speed"}, {"b", "Line/Motor/Bearing/Heat"}};
  source_.topic = "spBv1.0/g/+/{device}";
  Restart();
  const std::string birth = Packet(
      1000, 0,
      {BdSeq(0), Named("Node Control/Rebirth") + Type(11), Named("mode") + Type(12) + Text("auto"),
       Named("Kind") + WireBytes(18, Metrics({Named("Speed") + Type(2) + Int(0)}) + WireNumber(5, 1)),
       Members({Named("Speed") + Type(2) + Int(1), Named("Bearing") + Members({Named("Heat") + Type(9) + Float(2)})}) +
           Named("Line/Motor") + Alias(4)});
  EXPECT_THAT(Send("NBIRTH/n", birth), ElementsAre("n @1000 1 2 auto"));
  EXPECT_THAT(Send("NDATA/n", Packet(3000, 1, {Members({Named("Speed") + Int(0xffff)}) + Alias(4) + At(2000)})),
              ElementsAre("n @2000 -1 2 auto"));
  EXPECT_THAT(sparkplug::NumericMetrics(birth).value(), ElementsAre("Line/Motor/Speed", "Line/Motor/Bearing/Heat"));

  std::string deep = Named("a");
  for (int depth = 0; depth < 20; ++depth) deep = Members({deep});
  EXPECT_THAT(Send("NDATA/n", Metrics({deep})), ElementsAre(HasSubstr("deep")));
}

TEST_F(Sparkplug, DamageGivesValidTextAndSpoilsNoLaterBirth) {
  schema_.categories = {"mode"};
  Restart();
  const std::string good = Packet(1000, 1,
                                  {Named("a") + Alias(1) + Type(1) + At(900) + Quality(192) + Int(1),
                                   Named("mode") + Text("é"), Named("t") + Members({Named("b") + Double(1)})});
  const std::string ends[] = {"NBIRTH/n", "DBIRTH/n/d", "DDATA/n/d", "DDEATH/n/d", "NDEATH/n", "DDATA/n/\xc3"};
  Random random(1);
  for (int round = 0; round < 3000; ++round) {
    std::string damaged = good;
    damaged.replace(random.Below(good.size()), random.Below(3), random.Below(3), static_cast<char>(random.Below(256)));
    for (const std::string& line : Send(ends[random.Below(6)], damaged)) ASSERT_TRUE(IsUtf8(line));
  }
  Restart();
  EXPECT_THAT(Births(77'000), ElementsAre("g/n/d @77000 1 2 "));
}

TEST(SparkplugTopics, AreWidenedToWholeNodes) {
  for (const auto& [wanted, subscribed] : {std::pair{"spBv1.0/#", "spBv1.0/+/+/+/#"},
                                           {"site/spBv1.0/g/#", "site/spBv1.0/g/+/+/#"},
                                           {"spBv1.0/g/+/n/{device}", "spBv1.0/g/+/n/#"},
                                           {"spBv1.0/g/+/{device...}", "spBv1.0/g/+/+/#"}})
    EXPECT_EQ(sparkplug::WholeNodes(wanted).value(), subscribed);
  for (const char* wrong : {"#", "plant/#", "spBv1.0/g", "spBv1.0/g/DDATA/#", "spBv1.0/{device...}",
                            "spBv1.0/g/+/n/d/x", "$share/s/spBv1.0/#"})
    EXPECT_FALSE(sparkplug::WholeNodes(wrong).ok()) << wrong;
}

}  // namespace
}  // namespace tidemill::spb
