#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace tidemill {

template <typename T>
struct Array {
  std::vector<int64_t> shape;
  std::vector<T> values;  // row-major
};

// A model's network as other tools take it, and what turns samples into its inputs and its outputs into answers.
struct NamedWeights {
  // Those that answer, under PyTorch's names: "lstm.weight_ih_l0" and so on, "dense.0.weight", "head.weight",
  // "embedding.weight". next_token's head has a row for each token, and its softmax is the model's.
  std::map<std::string, Array<float>> tensors;

  // An input goes in as (value - mean) / spread, and an output comes out as mean + spread * output.
  //   "input.mean", "input.spread"   [inputs]: of sequences, and of steps with scaling = "fleet"
  //   "input.clip"                   [1]: of sequences, the largest size of a scaled input
  //   "input.step"                   [inputs]: of steps, the unit of a change
  //   "device.mean", "device.spread", "device.step"   [devices, inputs]: with scaling = "device"; not imported
  //   "label.mean", "label.spread"   [labels]: regress
  //   "token.counts"                 [vocabulary]: next_token, how often each has come lately
  // A scale that is imported stays as it is from then on. Where none is given, sequences and labels are not scaled.
  std::map<std::string, Array<double>> scales;

  // By row of the embedding, for text, events and the categories ("name=value") of sequences. Row 0 stands for any
  // unknown word, and like a row that is not in use has an empty one.
  std::vector<std::string> words;
  std::vector<std::string> devices;  // by row of the "device." scales
};

}  // namespace tidemill
