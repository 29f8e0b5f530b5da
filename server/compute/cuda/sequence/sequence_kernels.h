#pragma once

// The kernels that only sequence networks need. Every pointer here is to device memory. Sequences lie end to end, so a
// step's position is its sequence's start plus its number.

#include "compute/cuda/runtime/kernels.h"

namespace tidemill::cuda {

// Of a plan's rows, or of its windows.
struct SequenceSizes {
  int32_t sequences = 0, steps = 0;
  int32_t shared = 0;  // candidates or negatives
};

struct Sequences {
  SequenceSizes most;         // sizes the grids
  const SequenceSizes* real;  // bounds the work
  const int32_t* starts;      // [1 + sequences]
};

// Fills `inputs`, [steps, width]. In `parts`, these sequences follow `*skipped_steps` others.
cudaError_t LaunchGatherSequences(const Sequences& batch, const InputParts& parts, const int32_t* skipped_steps,
                                  float* inputs, cudaStream_t stream);

// One layer, in both its directions at once.
struct SequencePass {
  struct Direction {
    LstmWeights lstm;
    // [steps, 4 * hidden]. It comes in as inputs * weight_ih' + bias_ih. The forward pass leaves the activated gates
    // here, and the backward pass the gradients of their arguments.
    float* gates;
    float *previous_hidden, *cells;  // [steps, hidden]: h before each step, and c after it
  };
  Sequences batch;
  Direction directions[2];
  int direction_count;
  float* outputs;                // [steps, direction_count * hidden]
  const float* output_gradient;  // likewise, for the backward pass
  bool fused;                    // otherwise the wide kernels run, which read weight_hh from memory
  int processors;
  size_t shared_bytes;  // the most that the card gives a block
};

cudaError_t LaunchSequencesForward(const SequencePass& pass, cudaStream_t stream);
cudaError_t LaunchSequencesBackward(const SequencePass& pass, cudaStream_t stream);

struct PoolPass {
  Sequences batch;
  int hidden, width;
  bool largest;     // or else each direction's last
  float* steps;     // [steps, width]
  float* pooled;    // [sequences, width]
  int32_t* chosen;  // likewise: the position that each number came from
};

// From `steps` to `pooled` and `chosen`; and for gradients, the other way.
cudaError_t LaunchPool(const PoolPass& pass, cudaStream_t stream);
cudaError_t LaunchUnpool(const PoolPass& pass, cudaStream_t stream);

struct ScorePass {
  Sequences batch;
  const float* top;  // [sequences, width]
  int width;
  const float* table;  // [vocabulary, width + 1]
  const int32_t *next, *shared;
  float* scores;  // [sequences, 1 + real shared]
};

cudaError_t LaunchScores(const ScorePass& pass, cudaStream_t stream);

struct SampledLoss {
  ScorePass scored;  // the scores give way to their gradients
  const Window* list;
  Totals* totals;
  bool relu;             // whether `top` came through one, which the gradient then passes too
  float* top_gradient;   // as `top`
  float* use_gradients;  // [real sequences + real shared, width + 1]: of the table's rows, `next` first
};

cudaError_t LaunchSampledLoss(const SampledLoss& loss, cudaStream_t stream);

}  // namespace tidemill::cuda
