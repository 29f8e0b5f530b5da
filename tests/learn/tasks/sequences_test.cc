#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>

#include <algorithm>

#include "base/random.h"
#include "base/status.h"
#include "learn/features/sequence_scale.h"
#include "learn/features/vocabulary.h"
#include "learn/features/words.h"
#include "tests/learn/hooked_backend.h"
#include "tests/learn/streams.h"

namespace tidemill {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::vector<std::string> WordsOf(std::string_view text) {
  std::vector<std::string> words;
  ForEachWord(text, [&](std::string_view word) { words.emplace_back(word); });
  return words;
}

// Of the last fifth.
double SequenceAccuracy(std::span<const Sample> samples, std::span<const Result> results) {
  double right = 0, count = 0;
  for (size_t i = samples.size() * 4 / 5; i < samples.size(); ++i) {
    if (samples[i].label.empty()) continue;
    count += 1;
    right += std::abs(results[i].values.back() - samples[i].label[0]) < 0.5 ? 1 : 0;
  }
  return right / count;
}

std::vector<double> AnswerTo(Learner& learner, const Sample& sample) {
  return learner.Predict("q", {&sample, 1}).value().values;
}

TEST(Words, AreFoldedAndCutAtAnythingElse) {
  EXPECT_THAT(WordsOf("Pump_7 WON'T start: 'ÜBERLAST' — it’s err=42\n"),
              ElementsAre("pump_7", "won't", "start", "überlast", "it's", "err", "42"));
  EXPECT_THAT(WordsOf("नमस्ते ok👍❤️!"), ElementsAre("नमस्ते", "ok", "👍", "❤"));
  EXPECT_THAT(WordsOf(std::string(" ,\0'' ", 6)), ElementsAre());
  EXPECT_THAT(WordsOf(std::string(9000, 'a') + " b"), ElementsAre(testing::SizeIs(testing::Le(256)), "b"));
}

TEST(Vocabulary, KeepsWordsInUseAmidAFloodOfNewOnes) {
  Vocabulary vocabulary(50);
  const int32_t kept = vocabulary.Add("kept");
  for (int i = 0; i < 5000; ++i) {
    if (i % 20 == 0) vocabulary.Use(kept);
    const std::string word = absl::StrCat("id", i);
    ASSERT_EQ(vocabulary.word(vocabulary.Add(word)), word);
    ASSERT_EQ(vocabulary.Find("kept"), kept);
  }
  EXPECT_EQ(vocabulary.size(), 50);
  EXPECT_EQ(vocabulary.Find("id7"), Vocabulary::kUnknown);
}

TEST(Vocabulary, GivesUpNoWordInUseWhileAnUnusedOneStays) {
  Vocabulary vocabulary(201);
  for (int i = 0; i < 100; ++i) {
    const int32_t row = vocabulary.Add(absl::StrCat("w", i));
    for (int use = 0; use < 12; ++use) vocabulary.Use(row);
  }
  for (int i = 0; i < 150; ++i) vocabulary.Add(absl::StrCat("id", i));
  for (int i = 0; i < 100; ++i) EXPECT_EQ(vocabulary.Find(absl::StrCat("w", i)), i + 1);
  EXPECT_NE(vocabulary.Find("id149"), Vocabulary::kUnknown);
}

TEST(Vocabulary, OfNoRowsIsStoredByAModelThatNeedsNone) {
  LearnerOptions options = ForecastOptions();
  options.network.vocabulary = 0;
  EXPECT_TRUE(Restored(SnapshotOf(*Make(options)), options, options).ok());
}

TEST(SequenceScale, RecoversFromGarbageAtTheStartAndIgnoresItLater) {
  SequenceScale scale(1);
  const std::vector<int32_t> steps = {0, 1};
  const auto learn = [&](double a, double b) { scale.Learn(std::vector{a, b}, steps); };
  learn(1e25, 0);
  for (int i = 0; i < 1000; ++i) learn(9e7 - 0.05, 9e7 + 0.05);
  EXPECT_NEAR(scale.spreads()[0], 0.05, 1e-3);
  learn(1e25, 0);
  EXPECT_NEAR(scale.means()[0], 9e7, 0.01);
  EXPECT_NEAR(scale.spreads()[0], 0.05, 0.01);
}

struct SequenceCase {
  TaskKind task;
  const char* reads;
};

class EverySequenceModel : public testing::TestWithParam<SequenceCase> {
 protected:
  static LearnerOptions Options() {
    LearnerOptions options = SequenceOptions(GetParam().task, GetParam().reads);
    options.network.dense = {8};
    options.network.bidirectional = true;
    options.training.rehearsal_buffer = 50;
    if (options.schema.task == TaskKind::kNextToken) options.top_k = 2;
    return options;
  }
};

TEST_P(EverySequenceModel, AnswersAlikeHoweverBatchesAreCutAndWhateverIsAsked) {
  const LearnerOptions options = Options();
  const auto samples = Sequences(options.schema, 300);
  const auto learner = Learner::Create(options, std::make_unique<HookedBackend>(BackendOptionsFor(options), true));
  std::vector<Result> results(samples.size());
  Reusable<Result> asked;
  Random random(1);
  for (size_t i = 0; i < samples.size(); ++i) {
    ASSERT_TRUE(learner->Feed(samples[i], results[i]).ok());
    const uint32_t action = random.Below(8);
    ASSERT_TRUE(action != 0 || learner->Flush().ok());
    ASSERT_TRUE(action != 1 || learner->PredictBatch(Sequences(options.schema, 3, i), 0, asked).ok());
    ASSERT_TRUE(action != 2 || learner->Predict("new", Sequences(options.schema, 2, i)).ok());
  }
  ASSERT_TRUE(learner->Drain().ok());
  EXPECT_EQ(Exactly(results), Exactly(Replay(options, samples)));
}

TEST_P(EverySequenceModel, GoesOnExactlyFromASnapshotThatWasWrittenWhileItLearnt) {
  LearnerOptions options = Options();
  if (!options.schema.text.empty()) options.network.vocabulary = 5;  // so that words change rows meanwhile
  const auto learner = Learner::Create(options, std::make_unique<HookedBackend>(BackendOptionsFor(options), true));
  FeedAll(*learner, Sequences(options.schema, 150));
  ASSERT_TRUE(learner->BeginSnapshot().ok());
  const auto later = Sequences(options.schema, 150, 1);
  std::vector<Result> results(later.size());
  std::vector<std::string> pieces;
  bool more = true;
  for (size_t i = 0; i < later.size(); ++i) {
    ASSERT_TRUE(learner->Feed(later[i], results[i]).ok());
    if (more && i % 10 == 9) more = learner->ContinueSnapshot(200, pieces.emplace_back()).value();
  }
  while (more) more = learner->ContinueSnapshot(200, pieces.emplace_back()).value();
  ASSERT_TRUE(learner->Drain().ok());
  const auto restored = Restored(pieces, options, options).value();
  EXPECT_EQ(Exactly(FeedAll(*restored, later)), Exactly(results));
  EXPECT_EQ(FeedAll(*restored, Sequences(options.schema, 1))[0].outcome, Outcome::kDuplicate);
}

TEST_P(EverySequenceModel, AnswersAlikeAfterAnExportAndAnImport) {
  LearnerOptions options = Options();
  options.blend = false;
  const auto learner = Make(options), other = Make(options);
  FeedAll(*learner, Sequences(options.schema, 200));
  ASSERT_EQ(other->Import(learner->Export().value()), absl::OkStatus());
  const auto imported = Restored(SnapshotOf(*other), options, options).value();
  Reusable<Result> ours, theirs;
  const auto asked = Sequences(options.schema, 5, 9);
  ASSERT_TRUE(learner->PredictBatch(asked, 3, ours).ok() && imported->PredictBatch(asked, 3, theirs).ok());
  for (size_t i = 0; i < asked.size(); ++i) {
    EXPECT_EQ(theirs[i].values, ours[i].values);
    ASSERT_EQ(theirs[i].next_tokens.size(), options.top_k > 0 ? 3 : 0);
    for (size_t k = 0; k < theirs[i].next_tokens.size(); ++k) {
      EXPECT_EQ(theirs[i].next_tokens[k].word, ours[i].next_tokens[k].word);
      EXPECT_NEAR(theirs[i].next_tokens[k].probability, ours[i].next_tokens[k].probability, 1e-5);
    }
  }
}

TEST_P(EverySequenceModel, TrainsOnABatchAfterAnsweringIt) {
  const LearnerOptions options = Options();
  auto batch = Sequences(options.schema, 7);
  const auto learner = Make(options);
  Reusable<Result> before, during;
  std::vector<double> losses;
  for (int i = 0; i < 60; ++i) {
    ASSERT_TRUE(learner->PredictBatch(batch, 0, before).ok());
    losses.push_back(learner->TrainBatch(batch, during).value());
    for (size_t j = 0; j < batch.size(); ++j) ASSERT_EQ(during[j].values, before[j].values);
  }
  EXPECT_LT(losses.back(), 0.95 * losses[1]);
  batch[3].problem = "torn";
  EXPECT_EQ(Message(learner->TrainBatch(batch, during).status()), "sample 4 of the batch: torn");
  const LearnerStats stats = StatsOf(*learner);
  EXPECT_THAT(stats.samples, ElementsAre(420, 0, 0, 7, 0));
  EXPECT_EQ(stats.steps, 60);
  EXPECT_EQ(stats.devices, 0);
}

INSTANTIATE_TEST_SUITE_P(
    Sequences, EverySequenceModel,
    testing::Values(SequenceCase{TaskKind::kClassify, "text"}, SequenceCase{TaskKind::kClassify, "tokens"},
                    SequenceCase{TaskKind::kRegress, "values"}, SequenceCase{TaskKind::kNextToken, "text"},
                    SequenceCase{TaskKind::kNextToken, "tokens"}, SequenceCase{TaskKind::kNextToken, "events"}));

TEST(Sequences, LearnWhatOnlyTheirOrderTells) {
  for (const auto& [task, reads] : {SequenceCase{TaskKind::kClassify, "text"}, {TaskKind::kRegress, "values"}}) {
    LearnerOptions options = SequenceOptions(task, reads);
    options.network.bidirectional = true;
    options.network.pooling = Pooling::kLast;
    const auto samples = Sequences(options.schema, 2000);
    EXPECT_GT(SequenceAccuracy(samples, Replay(options, samples)), 0.93) << reads;
  }
}

TEST(Sequences, AreAnsweredBeforeTheirLabelIsLearnt) {
  const LearnerOptions options = SequenceOptions(TaskKind::kClassify, "text");
  auto samples = Sequences(options.schema, 97);
  const std::vector<double> answer = Replay(options, samples).back().values;
  samples.back().label[0] = 1 - samples.back().label[0];
  EXPECT_EQ(Replay(options, samples).back().values, answer);
}

TEST(Sequences, LearnFromLabelsThatComeLater) {
  const LearnerOptions options = SequenceOptions(TaskKind::kClassify, "tokens");
  const auto samples = Sequences(options.schema, 2000);
  const auto learner = Make(options);
  std::vector<Result> results;
  for (size_t i = 0; i < samples.size(); ++i) {
    Sample bare = samples[i];
    bare.label.clear();
    results.push_back(FeedAll(*learner, {&bare, 1})[0]);
    if (i < 20 || samples[i - 20].label.empty()) continue;
    const Sample& old = samples[i - 20];
    ASSERT_EQ(learner->ApplyLabel({.device = old.device, .id = old.id, .values = old.label})->outcome,
              LabelOutcome::kMatched);
  }
  EXPECT_GT(SequenceAccuracy(samples, results), 0.9);
}

TEST(Sequences, PaddingChangesNothing) {
  for (const std::string reads : {"tokens", "values"}) {
    LearnerOptions options = SequenceOptions(TaskKind::kClassify, reads);
    options.network.bidirectional = true;
    options.padding = -1;
    const auto samples = Sequences(options.schema, 100);
    auto padded = samples;
    for (Sample& sample : padded) {
      if (reads == "tokens") {
        sample.tokens.insert(sample.tokens.begin(), 3, -1);
        sample.tokens.resize(20, -1);
      } else {
        sample.values.insert(sample.values.begin(), {kMissing, kMissing, -1, -1});
        sample.values.insert(sample.values.end(), {-1, -1, kMissing, kMissing});
      }
    }
    EXPECT_EQ(Exactly(Replay(options, padded)), Exactly(Replay(options, samples)));
  }
}

TEST(Sequences, TextMayHaveNumbersAndCategoriesBesideItOrBeEmpty) {
  LearnerOptions options = SequenceOptions(TaskKind::kClassify, "text");
  options.schema.inputs = {"x"};
  options.schema.categories = {"mode"};
  std::vector<Sample> samples;
  for (int i = 0; i < 800; ++i) {
    const bool hot = i % 2 == 0, eco = i % 4 < 2;
    samples.push_back({.values = {hot ? 80.0 : 20.0},
                       .categories = {eco ? "eco" : ""},
                       .label = {hot && eco ? 1.0 : 0.0},
                       .text = i % 3 == 0 ? " ... " : "all is well"});
  }
  const auto learner = Make(options);
  EXPECT_EQ(SequenceAccuracy(samples, FeedAll(*learner, samples)), 1);
  EXPECT_THAT(AnswerTo(*Make(SequenceOptions(TaskKind::kClassify, "text")), {}), ElementsAre(0.5, 0.5));
}

TEST(Sequences, PausingFreezesWordsAndScalesToo) {
  const LearnerOptions options = SequenceOptions(TaskKind::kClassify, "text");
  const auto learner = Make(options);
  FeedAll(*learner, Sequences(options.schema, 100));
  ASSERT_TRUE(learner->SetTraining(false).ok());
  const Sample asked{.text = "w1 novel w5"};
  const auto before = AnswerTo(*learner, asked);
  auto later = Sequences(options.schema, 100, 1);
  later[0].text = "novel";
  FeedAll(*learner, later);
  EXPECT_EQ(AnswerTo(*learner, asked), before);
}

TEST(Sequences, ThatCannotBeUsedAreRejectedWithTheCause) {
  const auto reason = [](const char* reads, const Sample& sample) {
    return Replay(SequenceOptions(TaskKind::kClassify, reads), {&sample, 1})[0].reason;
  };
  EXPECT_THAT(reason("values", {.values = {1, 2, 3}}), HasSubstr("not whole steps of 2"));
  EXPECT_THAT(reason("values", {.values = std::vector<double>(130)}), HasSubstr("65 steps, and max_steps is 64"));
  EXPECT_THAT(reason("tokens", {.tokens = {1, 600}}), HasSubstr("token 600 is not a whole number from 0 to 599"));
  EXPECT_THAT(reason("tokens", {.tokens = {-1}}), HasSubstr("token -1"));
  std::string words;
  for (int i = 0; i < 65; ++i) words += i == 0 ? "a" : " a";
  EXPECT_THAT(reason("text", {.text = words}), HasSubstr("65 steps"));
  EXPECT_THAT(reason("text", {.text = std::string(5000, 'a')}), HasSubstr("5000 bytes"));
}

TEST(Sequences, AreNeverLateAndAreDuplicatesOnlyWithTheSameContent) {
  const std::vector<Sample> samples = {
      {.time = 9, .text = "a"}, {.time = 9, .text = "b"}, {.time = 1, .text = "a"}, {.time = 9, .text = "a"}};
  const auto results = Replay(SequenceOptions(TaskKind::kClassify, "text"), samples);
  for (size_t i = 0; i < 4; ++i) EXPECT_EQ(results[i].outcome, i < 3 ? Outcome::kAccepted : Outcome::kDuplicate);
}

TEST(Sequences, AnOldOneEndsNoOthersWait) {
  LearnerOptions options = SequenceOptions(TaskKind::kClassify, "text");
  options.label_wait = 60 * kMinute;
  std::vector<Sample> samples(10, {.text = "a"});
  for (int i = 0; i < 10; ++i) samples[i].time = kStart + (i == 9 ? -kDay : i * kSecond);
  const auto learner = Make(options);
  FeedAll(*learner, samples);
  EXPECT_EQ(StatsOf(*learner).waiting_samples, 10);
}

TEST(Sequences, ABatchTooLargeForOneUpdateIsRefused) {
  LearnerOptions options = SequenceOptions(TaskKind::kClassify, "tokens");
  options.schema.max_steps = 60000;
  const std::vector<Sample> batch(70, {.label = {1}, .tokens = std::vector<int32_t>(60000)});
  Reusable<Result> results;
  EXPECT_THAT(Message(Make(options)->TrainBatch(batch, results).status()), HasSubstr("4200000 steps in all"));
}

TEST(Sequences, SettingsThatCannotWorkAreRefused) {
  LearnerOptions options = ForecastOptions();
  options.network.bidirectional = true;
  EXPECT_THAT(Message(Check(options)), HasSubstr("would read the future"));
  options = ClassifyOptions();
  options.network.dense = {4};
  EXPECT_THAT(Message(Check(options)), HasSubstr("sample = \"sequence\""));
  options = SequenceOptions(TaskKind::kClassify, "text");
  const auto pieces = SnapshotOf(*Make(options));
  LearnerOptions changed = options;
  changed.network.pooling = Pooling::kLast;
  EXPECT_THAT(Message(Restored(pieces, options, changed).status()), HasSubstr("network.pooling was"));
  options.training.learning_rate = 200;
  EXPECT_THAT(Message(Check(options)), HasSubstr("learning_rate times weight_decay"));
  changed.schema.max_steps = 65536;
  changed.training.windows_per_step = 1024;
  EXPECT_THAT(Message(Check(changed)), HasSubstr("lower max_steps"));
}

TEST(Import, NamesWhatDoesNotFit) {
  const LearnerOptions options = SequenceOptions(TaskKind::kClassify, "text");
  const NamedWeights good = Make(options)->Export().value();
  const auto problem = [&](const std::function<void(NamedWeights&)>& spoil) {
    NamedWeights weights = good;
    spoil(weights);
    return Message(Make(options)->Import(weights));
  };
  EXPECT_EQ(problem([](NamedWeights&) {}), "");
  EXPECT_THAT(problem([](NamedWeights& w) { w.tensors.erase("head.bias"); }), HasSubstr("no tensor head.bias"));
  EXPECT_THAT(problem([](NamedWeights& w) { w.tensors["lstm.weight_ih_l1"]; }), HasSubstr("no use for"));
  EXPECT_THAT(problem([](NamedWeights& w) { w.tensors["head.weight"].shape = {16, 1}; }), HasSubstr("needs [1, 16]"));
  EXPECT_THAT(problem([](NamedWeights& w) { w.tensors["head.bias"].values = {NAN}; }), HasSubstr("not finite"));
  EXPECT_THAT(problem([](NamedWeights& w) { w.words = {"", "a", "a"}; }), HasSubstr("each once"));
}

}  // namespace
}  // namespace tidemill
