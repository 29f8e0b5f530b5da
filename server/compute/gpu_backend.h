#pragma once

#include <absl/status/statusor.h>

#include <array>
#include <memory>
#include <span>

#include "compute/backend.h"

namespace tidemill {

// As Mixer, on a card. It has a stream and memory of its own, so it may outlive its back end, and different ones may be
// used at once. After an error it is good only for destroying.
class GpuMixer {
 public:
  virtual ~GpuMixer() = default;

  virtual absl::Status Predict(const MixerWeights& weights, std::span<const MixerOrigin> origins,
                               std::span<const MixerStep> steps, std::span<MixerForecast> forecasts) = 0;
  virtual absl::StatusOr<double> Gradient(const MixerWeights& weights, std::span<const MixerExample> examples,
                                          MixerWeights& gradient) = 0;
};

// What a back end on a card offers to the guards around it, which find it by dynamic_cast from outside its module.
class [[gnu::visibility("default")]] GpuBackend : public Backend {
 public:
  // By Table.
  using RowNumbers = std::array<std::span<const int32_t>, 2>;
  using RowValues = std::array<std::span<float>, 2>;

  // It takes nothing of the card until it is first used.
  virtual std::unique_ptr<GpuMixer> MakeGpuMixer() const = 0;

  // Has the card put aside what Snapshot and ReadRows would give after the plans submitted so far, and does not wait
  // for that. ResourceExhausted means that it has no room, and leaves the back end sound.
  virtual absl::Status SetAside(const RowNumbers& rows) = 0;
  // Fetches that. Another thread may call it while plans go on, but not during SetAside.
  virtual absl::Status ReadAside(TrainingState& state, const RowValues& values) = 0;
};

}  // namespace tidemill
