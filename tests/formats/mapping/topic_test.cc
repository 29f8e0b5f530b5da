#include "formats/mapping/topic.h"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>

#include "formats/text/text.h"

namespace tidemill {
namespace {

TopicPattern Pattern(std::string_view text) { return TopicPattern::Parse(text).value(); }

std::string Render(std::string_view text, std::string_view device) {
  std::string topic = "stale";
  TopicTemplate::Parse(text).value().Render(device, topic);
  return topic;
}

bool CanMatch(std::string_view written, std::string_view read) {
  return TopicTemplate::Parse(written).value().CanMatch(Pattern(read));
}

TEST(TopicPattern, FindsTheDevice) {
  EXPECT_EQ(Pattern("plant/+/{device}/data").filter(), "plant/+/+/data");
  EXPECT_EQ(Pattern("plant/+/{device}/data").Match("plant/a/b7/data"), "b7");
  EXPECT_EQ(Pattern("z/{device...}").filter(), "z/+/#");
  EXPECT_EQ(Pattern("z/{device...}").Match("z/barn/south wall"), "barn/south wall");
  EXPECT_EQ(Pattern("{device}/#").Match("b7"), "b7");
  EXPECT_EQ(Pattern("a/+").Match("a/"), "");
  EXPECT_EQ(Pattern("$share/g/in/{device}").filter(), "$share/g/in/+");
  EXPECT_EQ(Pattern("$share/g/in/{device}").Match("in/b7"), "b7");
}

TEST(TopicPattern, JoinsSeveralLevels) {
  const TopicPattern pattern = Pattern("s/{device}/{field}/x/{device}/{field}");
  EXPECT_EQ(pattern.filter(), "s/+/+/x/+/+");
  EXPECT_EQ(pattern.Match("s/11/dc/x/0/power"), "11/0");
  EXPECT_EQ(pattern.FieldOf("s/11/dc/x/0/power"), "dc/power");
  EXPECT_EQ(pattern.Match("s//dc/x/0/power"), "/0");
  EXPECT_FALSE(pattern.Match("s/11/dc/x/0"));
  EXPECT_EQ(Pattern("{device}/z/{device...}").Match("site/z/barn/wall"), "site/barn/wall");
}

TEST(TopicPattern, MatchesNothingElse) {
  for (const char* topic : {"in", "in/a/b", "on/a", "/in/a"})
    EXPECT_FALSE(Pattern("in/{device}").Match(topic)) << topic;
  EXPECT_FALSE(Pattern("z/{device...}").Match("z"));
  EXPECT_FALSE(Pattern("#").Match("$SYS/load"));
  EXPECT_TRUE(Pattern("$SYS/#").Match("$SYS/load"));
}

TEST(Topics, MalformedOnesAreRefused) {
  for (const char* text :
       {"", "a/#/b", "a+", "a/x{device}", "{device...}/a", "{name}", "a\n", "\xff", "$share/g", "$share/+/a"}) {
    EXPECT_FALSE(TopicPattern::Parse(text).ok()) << text;
  }
  for (const char* text : {"", "a/+", "a/#", "{device}/{device}", "{model}", "a\t"}) {
    EXPECT_FALSE(TopicTemplate::Parse(text).ok()) << text;
  }
  EXPECT_FALSE(TopicTemplate::Parse(std::string(200, '/')).ok());
}

TEST(TopicTemplate, EncodesOnlyWhatItMust) {
  EXPECT_EQ(Render("out/{device}/x", "Süd wand"), "out/Süd wand/x");
  EXPECT_EQ(Render("{device}", "$a/+#%$"), "%24a%2F%2B%23%25$");
  EXPECT_EQ(Render("{device}", std::string("a\0\x7f\xc2\x85\xef\xbf\xbf\xff", 9)), "a%00%7F%C2%85%EF%BF%BF%FF");
  EXPECT_EQ(Render("{device}", ""), "default");
  EXPECT_EQ(Render("alerts", "b7"), "alerts");
}

TEST(TopicTemplate, AnyNameStaysInItsLevelAndKeepsItsOwnTopic) {
  EXPECT_TRUE(rc::check([](const std::string& device, const std::string& other) {
    const std::string topic = Render("{device}", device);
    RC_ASSERT(!topic.empty() && topic.front() != '$' && IsUtf8(topic));
    RC_ASSERT(
        std::ranges::none_of(topic, [](unsigned char c) { return c < 0x20 || c == '/' || c == '+' || c == '#'; }));
    RC_ASSERT(device == other || topic != Render("{device}", other));
    RC_PRE(topic.find_first_of("{}") == std::string::npos);
    RC_ASSERT(CanMatch("o/a{device}z/x", Render("o/a{device}z/x", device)));
  }));
}

TEST(TopicTemplate, KnowsWhatCanComeBack) {
  EXPECT_TRUE(CanMatch("plant/{device}/out", "plant/#"));
  EXPECT_TRUE(CanMatch("{device}/data", "in/{device}"));  // a device called "in"
  EXPECT_TRUE(CanMatch("a/{device}", "a/b%2Fc"));
  EXPECT_TRUE(CanMatch("a/{device}", "a/+/#"));
  EXPECT_TRUE(CanMatch("a/{device}", "$share/g/a/+"));
  EXPECT_FALSE(CanMatch("out/{device}", "in/{device}"));
  EXPECT_FALSE(CanMatch("a/{device}", "a/+/data"));
  EXPECT_FALSE(CanMatch("a/{device}", "a/100%"));
  EXPECT_FALSE(CanMatch("a/x-{device}", "a/x-"));
  EXPECT_FALSE(CanMatch("{device}/a", "$SYS/a"));
  EXPECT_FALSE(CanMatch("$out/{device}", "#"));
}

// The levels are so short that the names below include every one that could match.
TEST(TopicTemplate, CanMatchAgreesWithTryingEveryName) {
  const std::vector<std::string> names = {"a", "b", "ab", "ba", "aba", "$", "/", "default"};
  const std::vector<std::string> written = {"a", "$", "", "{device}", "a{device}", "{device}a", "a{device}a"};
  const std::vector<std::string> read = {"a", "ab", "aba", "$", "%24", "%2F", "%2f", "", "+", "#", "{device...}"};
  const auto topics = [](const std::vector<std::string>& levels) {
    std::vector<std::string> all = levels;
    for (const auto& first : levels) {
      for (const auto& second : levels) all.push_back(std::string(first).append("/").append(second));
    }
    return all;
  };
  int matches = 0;
  for (const std::string& out : topics(written)) {
    for (const std::string& in : topics(read)) {
      if (!TopicTemplate::Parse(out).ok() || !TopicPattern::Parse(in).ok()) continue;
      const TopicPattern pattern = Pattern(in);
      const bool some = std::ranges::any_of(names, [&](auto& name) { return !!pattern.Match(Render(out, name)); });
      ASSERT_EQ(CanMatch(out, in), some) << out << " against " << in;
      matches += some;
    }
  }
  EXPECT_GT(matches, 100);
}

}  // namespace
}  // namespace tidemill
