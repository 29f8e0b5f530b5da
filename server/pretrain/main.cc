// Makes the seasonal mixer's pretrained weights from made-up series. Usage: pretrain OUTPUT [MILLIONS OF EXAMPLES]

#include <absl/strings/numbers.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <fstream>
#include <memory>
#include <utility>

#include "compute/cpu/cpu_mixer.h"
#include "learn/seasons/lesson.h"
#include "learn/seasons/memory.h"
#include "pretrain/made_up.h"

namespace tidemill::seasons {
namespace {

constexpr int kUsualMillions = 200;
constexpr size_t kBatch = 512, kShuffled = 400'000;
constexpr int kLessonsOfASeries = 800;
constexpr size_t kUsesOfALesson = 4;
constexpr float kPeakRate = 3e-3F, kDecay = 0.03F, kWarmUpShare = 0.02F;

// Adds lessons from one series, with more of them from its first days, where there is most to be unsure of.
void AddLessons(Random& random, std::vector<Lesson>& lessons) {
  const MadeUpSeries series = MakeUpSeries(random);
  const size_t length = series.values.size(), columns = series.known_columns;
  const double stride = 1.0 / series.per_day, days = static_cast<double>(length) * stride;
  const auto position = [&](size_t i) { return series.start + static_cast<double>(i) * stride; };
  const auto known = [&](size_t i) { return std::span(series.known).subspan(i * columns, columns); };
  Memory memory(1, columns, series.grid, series.start);
  MixerOrigin origin;
  Outlook outlook;
  MixerStep step;
  for (size_t i = 0; i < length; ++i) {
    memory.Add(position(i), stride, std::span(series.values).subspan(i, 1), known(i));
    const double age = static_cast<double>(i) * stride;
    const double due = kLessonsOfASeries * stride * (age < 1 ? 0.3 : 1) / (2 * std::sqrt(days * (age + 3)));
    auto count = static_cast<int>(due + random.Uniform());
    if (count == 0 || !memory.profiles().track(0).ready()) continue;
    const Frame frame = memory.Describe(0, 0, origin);
    std::fill(origin.inputs.begin() + kFleetOriginInputs, origin.inputs.end(), 0.0F);
    for (; count > 0; --count) {
      const double reach = random.Uniform(), kind = random.Uniform();
      const auto steps = static_cast<int>(kind < 0.2 ? std::pow(series.per_day, reach)
                                                     : 1 + reach * series.per_day * (kind < 0.92 ? 1 : kDaysInWeek));
      if (i + steps >= length || std::isnan(series.values[i + steps])) continue;
      memory.Look(position(i + steps), steps, known(i + steps), outlook);
      memory.Describe(0, frame, outlook, step);
      std::fill(step.inputs.begin() + kFleetStepInputs, step.inputs.end(), 0.0F);
      lessons.emplace_back(origin, step, memory.WeightOf(0, frame, steps))
          .SetActual((series.values[i + steps] - frame.zero) / frame.scale);
    }
  }
}

// The inputs that only a fleet gives meaning to start at 0 and stay there, and so does the last layer at first.
void Initialise(Random& random, MixerWeights& weights) {
  const auto draw = [&](size_t first, size_t rows, double size) {
    std::generate_n(&weights.values[first], rows * kMixerHidden,
                    [&] { return static_cast<float>(size * random.Normal()); });
  };
  draw(MixerWeights::kOfOrigin, kFleetOriginInputs, 0.06);
  draw(MixerWeights::kOfStep, kFleetStepInputs, 0.12);
  draw(MixerWeights::kSecond, kMixerHidden, 0.1);
}

void Pretrain(size_t updates, MixerTraining& training) {
  Random random(1);
  Initialise(random, training.weights);
  const std::unique_ptr<Mixer> mixer = MakeCpuMixer();
  const auto gradient = std::make_unique<MixerWeights>();
  std::vector<Lesson> shuffled, fresh;
  while (shuffled.size() < kShuffled) AddLessons(random, shuffled);
  std::vector<MixerExample> batch(kBatch);
  double loss = 0;
  for (size_t update = 1; update <= updates; ++update) {
    while (fresh.size() < kBatch) AddLessons(random, fresh);
    for (size_t i = 0; i < kBatch; ++i) {
      Lesson& drawn = shuffled[random.Below(shuffled.size())];
      drawn.Unpack(batch[i]);
      if (i % kUsesOfALesson != 0) continue;
      drawn = fresh.back();
      fresh.pop_back();
    }
    loss += mixer->Gradient(training.weights, batch, *gradient);
    const float done = static_cast<float>(update) / static_cast<float>(updates);
    mixer->Update(*gradient,
                  {.learning_rate = kPeakRate * std::min(done / kWarmUpShare, 1 - done),
                   .weight_decay = kDecay,
                   .averaging = 0.01F},
                  training);
    if (const size_t every = updates / 10; update % every == 0) {
      std::fprintf(stderr, "%3.0f%%  loss %.4f\n", 100 * done, std::exchange(loss, 0) / static_cast<double>(every));
    }
  }
}

}  // namespace
}  // namespace tidemill::seasons

int main(int count, char** arguments) {
  int millions = tidemill::seasons::kUsualMillions;
  if (count < 2 || count > 3 || (count == 3 && (!absl::SimpleAtoi(arguments[2], &millions) || millions < 1))) {
    std::fputs("Usage: pretrain OUTPUT [MILLIONS OF EXAMPLES]\n", stderr);
    return 2;
  }
  const auto training = std::make_unique<tidemill::MixerTraining>();
  tidemill::seasons::Pretrain(size_t{1'000'000} * millions / tidemill::seasons::kBatch, *training);
  std::ofstream out(arguments[1], std::ios::binary);
  out.write(reinterpret_cast<const char*>(training->averaged.values.data()), sizeof training->averaged.values);
  out.close();
  if (out.fail()) std::perror(arguments[1]);
  return out.fail() ? 1 : 0;
}
