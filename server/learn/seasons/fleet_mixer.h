#pragma once

#include <array>
#include <memory>
#include <span>
#include <vector>

#include "base/random.h"
#include "learn/seasons/lesson.h"
#include "learn/shards/shards.h"

namespace tidemill::seasons {

// The weights that ship in the executable; `./dev pretrain` makes them.
const MixerWeights& PretrainedWeights();

// The mixer as one fleet has it. It goes on learning from the pretrained weights, and answers with weights between
// those and the learnt ones: as far towards the learnt as has lately paid, on forecasts made before their outcome.
class FleetMixer {
 public:
  // What the pretrained and the learnt weights said of a lesson, at the quantiles 0.1, 0.5 and 0.9.
  struct Trial {
    std::array<float, 3> pretrained, learnt;
  };

  static constexpr size_t kMostKept = 32768;  // lessons

  explicit FleetMixer(uint64_t seed) : random_(seed) {}

  // Only Train changes what these three give.
  uint64_t updates() const { return learning_ != nullptr ? learning_->training.updates : 0; }
  const MixerWeights& weights() const { return learning_ != nullptr ? learning_->serving : PretrainedWeights(); }
  Trial Try(Mixer& mixer, const MixerOrigin& origin, const MixerStep& step) const;
  // `lesson` now has its outcome, from a device of so many `days`. Unless fewer than `room` are kept for rehearsal, it
  // takes the place of another.
  void Learn(const Lesson& lesson, const Trial& trial, float days, size_t room);
  // Takes the updates that those lessons call for.
  void Train(Shards& shards);

  // From 0 for the pretrained weights to 1 for the learnt ones.
  float trust() const;
  size_t bytes() const { return learning_ != nullptr ? sizeof(MixerTraining) + lessons_.size() * sizeof(Lesson) : 0; }
  void Transfer(Archive& archive);

 private:
  static constexpr int kTrusts = 5;

  struct Learning {
    MixerTraining training;
    MixerWeights start;  // the pretrained weights of the release that began it
    MixerWeights serving;
  };

  // Of these many fresh lessons from `first` on, and old ones.
  void Choose(size_t first, size_t count);
  // `batches` is how many of the usual size the gradient is of.
  void Update(Mixer& mixer, const MixerWeights& gradient, size_t batches);
  void Serve();

  Random random_;
  std::unique_ptr<Learning> learning_;      // from the first lesson on
  std::vector<Lesson> lessons_;             // old ones are replaced at random
  std::vector<uint32_t> fresh_;             // the places of those not yet learnt
  std::array<float, kTrusts> losses_ = {};  // moving sums, at each degree of trust
  float days_ = 0;                          // of the oldest device that has taught it
  // Of the updates in hand.
  std::vector<uint32_t> chosen_;
  std::vector<MixerExample> examples_;
  std::vector<MixerWeights> gradients_;
};

}  // namespace tidemill::seasons
