#pragma once

#include <gtest/gtest.h>

#include "compute/cuda_module.h"
#include "tests/compute/cuda/emulation/card.h"

namespace tidemill {

inline absl::StatusOr<std::unique_ptr<Backend>> MakeEmulated(const BackendOptions& options,
                                                             const CudaOptions& cuda = {}) {
  return OpenCudaModule(EMULATED_MODULE, options, cuda);
}

// Gives each test a sound card with its counters at zero, and expects its memory back.
class EmulatedCard : public testing::Test {
 protected:
  EmulatedCard() { card = {}; }
  ~EmulatedCard() override {
    EXPECT_EQ(card.live_allocations, 0);
    card = {};
  }

  void UseASequenceNetwork() {
    options.network = {.tokens = 1,
                       .vocabulary = 50,
                       .embedding = 2,
                       .hidden = 3,
                       .loss = Loss::kSampledSoftmax,
                       .pooling = Pooling::kLast};
    options.max_rows = options.max_windows = 64;
  }

  emulation::Card& card = emulation::card;
  BackendOptions options{
      .network = {.features = 2, .tokens = 1, .vocabulary = 5, .embedding = 2, .hidden = 3, .outputs = 2},
      .window = 2,
      .max_rows = 4,
      .max_windows = 2};
};

}  // namespace tidemill
