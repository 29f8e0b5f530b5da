#include "learn/features/input_states.h"

#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <cmath>

namespace tidemill {

void InputState::Transfer(Archive& archive) {
  archive(last, doubted, own, largest_change);
  if (archive.version() < 2) {
    bool came_back = false;
    archive(came_back);
    if (came_back) jumps.Add(JumpRecord::kLarge, false);
    if (last < 0) sign = Sign::kSigned;
    return;
  }
  archive(jumps);
  TransferSign(archive, sign);
}

void TransferSign(Archive& archive, Sign& sign) {
  auto number = static_cast<uint8_t>(sign);
  archive.Within(number, 0, static_cast<int>(Sign::kSigned));
  sign = static_cast<Sign>(number);
}

InputStates::InputStates(size_t size) : columns_(size) { std::fill_n(columns_[InputFields::kLast], size, kMissing); }

InputState InputStates::Get(size_t input) const {
  const Seldom seldom = seldom_.empty() ? Seldom() : seldom_[input];
  InputState state{.last = last(input),
                   .doubted = seldom.doubted,
                   .largest_change = columns_[InputFields::kLargestChange][input],
                   .jumps = seldom.jumps,
                   .sign = sign(input)};
  state.own.scale_ = scale(input);
  state.own.count_ = static_cast<uint16_t>(std::abs(columns_[InputFields::kCount][input]));
  state.own.odd_change_ = seldom.odd_change;
  state.own.odd_changes_ = seldom.odd_changes;
  state.own.odd_levels_ = seldom.odd_levels;
  return state;
}

void InputStates::Set(size_t input, const InputState& state, bool plain) {
  const DeviceScale& own = state.own;
  const bool calm = std::isnan(state.doubted) && own.odd_change_ == 0 && own.odd_changes_ == 0 && own.odd_levels_ == 0;
  if (!seldom_.empty() || !calm || state.jumps != JumpRecord()) {
    seldom_.resize(size());
    seldom_[input] = {state.doubted, own.odd_change_, own.odd_changes_, own.odd_levels_, state.jumps};
  }
  columns_[InputFields::kLast][input] = state.last;
  columns_[InputFields::kMean][input] = own.scale_.mean;
  columns_[InputFields::kSpread][input] = own.scale_.spread;
  columns_[InputFields::kStep][input] = own.scale_.step;
  columns_[InputFields::kLargestChange][input] = state.largest_change;
  columns_[InputFields::kCount][input] = static_cast<float>(plain && calm ? own.count_ : -own.count_);
  columns_[InputFields::kSign][input] = static_cast<float>(state.sign);
}

void InputStates::Transfer(Archive& archive, const Renaming& inputs) {
  absl::InlinedVector<InputState, 16> states;
  for (size_t input = 0; input < size(); ++input) states.push_back(Get(input));
  inputs.Transfer(archive, std::span(states.data(), states.size()));
  for (size_t input = 0; input < size() && archive.reading(); ++input) Set(input, states[input], /*plain=*/false);
}

}  // namespace tidemill
