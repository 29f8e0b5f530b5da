#pragma once

#include <cstdint>
#include <vector>

#include "base/sample.h"
#include "learn/features/jump_record.h"
#include "learn/features/scale.h"
#include "learn/kernels/value_kernels.h"
#include "learn/state/compatibility.h"

namespace tidemill {

void TransferSign(Archive& archive, Sign& sign);

// What one device keeps of one input.
struct InputState {
  double last = kMissing;     // the newest value that was believed
  double doubted = kMissing;  // the newest value, if it was a jump that the next has yet to confirm
  DeviceScale own;
  float largest_change = 0;  // that was believed, fading
  JumpRecord jumps;
  Sign sign = Sign::kUnknown;

  void Transfer(Archive& archive);
};

inline Sign SignOf(float number) { return static_cast<Sign>(static_cast<int>(number)); }

// The InputState of each of a device's inputs, with what an ordinary value touches in columns.
class InputStates {
 public:
  static size_t BytesOfAnInput() { return Columns<InputFields>::kBytesOfAValue + sizeof(Seldom); }

  InputStates() = default;
  explicit InputStates(size_t size);

  size_t size() const { return columns_.size(); }
  Columns<InputFields>& columns() { return columns_; }
  const Columns<InputFields>& columns() const { return columns_; }
  double last(size_t input) const { return columns_[InputFields::kLast][input]; }
  Sign sign(size_t input) const { return SignOf(columns_[InputFields::kSign][input]); }
  Scale scale(size_t input) const {
    return {columns_[InputFields::kMean][input], columns_[InputFields::kSpread][input],
            columns_[InputFields::kStep][input]};
  }

  InputState Get(size_t input) const;
  // Unless it is `plain`, the kernel leaves its next value alone, whatever that is.
  void Set(size_t input, const InputState& state, bool plain);

  void Transfer(Archive& archive, const Renaming& inputs);

 private:
  struct Seldom {
    double doubted = kMissing;
    float odd_change = 0;
    int8_t odd_changes = 0;
    uint8_t odd_levels = 0;
    JumpRecord jumps;
  };

  Columns<InputFields> columns_;
  std::vector<Seldom> seldom_;  // empty while all are as new
};

}  // namespace tidemill
