#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "base/limits.h"
#include "base/sample.h"
#include "learn/features/sequence_scale.h"
#include "learn/features/vocabulary.h"
#include "learn/options.h"
#include "learn/training/window_pool.h"

namespace tidemill {

// Turns a sample into a sequence network's inputs. A step has the scaled inputs, then the token of its word or id, then
// one for each category. Padding is left out, and so are steps at either end that have no value.
class SequenceInputs {
 public:
  explicit SequenceInputs(const LearnerOptions& options);

  // With any padding.
  size_t CountSteps(const Sample& sample) const;
  // What ProblemWithSample cannot tell.
  std::string ProblemWith(const Sample& sample) const;

  // Sets the steps, features and tokens of `window`, and returns how many values were missing. Without `learn`, the
  // scale and the vocabulary stay as they are.
  size_t Encode(const Sample& sample, bool learn, Window& window);
  // The sample's words, ids or event alone, which hold until the next call.
  struct Token {
    int32_t row;
    bool fresh;  // its word has just been given that row
  };
  std::span<const Token> Tokenize(const Sample& sample, bool learn);

  // Changes the rows of `other` into this one's for the same words.
  void Translate(const SequenceInputs& other, std::span<int32_t> tokens);

  // Whether rows stand for words, rather than for ids or nothing.
  bool has_words() const { return has_words_; }
  // Of the embedding, that tokens can have named so far.
  int32_t rows() const { return has_words_ ? vocabulary_.size() : capacity_; }
  // Of the sequences learnt lately.
  double usual_steps() const { return usual_steps_; }
  Vocabulary& vocabulary() { return vocabulary_; }
  SequenceScale& scale() { return scale_; }

  void Transfer(Archive& archive) {
    archive(vocabulary_, scale_, usual_steps_);
    archive.Require(usual_steps_ >= 0 && usual_steps_ <= kMaxSequenceSteps);
  }

 private:
  Token TokenOf(std::string_view word, bool learn);
  // Sets `steps_` to the rows of values that count.
  void ChooseSteps(std::span<const double> values);

  const Schema schema_;
  const std::optional<double> padding_;
  const int32_t capacity_;
  const bool has_words_;
  Vocabulary vocabulary_;
  SequenceScale scale_;
  double usual_steps_ = 0;

  // Of the sample in hand.
  std::vector<Token> tokens_;
  std::vector<int32_t> steps_, categories_;
  std::string category_;
};

}  // namespace tidemill
