#include "cluster/nats/replies.h"

#include <gtest/gtest.h>

namespace tidemill::cluster {
namespace {

TEST(Replies, OnlyAnAcknowledgementConfirmsAPublication) {
  EXPECT_TRUE(ConfirmsStored(R"({"stream":"in", "seq":7})"));
  EXPECT_TRUE(ConfirmsStored(R"({"stream":"in", "seq":7,"duplicate": true})"));
  EXPECT_TRUE(ConfirmsStored(R"({"seq":7,"more":{"error":null}})"));
  for (const char* reply : {R"({"error":{"code":503,"description":"full"},"stream":"in","seq":0})",
                            R"({"error" : {"code":503}, "seq":7})", "{}", "[7]", "-ERR", ""}) {
    EXPECT_FALSE(ConfirmsStored(reply)) << reply;
  }
}

TEST(Replies, TheSequenceIsTheMessagesOwn) {
  EXPECT_EQ(SequenceOfMessage(R"({"seq":1,"message":{"subject":"a.\"seq\":2", "seq" : 9007199254740993}})"),
            9007199254740993U);
  for (const char* reply :
       {R"({"error":{"code":404,"seq":3}})", R"({"message":{"seq":-1}})", R"({"message":{"seq":"3"}})", ""}) {
    EXPECT_EQ(SequenceOfMessage(reply), 0U) << reply;
  }
}

TEST(Replies, OneThatIsCutShortSaysNothing) {
  constexpr std::string_view kReply = R"({"seq":12,"message":{"seq":34}})";
  ASSERT_EQ(SequenceOfMessage(kReply), 34U);
  for (size_t size = 0; size < kReply.size(); ++size) {
    EXPECT_FALSE(ConfirmsStored(kReply.substr(0, size))) << size;
    EXPECT_EQ(SequenceOfMessage(kReply.substr(0, size)), 0U) << size;
  }
}

}  // namespace
}  // namespace tidemill::cluster
