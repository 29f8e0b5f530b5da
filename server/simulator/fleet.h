#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/random.h"
#include "base/sample.h"
#include "base/schema.h"

namespace tidemill::simulator {

// Devices that report in turn. Each input is a noisy wave with a period and phase of its own, so the last value is a
// poor forecast and a model can do far better. Labels follow from the waves. It keeps nothing per device but a name.
// A sequence is the next few steps of the waves. A word or a token is one of a few levels of the first wave.
class Fleet {
 public:
  // The devices are called PREFIX-0, PREFIX-1 and so on.
  Fleet(Schema schema, int devices, const std::string& prefix, uint64_t seed);

  const Schema& schema() const { return schema_; }
  const std::vector<std::string>& devices() const { return devices_; }

  // Sample number n comes from device n % devices().size(). It holds until the next call.
  const Sample& Next();

 private:
  // From -1 to 1.
  double Wave(uint64_t traits, uint64_t step) const;
  uint64_t TraitsOf(size_t input) const;
  // From 1 up, since 0 is often padding.
  int32_t TokenAt(uint64_t step) const;
  void WriteValues(uint64_t last_step);
  void WriteTokens(uint64_t last_step);

  const Schema schema_;
  const size_t steps_;  // of a sample
  const uint64_t seed_;
  std::vector<std::string> devices_;
  std::vector<float> sine_;
  Random noise_;
  size_t device_ = 0;
  uint64_t step_ = 0;  // samples that each device has sent
  Sample sample_;
};

}  // namespace tidemill::simulator
