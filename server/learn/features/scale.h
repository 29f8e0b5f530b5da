#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "base/archive.h"
#include "base/random.h"

namespace tidemill {

// What is usual for one input. A unit of 0 means that it has not varied yet.
struct Scale {
  double mean = 0;
  double spread = 0;  // of the level
  double step = 0;    // root mean square of the change from one sample to the next
};

// A change of more steps than this is a jump: it is an outlier or a shift, and says little about the usual step.
inline constexpr double kJumpSteps = 12;

// Of the largest change that an input has made, with each sample.
inline constexpr float kChangeFading = 1 - 1.0F / 2000;

// What an input has shown of its lowest values.
enum class Sign : uint8_t {
  kUnknown,
  kRestsAtZero,  // it has been 0 twice in a row, and never below
  kSigned,       // it has been below 0
};

// One device's scale of one input, over its last few thousand samples. No single value can move it far, and a scale
// that has become plainly wrong, as after garbage in the first samples or a meter's reset, starts afresh.
class DeviceScale {
 public:
  static constexpr double kMemory = 2000;  // in samples
  // A change below the first is odd, and so is a value beyond the second.
  static constexpr double kTinySteps = 0.002, kFarSpreads = 8;

  void Add(double value, double change);

  const Scale& scale() const { return scale_; }
  // Whether it has seen enough to call a change a jump.
  bool settled() const { return count_ >= kSettled && scale_.step > 0; }

  void Transfer(Archive& archive) {
    archive(scale_.mean, scale_.spread, scale_.step, odd_change_, count_, odd_changes_, odd_levels_);
  }

 private:
  friend class InputStates;

  static constexpr uint16_t kSettled = 32;

  void AddLevel(double value, double rate);
  void AddChange(double change, double rate);

  Scale scale_;
  float odd_change_ = 0;  // the mean size, in a run of changes far from the step
  uint16_t count_ = 0;
  int8_t odd_changes_ = 0;  // the length of that run: negative for tiny ones
  uint8_t odd_levels_ = 0;  // values in a row far from the mean
};

// The mean and spread of a whole fleet's values, from a sample of them. Up to a quarter of them may be garbage, and
// besides that all the values of fewer than half of the devices.
class FleetMoments {
 public:
  void Add(double value) {
    Note(value);
    RefitIfDue();
  }
  // The two halves of Add. Only the second changes the mean and the spread.
  void Note(double value);
  void RefitIfDue() {
    if (!pinned_ && !kept_.empty() && changed_ > kept_.size() / 16) Refit();
  }
  // Says what is usual for one device, however often it sends.
  void Vote(uint64_t device, double mean, double spread) { votes_[device % votes_.size()] = {mean, spread, added_}; }

  // From now on it is this, whatever comes.
  void Pin(double mean, double spread);

  bool empty() const { return kept_.empty() && !pinned_; }
  bool pinned() const { return pinned_; }
  double mean() const { return mean_; }
  double spread() const { return spread_; }

  void Transfer(Archive& archive);

 private:
  struct Ballot {
    double mean = 0, spread = -1;  // none has been cast
    uint64_t when = 0;

    void Transfer(Archive& archive) { archive(mean, spread, when); }
  };

  // Sets `believed_` to the kept values that are anywhere near what most devices send.
  void Believe();
  void Refit();

  std::array<Ballot, 61> votes_;
  uint64_t added_ = 0;
  std::vector<double> kept_, believed_, sorted_;
  uint32_t seen_ = 0;
  uint32_t changed_ = 0;  // since the last fit
  Random random_{0};
  double mean_ = 0, spread_ = 0;
  bool pinned_ = false;
};

}  // namespace tidemill
