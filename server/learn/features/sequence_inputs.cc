#include "learn/features/sequence_inputs.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>

#include "base/limits.h"
#include "learn/features/input_encoder.h"
#include "learn/features/words.h"

namespace tidemill {
namespace {

// Windows are used again, and would each end up with room for the longest sequence.
template <typename T>
void Fit(std::vector<T>& values, size_t size) {
  if (values.capacity() > 4 * size + 256) values = std::vector<T>();
  values.resize(size);
}

}  // namespace

SequenceInputs::SequenceInputs(const LearnerOptions& options)
    : schema_(options.schema),
      padding_(options.padding),
      capacity_(options.network.vocabulary),
      has_words_(schema_.kind().sequence_network() && (!schema_.text.empty() || !schema_.categories.empty())),
      vocabulary_(capacity_),
      scale_(schema_.sequence ? schema_.inputs.size() : 0) {
  if (ScalingOf(options) == Scaling::kNone) scale_.Pin({}, kLargestValue);
}

size_t SequenceInputs::CountSteps(const Sample& sample) const {
  if (!schema_.has_tokens()) return schema_.inputs.empty() ? 1 : sample.values.size() / schema_.inputs.size();
  size_t steps = sample.tokens.size();
  ForEachWord(sample.text, [&](std::string_view) { ++steps; });
  return steps;
}

std::string SequenceInputs::ProblemWith(const Sample& sample) const {
  const auto most = static_cast<size_t>(schema_.max_steps);
  if (sample.text.size() > most * kMaxTextBytesPerStep) {
    return absl::StrCat("the text has ", sample.text.size(), " bytes, and max_steps allows ",
                        most * kMaxTextBytesPerStep);
  }
  const bool plainly_short = !schema_.text.empty() && sample.text.size() < 2 * most;
  if (!plainly_short && CountSteps(sample) > most) {
    return absl::StrCat("the sequence has ", CountSteps(sample), " steps, and max_steps is ", most);
  }

  const auto outside = [&](double token) {
    return absl::StrCat("token ", token, " is not a whole number from 0 to ", capacity_ - 1, "; vocabulary is ",
                        capacity_);
  };
  for (const int32_t token : sample.tokens) {
    if ((token < 0 || token >= capacity_) && token != padding_) return outside(token);
  }
  if (schema_.task != TaskKind::kNextToken || sample.label.empty()) return "";
  const double next = sample.label[0];
  return std::isnan(next) || (next >= 0 && next < capacity_ && next == std::floor(next)) ? "" : outside(next);
}

SequenceInputs::Token SequenceInputs::TokenOf(std::string_view word, bool learn) {
  const int32_t row = vocabulary_.Find(word);
  if (!learn || word.empty()) return {row, false};
  if (row == Vocabulary::kUnknown) return {vocabulary_.Add(word), true};
  vocabulary_.Use(row);
  return {row, false};
}

std::span<const SequenceInputs::Token> SequenceInputs::Tokenize(const Sample& sample, bool learn) {
  tokens_.clear();
  if (!schema_.text.empty()) {
    ForEachWord(sample.text, [&](std::string_view word) { tokens_.push_back(TokenOf(word, learn)); });
  } else if (!schema_.tokens.empty()) {
    for (const int32_t token : sample.tokens) {
      if (token != padding_) tokens_.push_back({token, false});
    }
  } else if (!sample.categories[0].empty()) {
    tokens_.push_back(TokenOf(sample.categories[0], learn));
  }
  return tokens_;
}

void SequenceInputs::ChooseSteps(std::span<const double> values) {
  const size_t inputs = schema_.inputs.size();
  const auto all = [&](int32_t step, auto test) {
    return std::ranges::all_of(values.subspan(step * inputs, inputs), test);
  };
  const auto missing = [](double value) { return std::isnan(UsableOrMissing(value)); };
  // It may have been a float on its way here.
  const auto pads = [&](double value) { return value == *padding_ || value == static_cast<float>(*padding_); };
  steps_.clear();
  for (int32_t step = 0; step < values.size() / inputs; ++step) {
    if (!(padding_ && all(step, pads)) && !(steps_.empty() && all(step, missing))) steps_.push_back(step);
  }
  while (!steps_.empty() && all(steps_.back(), missing)) steps_.pop_back();
}

size_t SequenceInputs::Encode(const Sample& sample, bool learn, Window& window) {
  const bool words = schema_.has_tokens();
  if (words) {
    // With no word, what stands beside the text still needs a step.
    const bool beside = !sample.values.empty() || !sample.categories.empty();
    if (Tokenize(sample, learn).empty() && beside) tokens_.push_back({Vocabulary::kUnknown, false});
    steps_.assign(tokens_.size(), 0);  // each has the sample's one row of values
  } else {
    ChooseSteps(sample.values);
  }
  const size_t steps = steps_.size(), inputs = schema_.inputs.size();
  window.steps = static_cast<int>(steps);
  if (learn) usual_steps_ += (window.steps - usual_steps_) / (usual_steps_ == 0 ? 1 : 64);

  if (learn) scale_.Learn(sample.values, std::span(steps_).first(words ? std::min<size_t>(steps, 1) : steps));
  Fit(window.features, steps * inputs);
  size_t missing = 0;
  for (size_t step = 0; step < steps && inputs > 0; ++step) {
    const size_t here = scale_.Apply(&sample.values[steps_[step] * inputs], &window.features[step * inputs]);
    if (!words || step == 0) missing += here;
  }

  categories_.clear();
  for (size_t i = 0; i < sample.categories.size(); ++i) {
    category_.clear();
    if (!sample.categories[i].empty()) absl::StrAppend(&category_, schema_.categories[i], "=", sample.categories[i]);
    categories_.push_back(TokenOf(category_, learn).row);
  }
  Fit(window.tokens, steps * (categories_.size() + (words ? 1 : 0)));
  auto out = window.tokens.begin();
  for (size_t step = 0; step < steps; ++step) {
    if (words) *out++ = tokens_[step].row;
    out = std::ranges::copy(categories_, out).out;
  }
  return missing;
}

void SequenceInputs::Translate(const SequenceInputs& other, std::span<int32_t> tokens) {
  if (!has_words_) return;
  for (int32_t& token : tokens) {
    token = token < other.vocabulary_.size() ? TokenOf(other.vocabulary_.word(token), true).row : Vocabulary::kUnknown;
  }
}

}  // namespace tidemill
