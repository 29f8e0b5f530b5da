#include "simulator/fleet.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <numbers>

namespace tidemill::simulator {
namespace {

constexpr int kSineBits = 12;
constexpr double kNoise = 0.05;  // at most, of a wave's amplitude
constexpr int kSequenceSteps = 16;
constexpr int kTokens = 8;

}  // namespace

Fleet::Fleet(Schema schema, int devices, const std::string& prefix, uint64_t seed)
    : schema_(std::move(schema)),
      steps_(schema_.kind().variable_length() ? std::min(kSequenceSteps, schema_.max_steps) : 1),
      seed_(StableHash(prefix, seed)),
      sine_(1 << kSineBits),
      noise_(seed_) {
  for (int i = 0; i < devices; ++i) devices_.push_back(absl::StrCat(prefix, "-", i));
  for (size_t i = 0; i < sine_.size(); ++i) sine_[i] = std::sin(2 * std::numbers::pi * i / sine_.size());
  sample_.values.resize(schema_.inputs.size() * (schema_.kind().tokens ? 1 : steps_));
  sample_.categories.resize(schema_.categories.size());
  sample_.label.resize(schema_.kind().label == LabelForm::kNone ? 0 : schema_.labels.size());
}

double Fleet::Wave(uint64_t traits, uint64_t step) const {
  // A turn is 2^32, and takes from 8 to 24 steps.
  constexpr uint32_t kSlowest = UINT32_MAX / 24;
  const uint32_t speed = kSlowest + (traits >> 32 & 0xff) * (kSlowest / 128);
  const auto angle = static_cast<uint32_t>(traits + speed * step);
  return sine_[angle >> (32 - kSineBits)];
}

uint64_t Fleet::TraitsOf(size_t input) const { return Mix(seed_ + (device_ << 16) + input); }

int32_t Fleet::TokenAt(uint64_t step) const {
  return std::min(kTokens, 1 + static_cast<int>(kTokens * (Wave(TraitsOf(0), step) + 1) / 2));
}

void Fleet::WriteValues(uint64_t last_step) {
  // Devices differ in level and amplitude, except where the level is what a label follows from.
  const bool varied = schema_.kind().label == LabelForm::kNone;
  const size_t inputs = schema_.inputs.size();
  uint64_t step = last_step + 1 - (schema_.kind().tokens ? 1 : steps_);
  for (size_t first = 0; first < sample_.values.size(); first += inputs, ++step) {
    for (size_t i = 0; i < inputs; ++i) {
      const uint64_t traits = TraitsOf(i);
      const double level = varied ? traits >> 40 & 0x7f : 50, amplitude = varied ? 1 + (traits >> 48 & 0xf) : 10;
      sample_.values[first + i] = level + amplitude * (Wave(traits, step) + kNoise * (2 * noise_.Uniform() - 1));
    }
  }
}

void Fleet::WriteTokens(uint64_t last_step) {
  sample_.text.clear();
  sample_.tokens.clear();
  for (uint64_t step = last_step + 1 - steps_; step <= last_step; ++step) {
    if (schema_.text.empty()) {
      sample_.tokens.push_back(TokenAt(step));
    } else {
      absl::StrAppend(&sample_.text, sample_.text.empty() ? "level" : " level", TokenAt(step));
    }
  }
}

const Sample& Fleet::Next() {
  const uint64_t step = (step_ + 1) * steps_ - 1;  // the sample's last
  sample_.device = devices_[device_];
  WriteValues(step);
  if (schema_.kind().tokens) WriteTokens(step);
  for (std::string& category : sample_.categories) category = Wave(TraitsOf(0), step) > 0 ? "high" : "low";

  const LabelForm label = schema_.kind().label;
  const size_t inputs = std::max<size_t>(1, schema_.inputs.size());
  for (size_t i = 0; i < sample_.label.size(); ++i) {
    // From 0 to 1. It takes the previous step too, so a model needs its memory.
    const uint64_t traits = TraitsOf(i % inputs);
    const double load = 0.5 + 0.25 * (Wave(traits, step) + Wave(traits, step - 1));
    const auto classes = static_cast<double>(schema_.classes.size());
    sample_.label[i] = label == LabelForm::kToken     ? TokenAt(step + 1)
                       : label == LabelForm::kNumbers ? 100 * load
                                                      : std::min(std::floor(load * classes), classes - 1);
  }

  if (++device_ == devices_.size()) {
    device_ = 0;
    ++step_;
  }
  return sample_;
}

}  // namespace tidemill::simulator
