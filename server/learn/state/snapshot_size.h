#pragma once

#include <algorithm>
#include <cstdint>

#include "compute/parameters.h"
#include "learn/devices/sample_gate.h"
#include "learn/options.h"

namespace tidemill {

// Tells about how large a snapshot would be, without making one.
class SnapshotSize {
 public:
  struct Contents {
    uint64_t samples_fed, devices, windows, waiting_samples, words, steps_of_a_sequence, table_bytes;
  };

  // `kept_size` is as in InputEncoder, and `truth_size` as in Task.
  SnapshotSize(const LearnerOptions& options, size_t device_bytes, size_t kept_size, size_t truth_size) {
    const Network network = BackendOptionsFor(options).network;
    const size_t state = sizeof(float) * network.state_size();
    device_ = device_bytes + state;
    window_ = state + sizeof(float) * truth_size + 32 + options.training.window * (2 * kept_size + 4 * network.tokens);
    fingerprints_ = 4 * SampleGate::Remembered(options);
    step_ = sizeof(float) * (network.features + network.tokens);
    waiting_ = 48 + 3 * sizeof(double) * options.schema.outputs();
    // Weights, their average and two moments: in use, and in the guard's two copies.
    const size_t table = network.sequences() ? 0 : size_t{1} * network.vocabulary * network.embedding;
    weights_ = 12 * sizeof(float) * (Layout(network).size + table);
    // The blend's table, or the prior's tokens.
    if (network.sequences() && network.tokens > 0) weights_ += size_t{8} << 20;
  }

  uint64_t Of(const Contents& held) const {
    const uint64_t fingerprints = std::min<uint64_t>(3 * held.samples_fed, fingerprints_);
    return weights_ + held.table_bytes + 16 * held.words + held.devices * device_ +
           held.windows * (window_ + held.steps_of_a_sequence * step_) + held.waiting_samples * waiting_ +
           sizeof(uint64_t) * fingerprints;
  }

 private:
  size_t device_, window_, step_, waiting_, weights_;  // in bytes
  size_t fingerprints_;
};

}  // namespace tidemill
