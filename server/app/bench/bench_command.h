#pragma once

#include <absl/status/status.h>

#include <optional>
#include <string>

namespace tidemill {

struct BenchArgs {
  // A model from a configuration,
  std::string config;
  std::string model;
  // or a shape.
  int batch = 8;
  int window = 32;
  int inputs = 8;
  int hidden = 64;
  int layers = 1;
  std::optional<int> outputs;  // by default as many as inputs
  int rows = 0;
  std::string backend = "auto";

  std::optional<int> threads;  // by default the model's, or chosen by the size of the network
  std::string precision;       // "fp32", "tf32" or "bf16"; by default the model's, or fp32
  int steps = 200;
  bool json = false;
};

// Times one step of prediction, training and optimiser on random data.
absl::Status RunBench(const BenchArgs& args);

}  // namespace tidemill
